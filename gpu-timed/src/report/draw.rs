//! What a random sample of a row's calls says about the calls that were left out.

use serde::{Deserialize, Serialize};

/// Standard errors in a margin. A normal distribution would make that 99%, which leaves room for
/// the skew of real workloads.
const STANDARD_ERRORS: f64 = 2.6;
/// Fewer timed calls than this may well have missed a rare, long kind of call.
const ENOUGH_CALLS: u64 = 100;

/// Sums over the calls that were timed by chance. One whose chance was 1 in w stands for w − 1
/// others. Times come in pairs: on the row's clock, and on the host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Draw {
    samples: u64,
    /// The sum of w − 1.
    others: u64,
    /// The sum of w(w − 1).
    pairs: f64,
    /// The sum of w − 1 times the time.
    others_ns: [u64; 2],
    /// The sum of w − 1 times the square of the time on the row's clock.
    squares: f64,
    /// Calls that a backlog left out with no chance to be timed.
    blind: u64,
    /// What the running sums took those to last.
    blind_ns: [u64; 2],
    /// The standard deviation of all the timed calls since the last reset, each counted once.
    pub stddev_ns: u64,
}

fn plus(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [0, 1].map(|clock| a[clock].saturating_add(b[clock]))
}

fn minus(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [0, 1].map(|clock| a[clock].saturating_sub(b[clock]))
}

impl Draw {
    pub fn is_empty(&self) -> bool {
        self.samples + self.blind == 0
    }

    /// Adds a timed call of `weight` above one. `ns` is what it would have taken untimed.
    pub fn add(&mut self, weight: u32, ns: [u64; 2]) {
        let others = u64::from(weight - 1);
        self.samples += 1;
        self.others += others;
        self.pairs += f64::from(weight) * others as f64;
        self.others_ns = plus(self.others_ns, ns.map(|ns| ns.saturating_mul(others)));
        self.squares += others as f64 * (ns[0] as f64).powi(2);
    }

    pub fn add_blind(&mut self, guess_ns: [u64; 2]) {
        self.blind += 1;
        self.blind_ns = plus(self.blind_ns, guess_ns);
    }

    pub fn since(&self, earlier: &Self) -> Self {
        if (self.samples, self.blind) == (earlier.samples, earlier.blind) {
            return Self::default();
        }
        Self {
            samples: self.samples.saturating_sub(earlier.samples),
            others: self.others.saturating_sub(earlier.others),
            pairs: self.pairs - earlier.pairs,
            others_ns: minus(self.others_ns, earlier.others_ns),
            squares: self.squares - earlier.squares,
            blind: self.blind.saturating_sub(earlier.blind),
            blind_ns: minus(self.blind_ns, earlier.blind_ns),
            stddev_ns: self.stddev_ns,
        }
    }

    /// How many calls the samples stand for besides themselves.
    pub fn others(&self) -> u64 {
        self.others
    }

    /// The time of the timed calls and of those that they stand for.
    pub fn weighted_ns(&self, measured_ns: [u64; 2]) -> [u64; 2] {
        plus(measured_ns, self.others_ns)
    }

    /// The running sums, given the measured part of them.
    pub fn running_ns(&self, measured_ns: [u64; 2]) -> [u64; 2] {
        plus(self.weighted_ns(measured_ns), self.blind_ns)
    }

    /// The measured part of the running sums.
    pub fn measured_ns(&self, running_ns: [u64; 2]) -> [u64; 2] {
        minus(running_ns, plus(self.others_ns, self.blind_ns))
    }

    /// The mean call that was left out, or `None` without a sample.
    pub fn mean_ns(&self) -> Option<[f64; 2]> {
        (self.others > 0).then(|| self.others_ns.map(|ns| ns as f64 / self.others as f64))
    }

    /// How far the time of `left_out` calls may be from that many mean ones. `None` if the calls that
    /// were `timed` since the last reset cannot tell.
    pub fn margin_ns(&self, left_out: f64, timed: u64) -> Option<u64> {
        // A backlog is no random draw, so its errors need not cancel.
        let [mean, _] = self.mean_ns().filter(|_| self.blind == 0)?;
        let (samples, others) = (self.samples as f64, self.others as f64);
        let mut stddev = (self.squares / others - mean * mean).max(0.0).sqrt();
        if self.samples < ENOUGH_CALLS {
            stddev = stddev.max(self.stddev_ns as f64);
        }
        let spread = self.pairs.max(others * others / samples + others).sqrt();
        let margin = STANDARD_ERRORS * stddev * spread * left_out / others;
        // Few calls can show that an estimate is rough, but not that it is close.
        (timed >= ENOUGH_CALLS || margin >= left_out * mean / 2.0).then_some(margin.ceil() as u64)
    }
}
