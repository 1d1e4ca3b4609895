//! Reads the `GPU_TIMED` variables as people type them.

use std::path::PathBuf;
use std::time::Duration;

use super::{Config, Filter, Mode};
use crate::export;

/// The innermost launcher comes first: `torchrun` under Slurm sets both its own and Slurm's.
const RANKS: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];

const DURATION: &str = "a time with its unit, such as 500ms, 10s or 2m";

pub(super) fn read() -> Config {
    let mut config = Config {
        mode: setting("GPU_TIMED", "on, off or nvtx", mode),
        out: setting("GPU_TIMED_OUT", "file names in UTF-8", paths),
        quiet: setting("GPU_TIMED_QUIET", "1 or 0", switch),
        budget: setting(
            "GPU_TIMED_BUDGET",
            "a percentage below 100, such as 1%",
            share,
        ),
        filter: setting("GPU_TIMED_FILTER", "prefixes in UTF-8", |text| {
            Some(Filter::parse(text))
        }),
        timeout: setting("GPU_TIMED_TIMEOUT", DURATION, duration),
        interval: setting("GPU_TIMED_INTERVAL", DURATION, |text| {
            is_none(text)
                .then_some(Duration::ZERO)
                .or_else(|| duration(text))
        }),
        rank: RANKS
            .iter()
            .find_map(|name| std::env::var(name).ok()?.trim().parse().ok()),
    };
    config.drop_unknown_outputs("GPU_TIMED_OUT");
    config
}

fn setting<T>(name: &str, accepted: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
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
