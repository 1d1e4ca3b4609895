//! Reads the `GPU_TIMED` variables as people type them.

use std::path::PathBuf;
use std::time::Duration;

use super::{Config, Filter, Mode};
use crate::export;

/// The innermost launcher comes first: `torchrun` under Slurm sets both its own and Slurm's.
const RANKS: [&str; 8] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "FLUX_TASK_RANK",
    "JSM_NAMESPACE_RANK",
];

/// Slurm numbers the steps of its own, such as a batch script, from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The scripts in `.ci` read this one, and the programs that they run inherit it.
const NOT_A_SETTING: &str = "GPU_TIMED_CI_TOOLS";

const DURATION: &str = "a time with its unit, such as 500ms, 10s or 2m";

pub(super) fn read() -> Config {
    let mut variables = Variables::default();
    let mut config = Config {
        mode: variables.setting("GPU_TIMED", "on, off or nvtx", mode),
        out: variables.setting("GPU_TIMED_OUT", "file names in UTF-8", paths),
        quiet: variables.setting("GPU_TIMED_QUIET", "1 or 0", switch),
        kernels: variables.setting("GPU_TIMED_KERNELS", "1 or 0", switch),
        signals: variables.setting("GPU_TIMED_SIGNALS", "1 or 0", switch),
        debug_groups: variables.setting("GPU_TIMED_DEBUG_GROUPS", "1 or 0", switch),
        budget: variables.setting(
            "GPU_TIMED_BUDGET",
            "a percentage below 100, such as 1%",
            share,
        ),
        filter: variables.setting("GPU_TIMED_FILTER", "prefixes in UTF-8", |text| {
            Some(Filter::parse(text))
        }),
        timeout: variables.setting("GPU_TIMED_TIMEOUT", DURATION, duration),
        interval: variables.setting("GPU_TIMED_INTERVAL", DURATION, |text| {
            is_none(text)
                .then_some(Duration::ZERO)
                .or_else(|| duration(text))
        }),
        rank: RANKS.into_iter().find_map(number).or_else(srun_rank),
    };
    config.drop_unknown_outputs("GPU_TIMED_OUT");
    variables.warn_of_others();
    config
}

/// Slurm's rank, which is the last resort outside `srun`: a batch script has rank 0, and so has
/// every worker that it starts.
pub(super) fn slurm_rank() -> Option<u32> {
    number("SLURM_PROCID")
}

fn srun_rank() -> Option<u32> {
    let step = number("SLURM_STEP_ID").or_else(|| number("SLURM_STEPID"))?;
    slurm_rank().filter(|_| step < FIRST_SPECIAL_STEP)
}

fn number(name: &str) -> Option<u32> {
    bare(&std::env::var(name).ok()?).parse().ok()
}

/// The names that have been read, which are therefore the known ones.
#[derive(Default)]
struct Variables(Vec<&'static str>);

impl Variables {
    fn setting<T>(
        &mut self,
        name: &'static str,
        accepted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        self.0.push(name);
        let raw = std::env::var_os(name)?;
        let text = raw.to_str().map(bare);
        if text == Some("") {
            return None;
        }
        let value = text.and_then(parse);
        if value.is_none() {
            let raw = raw.to_string_lossy();
            export::warn(&format!("{name}={raw} is ignored: it takes {accepted}"));
        }
        value
    }

    fn warn_of_others(&self) {
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            let upper = name.to_uppercase();
            // Only on Windows is a name the same in any letter case.
            let exact = if cfg!(windows) { &upper[..] } else { &name };
            if self.0.contains(&exact) || exact == NOT_A_SETTING || value.is_empty() {
                continue;
            }
            if let Some(nearest) = word(upper.trim()).and_then(|word| self.nearest(word)) {
                export::warn(&format!(
                    "{name} is ignored: there is no such setting; the nearest is {nearest}"
                ));
            }
        }
    }

    fn nearest(&self, typed: &str) -> Option<&'static str> {
        let likeness = |name| strsim::jaro_winkler(typed, word(name).unwrap_or(name));
        let names = self.0.iter().copied();
        names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    }
}

/// The part of a variable's name that tells which setting it is. `None` if it is not one of ours.
fn word(name: &str) -> Option<&str> {
    match name {
        "GPU_TIMED" => Some("MODE"),
        _ => name.strip_prefix("GPU_TIMED_"),
    }
}

/// Without the spaces and quotes that an env file or `cmd.exe` leaves round a value.
fn bare(text: &str) -> &str {
    let text = text.trim();
    let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('"')
        .or_else(|| unquoted('\''))
        .unwrap_or(text)
        .trim()
}

fn switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Some(true),
        "0" | "false" | "off" | "no" => Some(false),
        _ => None,
    }
}

fn is_none(text: &str) -> bool {
    switch(text) == Some(false) || text.eq_ignore_ascii_case("none")
}

fn mode(text: &str) -> Option<Mode> {
    match switch(text) {
        Some(true) => Some(Mode::On),
        Some(false) => Some(Mode::Off),
        None => text.eq_ignore_ascii_case("nvtx").then_some(Mode::Nvtx),
    }
}

fn paths(text: &str) -> Option<Vec<PathBuf>> {
    // A shell expands `~` only at the start of an unquoted value, not after a comma.
    let at_home = |name: &str| Some(std::env::home_dir()?.join(name.strip_prefix("~/")?));
    let names = text.split(',').map(bare).filter(|name| !name.is_empty());
    Some(
        names
            .map(|name| at_home(name).unwrap_or_else(|| name.into()))
            .collect(),
    )
}

/// A bare number is refused, since `0.5` could mean half or half a percent.
fn share(text: &str) -> Option<f64> {
    if is_none(text) {
        return Some(0.0);
    }
    let percent: f64 = text.strip_suffix('%')?.trim().parse().ok()?;
    (0.0..100.0).contains(&percent).then_some(percent / 100.0)
}

fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.to_lowercase()).ok()
}
