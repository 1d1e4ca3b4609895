//! Runs part of a test as a program of its own, for what happens once per process.

use std::process::Command;

const IN_CHILD: &str = "RUNTIME_TEST_CHILD";

pub struct Ended {
    pub code: Option<i32>,
    pub stderr: String,
    /// The program's working folder.
    pub folder: tempfile::TempDir,
}

/// Runs `main` in a new process with `variables` set. That process runs the calling test up to
/// its first `run`, so every `run` of one test must be given the same `main`.
pub fn run(variables: &[(&str, &str)], main: fn()) -> Ended {
    if std::env::var_os(IN_CHILD).is_some() {
        main();
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--nocapture",
        ])
        .env_clear()
        .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .env(IN_CHILD, "1")
        .envs(variables.iter().copied())
        .current_dir(&folder)
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    Ended {
        code: output.status.code(),
        stderr,
        folder,
    }
}

/// The same, for a program that must succeed.
#[track_caller]
pub fn succeed(variables: &[(&str, &str)], main: fn()) -> Ended {
    let ended = run(variables, main);
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    ended
}

impl Ended {
    pub fn tables(&self) -> usize {
        self.stderr
            .lines()
            .filter(|line| line.starts_with("gpu-timed  "))
            .count()
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.stderr
            .lines()
            .filter(|line| line.starts_with("gpu-timed: "))
            .collect()
    }

    #[track_caller]
    pub fn report(&self, file: &str) -> gpu_timed::Report {
        gpu_timed::Report::read(std::fs::File::open(self.folder.path().join(file)).unwrap())
            .unwrap()
    }
}
