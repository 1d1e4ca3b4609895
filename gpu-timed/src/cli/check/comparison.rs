//! Decides whether reported times agree with the truth, on a machine that may be busy.
//!
//! Other programs can only lengthen the outer of two nested intervals. So one round in which the
//! two agree shows that the times are right, and one in which the inner is the longer shows that
//! they are wrong.

use std::time::Duration;

use crate::report::units::duration;

/// Two clocks may differ by this share.
const TOLERANCE: f64 = 0.01;

/// Two runs of the same work may differ by this share.
const TOLERANCE_BETWEEN_RUNS: f64 = 0.25;

/// The step of the coarsest device clock, at both ends of an interval.
const RESOLUTION_NS: f64 = 2_000.0;

/// Where a true time comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Truth {
    /// The work's own account of itself, which lies inside the call.
    Own,
    /// The host's clock round the call and the wait for it.
    Host,
    /// The host's clock round another run of the same work.
    Rerun,
}

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Right,
    /// No round has agreed so far, which a busy machine could explain.
    Doubtful,
    Wrong,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Observation {
    pub reported_ns: u64,
    pub true_ns: u64,
}

pub(super) struct Comparison {
    truth: Truth,
    latency_ns: f64,
    /// Never empty once it is judged.
    pub samples: Vec<Observation>,
}

impl Observation {
    pub fn error_ns(self) -> i64 {
        self.reported_ns.wrapping_sub(self.true_ns) as i64
    }

    /// `+4.10 µs (+4.1%)`.
    pub fn error(self) -> String {
        let sign = if self.error_ns() < 0 { '-' } else { '+' };
        let size = self.error_ns().unsigned_abs();
        if self.true_ns == 0 {
            return format!("{sign}{}", duration(size));
        }
        let percent = 100.0 * size as f64 / self.true_ns as f64;
        format!("{sign}{} ({sign}{percent:.2}%)", duration(size))
    }
}

impl Comparison {
    pub fn new(truth: Truth, latency_ns: u64) -> Self {
        Self {
            truth,
            latency_ns: latency_ns as f64,
            samples: Vec::new(),
        }
    }

    /// How much longer the outer interval is than the inner.
    fn excess_ns(&self, sample: Observation) -> i64 {
        match self.truth {
            Truth::Own => sample.error_ns(),
            Truth::Host => sample.error_ns().saturating_neg(),
            Truth::Rerun => sample.error_ns().saturating_abs(),
        }
    }

    /// The round that other programs disturbed least, which decides the verdict.
    pub fn calmest(&self) -> Observation {
        let samples = self.samples.iter().copied();
        let calmest = match self.truth {
            Truth::Own | Truth::Host => samples.min_by_key(|&sample| self.excess_ns(sample)),
            // Each run is disturbed on its own.
            Truth::Rerun => samples.reduce(|a, b| Observation {
                reported_ns: a.reported_ns.min(b.reported_ns),
                true_ns: a.true_ns.min(b.true_ns),
            }),
        };
        calmest.expect("there has been a round")
    }

    pub fn median(&self) -> Observation {
        let mut samples = self.samples.clone();
        samples.sort_by_key(|sample| sample.error_ns());
        samples[samples.len() / 2]
    }

    pub fn verdict(&self) -> Verdict {
        let sample = self.calmest();
        let share = match self.truth {
            Truth::Own | Truth::Host => TOLERANCE,
            Truth::Rerun => TOLERANCE_BETWEEN_RUNS,
        };
        let tolerance = share * sample.true_ns as f64;
        match self.excess_ns(sample) as f64 {
            excess if excess < -tolerance - RESOLUTION_NS => Verdict::Wrong,
            excess if excess > tolerance + self.latency_ns => Verdict::Doubtful,
            _ => Verdict::Right,
        }
    }
}

/// Judges timed calls that were made behind long work, by the host's time for the launch of that
/// work, for the calls, and for the `rest` of the work. A call that waited would have left no rest.
pub(super) fn waiting(launch: Duration, calls: Duration, rest: Duration) -> Verdict {
    let driver_waits_in_launch = launch > 4 * (calls + rest);
    match calls < rest || driver_waits_in_launch {
        true => Verdict::Right,
        false => Verdict::Doubtful,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each round is the reported and the true time, in microseconds.
    fn verdict(truth: Truth, rounds: &[(u64, u64)]) -> Verdict {
        let mut comparison = Comparison::new(truth, 25_000);
        let sample = |&(reported, truth): &(u64, u64)| Observation {
            reported_ns: reported * 1000,
            true_ns: truth * 1000,
        };
        comparison.samples.extend(rounds.iter().map(sample));
        comparison.verdict()
    }

    #[test]
    fn one_calm_round_outweighs_any_delay() {
        assert_eq!(verdict(Truth::Own, &[(900, 100)]), Verdict::Doubtful);
        assert_eq!(
            verdict(Truth::Own, &[(900, 100), (105, 100)]),
            Verdict::Right
        );
        assert_eq!(verdict(Truth::Host, &[(100, 900)]), Verdict::Doubtful);
        assert_eq!(
            verdict(Truth::Host, &[(100, 900), (100, 120)]),
            Verdict::Right
        );
    }

    #[test]
    fn one_impossible_round_outweighs_any_agreement() {
        assert_eq!(
            verdict(Truth::Own, &[(105, 100), (90, 100)]),
            Verdict::Wrong
        );
        assert_eq!(
            verdict(Truth::Host, &[(9990, 10_000), (10_200, 10_000)]),
            Verdict::Wrong
        );
    }

    #[test]
    fn calls_that_leave_nothing_to_wait_for_have_waited_unless_the_launch_did() {
        let judge = |times: [u64; 3]| {
            let [launch, calls, rest] = times.map(Duration::from_millis);
            waiting(launch, calls, rest)
        };
        assert_eq!(judge([1, 2, 97]), Verdict::Right);
        assert_eq!(judge([1, 99, 0]), Verdict::Doubtful);
        assert_eq!(judge([100, 2, 0]), Verdict::Right);
    }

    #[test]
    fn reruns_are_compared_by_their_fastest() {
        assert_eq!(
            verdict(Truth::Rerun, &[(1000, 5000), (4000, 1100)]),
            Verdict::Right
        );
        assert_eq!(
            verdict(Truth::Rerun, &[(8000, 1000), (8100, 1100)]),
            Verdict::Doubtful
        );
    }
}
