//! The tests of one device.

use std::time::{Duration, Instant};

use super::bench::{self, Bench};
use super::comparison::{self, Comparison, Observation, Truth, Verdict};
use super::{Line, kernels};
use crate::backend::workload::{Family, PAIRS};
use crate::base::Error;
use crate::report::units::duration;
use crate::report::{Backend, Reason};
use crate::runtime::{self, config::Config};

const LONG: Duration = Duration::from_millis(100);

/// Work queued ahead of the calls, so that they run with no wait for the host.
const BACKLOG: Duration = Duration::from_millis(5);

/// How long a test goes on looking for a round that other programs do not disturb.
const PATIENCE: Duration = Duration::from_secs(5);

/// Whether the test passed, unless it is only for information, and what it measured.
pub(super) type Finding = Result<(Option<bool>, String), Error>;

/// Runs every test, and hands over each line at once, since the next test may never end.
pub(super) fn run(family: &Family, ordinal: u32, mut send: impl FnMut(Line)) {
    Config::new().quiet(true).apply();
    let mut line = |test: &str, outcome: Finding| {
        let (passed, text) = outcome.unwrap_or_else(|error| (Some(false), error.to_string()));
        let test = test.into();
        send(Line { test, passed, text });
        passed != Some(false)
    };
    // The floor and the cost never decide the result.
    let figure = |text: Result<String, Error>| {
        Ok((
            None,
            text.unwrap_or_else(|error| format!("not measured: {error}")),
        ))
    };

    let bench = &mut match (family.open)(ordinal) {
        Ok(device) => Bench::new(device),
        Err(error) => {
            line("set-up", Err(error));
            return;
        }
    };
    let timed = first_call(bench);
    if let Some(driver) = bench.report.devices.iter().find_map(|it| it.driver.clone()) {
        line("driver", figure(Ok(driver)));
    }
    if !line("first call", timed) {
        return;
    }
    let truth = match bench.has_own_times {
        true => Truth::Own,
        false => Truth::Host,
    };
    // Short, but long enough that losing it cannot pass for latency.
    let short = 4 * bench.device.latency();
    line("short work", accuracy(bench, truth, short, 15));
    line("long work", accuracy(bench, truth, LONG, 3));
    if truth == Truth::Own {
        // The work and the events read the same clock, which may itself be wrong.
        line("device clock", accuracy(bench, Truth::Host, LONG, 3));
    }
    line("neighbours", neighbours(bench, short));
    if bench.device.render(1) {
        line("after render", after_rendering(bench));
    }
    line("no call waits", no_call_waits(bench));
    line("floor", figure(Ok(floor(bench))));
    line("cost per call", figure(cost(bench)));
    line("graph capture", capture(bench, short));
    if family.backend == Backend::Cuda {
        // Last, because CUPTI stays and slows every launch.
        line("kernels", kernels::check(bench, short));
    }

    // This leaves the report at exit a call to read, after the workload has been dropped.
    bench.empty_call();
}

fn first_call(bench: &mut Bench) -> Finding {
    bench.call(0, 1)?;
    bench.device.wait()?;
    bench.reported(1)?;
    bench.calibrate()?;
    Ok((Some(true), "it has a time".into()))
}

/// Repeats `round` at least `rounds` times, and for as long as another might settle a doubt.
pub(super) fn repeat(
    rounds: usize,
    mut round: impl FnMut() -> Result<Verdict, Error>,
) -> Result<Verdict, Error> {
    let (started, mut done) = (Instant::now(), 0);
    loop {
        let verdict = round()?;
        done += 1;
        if done >= rounds && (verdict != Verdict::Doubtful || started.elapsed() > PATIENCE) {
            return Ok(verdict);
        }
    }
}

pub(super) fn outcome(verdict: Verdict, mut text: String) -> Finding {
    if verdict == Verdict::Doubtful {
        text += "; if the machine is busy, check again when it is idle";
    }
    Ok((Some(verdict == Verdict::Right), text))
}

pub(super) fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// One call after another with no gap, each with its amount of work or with none.
/// Gives their reported times, and their own where the work knows them.
fn back_to_back(bench: &mut Bench, amounts: &[u64]) -> Result<(Vec<u64>, Vec<u64>), Error> {
    bench.warm_up()?;
    bench.device.launch(bench.amount(BACKLOG))?;
    for (label, &amount) in amounts.iter().enumerate() {
        match amount {
            0 => drop(bench.begin(label)),
            _ => bench.call(label, amount)?,
        }
    }
    // Work after the last call must stay out of it too.
    bench.device.launch(bench.amount(BACKLOG))?;
    let mut own = bench.device.wait()?.into_iter().skip(1);
    let own_time = |&amount: &u64| if amount == 0 { Some(0) } else { own.next() };
    let own = amounts.iter().map(own_time).map(Option::unwrap_or_default);
    let own = own.collect();
    Ok((bench.reported(amounts.len())?, own))
}

/// Calls that are each waited for, with the host's time round each. Reading the results is kept
/// until after the last, because a thread that has just worked hard is slow to be woken.
fn one_by_one(bench: &mut Bench, amounts: &[u64]) -> Result<(Vec<u64>, Vec<u64>), Error> {
    bench.warm_up()?;
    let mut host = Vec::new();
    for (label, &amount) in amounts.iter().enumerate() {
        let started = Instant::now();
        bench.call(label, amount)?;
        bench.device.wait()?;
        host.push(nanos(started.elapsed()));
    }
    Ok((bench.reported(amounts.len())?, host))
}

fn accuracy(bench: &mut Bench, truth: Truth, length: Duration, calls: usize) -> Finding {
    let amounts = vec![bench.amount(length); calls];
    let mut comparison = Comparison::new(truth, nanos(bench.device.latency()));
    let verdict = repeat(1, || {
        let (reported, true_times) = match truth {
            Truth::Own => back_to_back(bench, &amounts)?,
            _ => one_by_one(bench, &amounts)?,
        };
        for (reported_ns, true_ns) in reported.into_iter().zip(true_times) {
            comparison.samples.push(Observation {
                reported_ns,
                true_ns,
            });
        }
        Ok(comparison.verdict())
    })?;
    let (calmest, median) = (comparison.calmest(), comparison.median());
    let text = format!(
        "{} on {} by {}; median of {} calls {}",
        calmest.error(),
        duration(calmest.true_ns),
        source(truth),
        comparison.samples.len(),
        median.error(),
    );
    outcome(verdict, text)
}

fn source(truth: Truth) -> &'static str {
    match truth {
        Truth::Own => "the kernel's own times",
        Truth::Host => "the host's clock",
        Truth::Rerun => "the host's clock round each alone",
    }
}

/// A driver that stamps an event early or late moves time from one call to the next.
fn neighbours(bench: &mut Bench, short: Duration) -> Finding {
    let amounts = [8, 1, 0, 4].map(|times| bench.amount(times * short));
    let truth = match bench.has_own_times {
        true => Truth::Own,
        false => Truth::Rerun,
    };
    let mut calls = amounts.map(|_| Comparison::new(truth, nanos(bench.device.latency())));
    let verdict = repeat(5, || {
        let (reported, own) = back_to_back(bench, &amounts)?;
        for (at, call) in calls.iter_mut().enumerate() {
            let true_ns = match truth {
                Truth::Rerun if amounts[at] > 0 => nanos(bench.run_untimed(amounts[at])?.0),
                _ => own[at],
            };
            call.samples.push(Observation {
                reported_ns: reported[at],
                true_ns,
            });
        }
        let verdicts = calls.iter().map(Comparison::verdict);
        Ok(verdicts.fold(Verdict::Right, Verdict::max))
    })?;
    let list = |time: fn(Observation) -> u64| {
        let times = calls.each_ref().map(|call| duration(time(call.calmest())));
        times.join(", ")
    };
    let text = format!(
        "{} against {} by {}",
        list(|sample| sample.reported_ns),
        list(|sample| sample.true_ns),
        source(truth)
    );
    outcome(verdict, text)
}

/// A call behind a heavier render pass must have its own work, all of it and no more.
fn after_rendering(bench: &mut Bench) -> Finding {
    let amount = bench.amount(LONG / 5);
    let mut comparison = Comparison::new(Truth::Rerun, nanos(bench.device.latency()));
    let verdict = repeat(3, || {
        bench.warm_up()?;
        bench.device.render(3 * amount);
        bench.call(0, amount)?;
        bench.device.launch(amount)?;
        bench.device.wait()?;
        comparison.samples.push(Observation {
            reported_ns: bench.reported(1)?[0],
            true_ns: nanos(bench.run_untimed(amount)?.0),
        });
        Ok(comparison.verdict())
    })?;
    let calmest = comparison.calmest();
    let (truth, source) = (duration(calmest.true_ns), source(Truth::Rerun));
    outcome(
        verdict,
        format!("{} on {truth} by {source}", calmest.error()),
    )
}

fn no_call_waits(bench: &mut Bench) -> Finding {
    const CALLS: usize = 100;
    let mut text = String::new();
    let verdict = repeat(1, || {
        bench.warm_up()?;
        let started = Instant::now();
        bench.device.launch(bench.amount(LONG))?;
        let launched = Instant::now();
        (0..CALLS).for_each(|_| bench.empty_call());
        let called = Instant::now();
        bench.device.wait()?;
        let (launch, calls, rest) = (launched - started, called - launched, called.elapsed());
        bench.update();

        let (calls_text, rest_text) = (duration(nanos(calls)), duration(nanos(rest)));
        text =
            format!("{CALLS} calls took {calls_text}, and the work ahead of them {rest_text} more");
        Ok(comparison::waiting(launch, calls, rest))
    })?;
    outcome(verdict, text)
}

fn floor(bench: &Bench) -> String {
    match bench.report.devices.iter().find_map(|it| it.floor_ns) {
        Some(ns) => format!(
            "{} between two events with nothing between them",
            duration(ns)
        ),
        None => "not measured".into(),
    }
}

/// The host's time for a call with nothing in it, reading the result included.
fn cost(bench: &mut Bench) -> Result<String, Error> {
    const BATCHES: usize = 11;
    let mut batch = |call: fn(&mut Bench) -> Result<(), Error>| {
        bench.device.wait()?;
        let started = Instant::now();
        (0..PAIRS).try_for_each(|_| call(bench))?;
        Ok::<_, Error>(nanos(started.elapsed()) / PAIRS as u64)
    };
    // The fastest batch is the one that other programs disturbed least.
    let (mut timed, mut by_hand) = (u64::MAX, u64::MAX);
    for _ in 0..BATCHES {
        timed = timed.min(batch(|bench| {
            bench.empty_call();
            Ok(())
        })?);
        by_hand = by_hand.min(batch(|bench| bench.device.pair_by_hand())?);
    }
    let [timed, by_hand] = [timed, by_hand].map(duration);
    Ok(format!(
        "{timed}, against {by_hand} for a pair of events by hand"
    ))
}

/// Timed calls and a snapshot inside a capture must leave the graph as it would have been.
fn capture(bench: &mut Bench, length: Duration) -> Finding {
    let amount = bench.amount(length);
    let plain = match graph_of(bench, |bench| bench.device.launch(amount)) {
        Ok(Some(nodes)) => nodes,
        Ok(None) => return Ok((None, "this backend has none".into())),
        Err(error) => return Ok((None, format!("it fails even with no timed call: {error}"))),
    };
    // The snapshot has this call's events to ask about while their stream is capturing.
    bench.update();
    bench.call(0, amount)?;
    let timed = graph_of(bench, |bench| {
        bench.call(1, amount)?;
        runtime::snapshot();
        Ok(())
    })?;
    bench.reported(1)?;

    let row = bench::row(&bench.report, 1);
    let captured = row.and_then(|row| row.untimed.get(&Reason::Capture));
    let (nodes, captured) = (timed.unwrap_or(0), captured.copied().unwrap_or(0));
    let text = format!(
        "the graph ran; nodes: {nodes} with timing and {plain} without; calls counted as captured: \
         {captured} of 1"
    );
    Ok((Some(nodes == plain && captured == 1), text))
}

/// Captures `body`, runs the graph and gives its number of nodes. `None` if there are no graphs.
fn graph_of(
    bench: &mut Bench,
    body: impl FnOnce(&mut Bench) -> Result<(), Error>,
) -> Result<Option<usize>, Error> {
    let Some(graphs) = bench.device.graphs() else {
        return Ok(None);
    };
    graphs.begin_capture()?;
    let captured = body(bench);
    let nodes = bench.device.graphs().map(|graphs| graphs.launch_capture());
    captured?;
    let nodes = nodes.transpose()?;
    bench.device.wait()?;
    Ok(nodes)
}
