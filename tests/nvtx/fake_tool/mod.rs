//! Runs a scenario under the tool in `library.rs`, and reads back the calls that it got.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::child;

/// The tool, built once. It is named after the driver so that it can also pose as that.
pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nvtx-tool");
    fs::create_dir_all(&folder).unwrap();
    // Built aside and renamed, since a runner may give each test a process of its own.
    let aside = tempfile::tempdir_in(&folder).unwrap();
    let (built, library) = (aside.path().join("tool.so"), folder.join("libcuda.so.1"));
    child::succeed(
        Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
            .args(["--edition=2024", "--crate-type=cdylib", "-Dwarnings"])
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/nvtx/fake_tool/library.rs"
            ))
            .arg("-o")
            .arg(&built),
    );
    fs::rename(built, &library).unwrap();
    library
});

#[derive(Debug)]
pub struct Call {
    pub function: String,
    pub thread: u32,
    pub id: u64,
    pub color: u32,
    pub registered: bool,
    pub text: String,
}

#[derive(Debug)]
pub struct Log(pub Vec<Call>);

impl Log {
    pub fn of(&self, function: &str) -> Vec<&Call> {
        let calls = self.0.iter();
        calls.filter(|call| call.function == function).collect()
    }

    /// The ranges and marks in order, as `push a`, `pop a`, `start b`, `end b` and `mark c`.
    /// Panics unless every range is closed exactly once, and every pushed one on its own thread.
    pub fn events(&self) -> Vec<String> {
        let mut stacks = HashMap::<u32, Vec<&str>>::new();
        let mut started = HashMap::new();
        let mut events = Vec::new();
        for call in &self.0 {
            let mut text = call.text.as_str();
            let stack = stacks.entry(call.thread).or_default();
            match call.function.as_str() {
                "push" => stack.push(text),
                "pop" => text = stack.pop().expect("a pop without a push"),
                "start" => assert!(started.insert(call.id, text).is_none()),
                "end" => text = started.remove(&call.id).expect("an end without a start"),
                "mark" => {}
                _ => continue,
            }
            events.push(format!("{} {text}", call.function));
        }
        assert!(stacks.values().all(Vec::is_empty), "not popped: {stacks:?}");
        assert!(started.is_empty(), "not ended: {started:?}");
        events
    }
}

/// Runs `scenario` with the tool attached by path.
pub fn watch(scenario: impl FnOnce()) -> Log {
    watch_with(&[], scenario)
}

pub fn watch_with(variables: &[(&str, &str)], scenario: impl FnOnce()) -> Log {
    child::play(scenario);
    let mut command = child::command(&[]);
    command.env("NVTX_INJECTION64_PATH", &*LIBRARY);
    log_of(command.envs(variables.iter().copied()))
}

pub fn log_of(command: &mut Command) -> Log {
    let output = String::from_utf8(child::succeed(command).stdout).unwrap();
    let lines = output
        .lines()
        .filter_map(|line| line.strip_prefix("nvtx\t"));
    let parse = |line: &str| {
        let fields: Vec<_> = line.splitn(6, '\t').collect();
        Call {
            function: fields[0].into(),
            thread: fields[1].parse().unwrap(),
            id: fields[2].parse().unwrap(),
            color: fields[3].parse().unwrap(),
            registered: fields[4].parse().unwrap(),
            text: fields[5].into(),
        }
    };
    Log(lines.map(parse).collect())
}
