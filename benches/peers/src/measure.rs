//! Interleaved rounds, and the tables that show them.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// One way to make a batch of calls.
pub struct Case<'a> {
    pub name: &'static str,
    pub batch: Box<dyn FnMut() + 'a>,
}

pub fn case<'a>(name: &'static str, batch: impl FnMut() + 'a) -> Case<'a> {
    Case {
        name,
        batch: Box::new(batch),
    }
}

/// Part of the name of the cases to measure, if not all.
pub static ONLY: OnceLock<String> = OnceLock::new();

/// Those that were asked for, after the first, which is the unit.
pub fn chosen(mut cases: Vec<Case>) -> Vec<Case> {
    if let Some(part) = ONLY.get() {
        let unit = cases[0].name;
        cases.retain(|case| case.name == unit || case.name.contains(part));
    }
    cases
}

/// Nanoseconds per call, by round and then by case.
pub type Rounds = Vec<Vec<f64>>;

const ROUNDS: usize = 41;
const WARM_UP_ROUNDS: usize = 3;

pub fn nanoseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64
}

/// The processor time that all threads of the process spend while `work` runs.
pub fn cpu_nanoseconds(work: impl FnOnce()) -> f64 {
    let now = || Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
    let start = now();
    work();
    (now() - start).as_nanos() as f64
}

/// Has `time` run one batch of `calls` calls of every case in each round. The order rotates, so that
/// drift in the machine's speed falls on all alike.
pub fn interleave(
    cases: &mut [Case],
    calls: usize,
    time: impl Fn(&mut dyn FnMut()) -> f64,
) -> Rounds {
    let round = |round: usize| {
        let mut times = vec![0.0; cases.len()];
        for turn in 0..cases.len() {
            let index = (round + turn) % cases.len();
            times[index] = time(&mut cases[index].batch) / calls as f64;
        }
        times
    };
    let mut rounds: Rounds = (0..WARM_UP_ROUNDS + ROUNDS).map(round).collect();
    rounds.split_off(WARM_UP_ROUNDS)
}

pub struct Spread {
    low: f64,
    pub median: f64,
    high: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quartile| values[values.len() * quartile / 4]);
        Self { low, median, high }
    }

    /// The median, and the quartiles in brackets.
    pub fn show(&self, decimals: usize) -> String {
        let Self { low, median, high } = self;
        format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})")
    }
}

pub fn table(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    println!(
        "| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

/// A row for each case, as a ratio to the first case in the same round.
pub fn print_ratios(title: &str, names: &[&str], rounds: &Rounds) {
    table(title, &["Case", "Ratio", "ns per call"]);
    for (index, name) in names.iter().enumerate() {
        let ratio = Spread::of(rounds.iter().map(|times| times[index] / times[0]));
        let time = Spread::of(rounds.iter().map(|times| times[index]));
        let decimals = if ratio.median < 0.1 { 3 } else { 2 };
        println!("| {name} | {} | {:.1} |", ratio.show(decimals), time.median);
    }
}

/// Fails unless gpu-timed timed every call of the functions whose path has `function` in it,
/// since a call left out is cheaper.
pub fn check_all_timed(function: &str) -> crate::Result {
    gpu_timed::flush();
    let report = gpu_timed::snapshot();
    let mut rows = report.rows.iter();
    match rows.find(|row| row.function.contains(function) && row.timed != row.calls) {
        Some(row) => Err(format!("calls of {function} were not timed: {:?}", row.untimed).into()),
        None if report.rows.is_empty() && ONLY.get().is_none() => Err("nothing was timed".into()),
        None => Ok(()),
    }
}
