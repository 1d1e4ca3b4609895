//! Counts of times, in buckets that are at most 0.8% wide.
//!
//! Times below 256 ns have a bucket each, and every doubling above that has 128. A library's general
//! histogram takes five times the instructions, and a call on a stream adds to two.

const BITS: u32 = 7;
const BUCKETS: usize = 1 << BITS;

/// Only the doublings that have a time take memory, so one call that was preempted adds 1 KiB.
#[derive(Clone, Default)]
pub(super) struct Histogram(Vec<Option<Box<[u64; BUCKETS]>>>);

impl Histogram {
    #[inline(always)]
    pub fn add(&mut self, ns: u64, weight: u32) {
        // The first two groups both have a bucket for each nanosecond.
        let (shift, group) = match (ns >> BITS).checked_ilog2() {
            Some(shift) => (shift, shift as usize + 1),
            None => (0, 0),
        };
        let counts = match self.0.get_mut(group) {
            Some(Some(counts)) => counts,
            _ => self.add_group(group),
        };
        counts[(ns >> shift) as usize % BUCKETS] += u64::from(weight);
    }

    #[cold]
    fn add_group(&mut self, group: usize) -> &mut Box<[u64; BUCKETS]> {
        self.0.resize(self.0.len().max(group + 1), None);
        self.0[group].insert(Box::new([0; BUCKETS]))
    }

    /// The middle of each bucket that has a count, and that count, in ascending order.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let groups = (0_u32..).zip(&self.0);
        let groups = groups.filter_map(|(group, counts)| Some((group, counts.as_deref()?)));
        groups.flat_map(|(group, counts)| {
            let (first, shift) = (u64::from(group > 0) << BITS, group.saturating_sub(1));
            let buckets = (first..).zip(counts).filter(|&(_, &count)| count > 0);
            buckets.map(move |(start, &count)| ((start << shift) + (1 << shift) / 2, count))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_is_within_half_a_bucket_of_its_own() {
        let mut random = fastrand::Rng::with_seed(1);
        let drawn = (0..10_000).map(|_| random.u64(..) >> random.u32(..64));
        for ns in drawn.chain(0..600).chain([u64::MAX]) {
            let mut histogram = Histogram::default();
            histogram.add(ns, 3);
            let [(middle, 3)] = Vec::from_iter(histogram.buckets())[..] else {
                panic!("{ns}")
            };
            assert!(middle.abs_diff(ns) <= ns / 256, "{ns} is given as {middle}");
        }
    }
}
