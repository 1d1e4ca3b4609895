//! `gpu-timed check`: whether this machine's devices are timed right.
//!
//! This process never touches a driver. One child lists each backend's devices and one tests each
//! device, so a driver that hangs or crashes takes nothing else with it.

mod bench;
mod child;
mod comparison;
mod kernels;
mod page;
mod trials;

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::files::TERMINAL;
use crate::backend::workload::{FAMILIES, Family};
use crate::base::Error;
use crate::export::output::replace_file;
use child::{ChildExit, Message};

const WRONG: u8 = 1;
const NO_DEVICE: u8 = 2;

#[derive(Args)]
pub(super) struct Check {
    /// Only this backend or device, such as cuda or opencl:1
    #[arg(value_parser = Selection::parse)]
    device: Option<Selection>,
    /// Also write the result to this Markdown file
    #[arg(short, long, value_name = "OUT")]
    out: Option<PathBuf>,
    /// How long one device may take
    #[arg(long, default_value = "60s", value_name = "TIME", value_parser = timeout)]
    timeout: Duration,
    /// Lists the backend's devices, or tests the device, in this process.
    #[arg(long, hide = true, requires = "device")]
    child: bool,
}

/// A backend, or one of its devices.
#[derive(Clone, Copy)]
struct Selection {
    family: &'static Family,
    ordinal: Option<u32>,
}

/// The result of one test.
#[derive(Debug, Serialize, Deserialize)]
struct Line {
    test: String,
    /// `None` for a figure that is only for information.
    passed: Option<bool>,
    text: String,
}

pub(super) fn run(arguments: &Check) -> Result<ExitCode, Error> {
    if let (true, Some(selection)) = (arguments.child, arguments.device) {
        child::main(selection);
        return Ok(ExitCode::SUCCESS);
    }
    let every_backend = FAMILIES.iter().map(|family| Selection {
        family,
        ordinal: None,
    });
    let selections = arguments
        .device
        .map_or_else(|| every_backend.collect(), |selection| vec![selection]);

    let mut session = Session {
        timeout: arguments.timeout,
        page: String::new(),
        right: Vec::new(),
        wrong: Vec::new(),
    };
    session.print(&page::heading())?;
    for selection in selections {
        session.check(selection)?;
    }
    session.print(&page::conclusion(&session.right, &session.wrong))?;
    if let Some(file) = arguments
        .out
        .as_ref()
        .filter(|file| file.as_os_str() != "-")
    {
        replace_file(file, |out| out.write_all(session.page.as_bytes()))?;
    }
    Ok(match (&session.right[..], &session.wrong[..]) {
        ([], []) => ExitCode::from(NO_DEVICE),
        (_, []) => ExitCode::SUCCESS,
        _ => ExitCode::from(WRONG),
    })
}

struct Session {
    timeout: Duration,
    /// All that has been printed.
    page: String,
    right: Vec<String>,
    wrong: Vec<String>,
}

impl Session {
    fn print(&mut self, text: &str) -> Result<(), Error> {
        self.page.push_str(text);
        TERMINAL.write(|out| out.write_all(text.as_bytes()))
    }

    fn check(&mut self, selection: Selection) -> Result<(), Error> {
        let backend = Selection {
            ordinal: None,
            ..selection
        };
        let mut listing = child::run(backend, self.timeout)?;
        let names = match listing.messages.pop() {
            Some(Message::Devices(names)) if listing.failure.is_none() => names,
            _ => {
                self.print(&page::title(&backend.to_string(), ""))?;
                return self.judge(backend, listing);
            }
        };
        let wanted = |ordinal| selection.ordinal.is_none_or(|only| only == ordinal);
        let devices: Vec<_> = (0..)
            .zip(names.iter().flatten())
            .filter(|&(ordinal, _)| wanted(ordinal))
            .collect();
        if devices.is_empty() {
            self.print(&page::absent(&selection.to_string(), &names))?;
        }
        for (ordinal, name) in devices {
            let device = Selection {
                ordinal: Some(ordinal),
                ..selection
            };
            self.print(&page::title(&device.to_string(), name))?;
            self.judge(device, child::run(device, self.timeout)?)?;
        }
        Ok(())
    }

    fn judge(&mut self, selection: Selection, ending: ChildExit) -> Result<(), Error> {
        let mut lines = Vec::new();
        for message in ending.messages {
            if let Message::Line(line) = message {
                lines.push(line);
            }
        }
        lines.push(Line {
            test: "exit".into(),
            passed: Some(ending.failure.is_none()),
            text: (ending.failure).unwrap_or_else(|| "the process ended normally".into()),
        });
        self.print(&page::table(&lines))?;
        if lines.iter().any(|line| line.passed == Some(false)) {
            self.wrong.push(selection.to_string());
            return self.print(&page::standard_error(&ending.stderr));
        }
        self.right.push(selection.to_string());
        Ok(())
    }
}

impl Selection {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, ordinal) = match text.trim().split_once(':') {
            Some((name, ordinal)) => (name, Some(ordinal)),
            None => (text.trim(), None),
        };
        let named = |family: &&Family| family.backend.as_str().eq_ignore_ascii_case(name);
        match (
            FAMILIES.iter().find(named),
            ordinal.map(str::parse).transpose(),
        ) {
            (Some(family), Ok(ordinal)) => Ok(Self { family, ordinal }),
            _ => {
                let names: Vec<_> = FAMILIES.iter().map(|it| it.backend.as_str()).collect();
                let names = names.join(", ");
                Err(format!(
                    "it takes one of {names}, or a device such as cuda:0"
                ))
            }
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.family.backend.as_str())?;
        self.ordinal
            .map_or(Ok(()), |ordinal| write!(f, ":{ordinal}"))
    }
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(&text.to_lowercase()).ok();
    time.filter(|time| !time.is_zero())
        .ok_or("it takes a time with its unit, such as 30s or 2m")
}
