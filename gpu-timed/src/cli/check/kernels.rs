//! The test of the kernel view.

use std::time::{Duration, Instant};

use super::bench::{self, Bench};
use super::comparison::{Comparison, Observation, Truth};
use super::trials::{Finding, nanos, outcome, repeat};
use crate::base::{Error, ErrorKind};
use crate::report::units::duration;
use crate::report::{NoteKind, Report};
use crate::runtime::config::Config;

/// Compares kernels' times with their own account, and launches' cost with what it was before.
pub(super) fn check(bench: &mut Bench, length: Duration) -> Finding {
    let before = launch_cost(bench)?;
    Config::new().kernels(true).apply();
    let after = launch_cost(bench)?;
    bench.update();
    if let Some(note) = bench
        .report
        .notes
        .iter()
        .find(|note| note.is(NoteKind::Kernels))
    {
        return Ok((None, note.text.clone()));
    }
    let mut comparison = Comparison::new(Truth::Own, nanos(bench.device.latency()));
    let verdict = repeat(5, || {
        bench.call(0, bench.amount(length))?;
        let true_ns = bench.device.wait()?.into_iter().sum();
        let earlier = bench.update();
        let kernel_ns = |report: &Report| bench::row(report, 0).and_then(|row| row.kernel_ns);
        let no_record = || Error::new(ErrorKind::Driver, "CUPTI gave no record of a kernel");
        let reported_ns =
            kernel_ns(&bench.report).ok_or_else(no_record)? - kernel_ns(&earlier).unwrap_or(0);
        comparison.samples.push(Observation {
            reported_ns,
            true_ns,
        });
        Ok(comparison.verdict())
    })?;
    let calmest = comparison.calmest();
    let text = format!(
        "{} on {} by the kernel's own times; a launch takes {}, against {} without them",
        calmest.error(),
        duration(calmest.true_ns),
        duration(after),
        duration(before),
    );
    outcome(verdict, text)
}

/// The host's nanoseconds for a launch, in the batch that other programs disturbed least.
fn launch_cost(bench: &mut Bench) -> Result<u64, Error> {
    const LAUNCHES: u64 = 50;
    let mut fastest = u64::MAX;
    for _ in 0..11 {
        let started = Instant::now();
        (0..LAUNCHES).try_for_each(|_| bench.device.launch(1))?;
        fastest = fastest.min(nanos(started.elapsed()) / LAUNCHES);
        bench.device.wait()?;
    }
    Ok(fastest)
}
