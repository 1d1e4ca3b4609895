//! The child processes, from both sides.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Line, Selection, trials};
use crate::base::{Error, ErrorKind};

/// Starts each message, since a driver may write to standard output too.
const MARK: &str = "gpu-timed check: ";

/// A process that is stuck inside a driver can outlast a kill.
const TIME_TO_DIE: Duration = Duration::from_secs(2);

/// How much of the end of a child's output is read.
const OUTPUT_BYTES: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// A backend's devices, or why it has none.
    Devices(Result<Vec<String>, String>),
    Line(Line),
    /// The child has nothing left to do but exit.
    Done,
}

pub(super) struct ChildExit {
    /// What the child sent before `Done`, or before it failed.
    pub messages: Vec<Message>,
    /// How it ended, if not normally.
    pub failure: Option<String>,
    pub stderr: String,
}

/// The child's side.
pub(super) fn main(selection: Selection) {
    match selection.ordinal {
        Some(ordinal) => trials::run(selection.family, ordinal, |line| send(&Message::Line(line))),
        None => {
            let devices = (selection.family.devices)().map_err(|error| error.to_string());
            send(&Message::Devices(devices));
        }
    }
    send(&Message::Done);
}

fn send(message: &Message) {
    let message = serde_json::to_string(message).unwrap_or_default();
    // The parent takes a message that never arrives for a failure.
    let _ = io::stdout().write_all(format!("\n{MARK}{message}\n").as_bytes());
}

/// The parent's side.
pub(super) fn run(selection: Selection, timeout: Duration) -> Result<ChildExit, Error> {
    supervise(selection, timeout).map_err(|cause| {
        let text = format!("cannot start a process for {selection}: {cause}");
        Error::new(ErrorKind::Io, text)
    })
}

fn supervise(selection: Selection, timeout: Duration) -> io::Result<ChildExit> {
    // Files, because a pipe stays open for as long as any helper that a driver has started.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut command = Command::new(std::env::current_exe()?);
    // The user's settings are for their programs: a filter or a budget would leave calls out, and
    // an output file would be overwritten.
    for (name, _) in std::env::vars_os() {
        let upper = name.to_ascii_uppercase();
        if upper.as_encoded_bytes().starts_with(b"GPU_TIMED") {
            command.env_remove(name);
        }
    }
    let mut child = command
        .args(["check", "--child", &selection.to_string()])
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .spawn()?;
    let status = wait(&mut child, timeout)?;
    if status.is_none() {
        child.kill()?;
        wait(&mut child, TIME_TO_DIE)?;
    }

    let parse = |line: &str| serde_json::from_str(line.strip_prefix(MARK)?).ok();
    let mut messages: Vec<Message> = read(stdout)?.lines().filter_map(parse).collect();
    let done = messages.pop_if(|last| matches!(last, Message::Done));
    let when = match done {
        Some(_) => "as it was exiting",
        None => "before it had finished",
    };
    let failure = match status {
        Some(status) if status.success() && done.is_some() => None,
        Some(status) => Some(format!("the process ended with {status} {when}")),
        None => Some(format!(
            "the process was killed after {}, {when}; if the device is only slow, raise --timeout",
            humantime::format_duration(timeout)
        )),
    };
    Ok(ChildExit {
        messages,
        failure,
        stderr: read(stderr)?,
    })
}

fn wait(child: &mut Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let started = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || started.elapsed() >= timeout {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn read(mut file: File) -> io::Result<String> {
    let start = file.metadata()?.len().saturating_sub(OUTPUT_BYTES);
    file.seek(io::SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
