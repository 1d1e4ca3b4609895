//! Whether a difference is more than chance: between the calls of two runs, or between many runs.

use std::f64::consts::FRAC_2_PI;

use crate::report::Time;

/// The half-width of a confidence interval, in standard errors. Two intervals of one true value
/// lie apart about once in 50,000 times, which leaves room for hundreds of rows.
const CONFIDENCE: f64 = 3.0;

/// A figure of one run, with the confidence interval that the spread of its calls gives.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub ns: f64,
    low_ns: f64,
    high_ns: f64,
}

impl Estimate {
    pub fn of_mean(time: &Time, calls: u64) -> Self {
        let ns = time.mean_ns as f64;
        let reach = CONFIDENCE * time.stddev_ns as f64 / (calls.max(1) as f64).sqrt();
        Self {
            ns,
            low_ns: ns - reach,
            high_ns: ns + reach,
        }
    }

    /// The interval lies between two ranks of the sorted calls, which assumes no distribution:
    /// the share of `n` calls below the true median has a standard error of `0.5 / sqrt(n)`.
    pub fn of_median(time: &Time, calls: u64) -> Self {
        let reach = (CONFIDENCE * 500.0 / (calls as f64).sqrt()).min(500.0) as u32;
        Self {
            ns: time.p50_ns as f64,
            low_ns: time.quantile(500 - reach) as f64,
            high_ns: time.quantile(500 + reach) as f64,
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            ns: self.ns * factor,
            low_ns: self.low_ns * factor,
            high_ns: self.high_ns * factor,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            ns: self.ns + other.ns,
            low_ns: self.low_ns + other.low_ns,
            high_ns: self.high_ns + other.high_ns,
        }
    }

    pub fn is_apart_from(self, other: Self) -> bool {
        self.low_ns > other.high_ns || self.high_ns < other.low_ns
    }
}

/// How one figure varies between runs.
pub(super) struct Spread {
    /// The standard deviation between runs of one program, as a share of the figure.
    pub deviation: f64,
    /// The chance that runs of one program differ this much, in this direction.
    pub chance: f64,
}

/// Student's t-test on the logarithms, since a busy machine slows a run by a factor. `None` if
/// each side has one run. `least` is the deviation that rounding of the figures may hide.
pub(super) fn spread(old: &[f64], new: &[f64], least: f64) -> Option<Spread> {
    let freedom = (old.len() + new.len()).checked_sub(2).filter(|&n| n > 0)?;
    let [(old_centre, old_squares), (new_centre, new_squares)] = [old, new].map(|runs| {
        let centre = mean_logarithm(runs);
        let squares = runs.iter().map(|&run| (logarithm(run) - centre).powi(2));
        (centre, squares.sum::<f64>())
    });
    let deviation = ((old_squares + new_squares) / freedom as f64).sqrt();
    let error = deviation.max(least) * (1.0 / old.len() as f64 + 1.0 / new.len() as f64).sqrt();
    let t = (new_centre - old_centre).abs() / error.max(f64::EPSILON);
    Some(Spread {
        deviation,
        chance: student_tail(t, freedom),
    })
}

/// `None` if there is no value.
pub(super) fn geometric_mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    match Vec::from_iter(values)[..] {
        [] => None,
        // Equal values give exactly that value, which the way through logarithms would not.
        [first, ref rest @ ..] if rest.iter().all(|&value| value == first) => Some(first),
        ref values => Some(mean_logarithm(values).exp()),
    }
}

fn mean_logarithm(values: &[f64]) -> f64 {
    values.iter().map(|&value| logarithm(value)).sum::<f64>() / values.len() as f64
}

/// A time of zero has no logarithm, so it counts as a very short one.
fn logarithm(value: f64) -> f64 {
    value.max(1e-9).ln()
}

/// The chance that Student's t exceeds `t`. For whole degrees of freedom this is a finite series in
/// the cosine of `atan(t / sqrt(freedom))`, with the even powers or with the odd ones.
fn student_tail(t: f64, freedom: usize) -> f64 {
    let angle = (t / (freedom as f64).sqrt()).atan();
    let (sine, cosine) = angle.sin_cos();
    let is_odd = freedom % 2 == 1;
    let (mut series, mut term) = (0.0, if is_odd { cosine } else { 1.0 });
    for power in (usize::from(is_odd)..freedom - 1).step_by(2) {
        series += term;
        term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
    }
    let within = match is_odd {
        true => FRAC_2_PI * (angle + sine * series),
        false => sine * series,
    };
    ((1.0 - within) / 2.0).max(0.0)
}

#[cfg(test)]
mod tests {
    use super::student_tail;

    #[test]
    fn the_tail_agrees_with_the_usual_table_of_critical_values() {
        for (freedom, t, chance) in [
            (1, 6.314, 0.05),
            (2, 6.965, 0.01),
            (3, 3.182, 0.025),
            (8, 4.501, 0.001),
            (9, 4.781, 0.0005),
            (30, 2.750, 0.005),
            (8, 0.0, 0.5),
        ] {
            let tail = student_tail(t, freedom);
            assert!((tail / chance - 1.0).abs() < 0.002, "{freedom} {t}: {tail}");
        }
    }
}
