//! Makes the slices of a timeline track nest, since Perfetto drops one that partly overlaps another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::report::timeline::Slice;

/// An overlap up to this long is an error of measurement, and is nudged away.
const NUDGE_NS: u64 = 20_000;
/// Slices nest in this many tiers. The rest hold one slice at a time and need no search, since a
/// server's concurrent requests can fill thousands.
const NESTING_TIERS: usize = 32;

/// A thread or a stream. Slices that truly overlap go to further tiers.
#[derive(Default)]
pub(super) struct Track {
    tiers: Vec<Tier>,
    /// When each further tier is free again, and its number.
    flat: BinaryHeap<Reverse<(u64, usize)>>,
}

#[derive(Default)]
struct Tier {
    /// Each slice starts after the one before, since an arrow finds its slice by its start.
    earliest_ns: u64,
    /// The last slice, after those that enclose it.
    open: Vec<Open>,
}

struct Open {
    end_ns: u64,
    /// When its call returned; `None` for a replay or a tracked command, which has no call.
    returned_ns: Option<u64>,
}

impl Track {
    /// The tier and the position of `slice`, whose call took `host`. Give them in order of call.
    pub fn place(&mut self, slice: Slice, host: Slice) -> (usize, Slice) {
        let mut tiers = self.tiers.iter_mut().enumerate();
        if let Some(found) = tiers.find_map(|(at, tier)| Some((at, tier.place(slice, host)?))) {
            return found;
        }
        if self.tiers.len() == NESTING_TIERS {
            let number = match self.flat.peek() {
                Some(&Reverse((free_ns, number))) if free_ns < slice.start_ns => {
                    self.flat.pop();
                    number
                }
                _ => self.tiers(),
            };
            self.flat.push(Reverse((end(slice), number)));
            return (number, slice);
        }
        let mut tier = Tier::default();
        tier.push(slice, host);
        self.tiers.push(tier);
        (self.tiers.len() - 1, slice)
    }

    pub fn tiers(&self) -> usize {
        self.tiers.len() + self.flat.len()
    }
}

impl Tier {
    fn place(&mut self, measured: Slice, host: Slice) -> Option<Slice> {
        let start_ns = measured.start_ns.max(self.earliest_ns);
        let mut slice = Slice {
            start_ns,
            ..measured
        };
        let mut depth = self.open.len();
        for open in self.open.iter().rev() {
            let overlap = open.end_ns.saturating_sub(slice.start_ns);
            let overhang = end(slice).saturating_sub(open.end_ns);
            // The order of the calls tells a callee from a successor, even where both are shorter
            // than the error in their positions.
            let follows = match open.returned_ns {
                Some(returned) if returned <= host.start_ns => true,
                Some(returned) if returned >= end(host) => false,
                _ => overlap < overhang,
            };
            if overlap == 0 || (follows && overlap <= NUDGE_NS) {
                slice.start_ns += overlap;
                depth -= 1;
            } else if overhang <= NUDGE_NS {
                slice.length_ns -= overhang;
                break;
            } else {
                return None;
            }
        }
        if slice.start_ns - measured.start_ns > NUDGE_NS {
            return None;
        }
        self.open.truncate(depth);
        self.push(slice, host);
        Some(slice)
    }

    fn push(&mut self, slice: Slice, host: Slice) {
        self.earliest_ns = slice.start_ns.saturating_add(1);
        let returned_ns = (host.length_ns > 0).then(|| end(host));
        self.open.push(Open {
            end_ns: end(slice),
            returned_ns,
        });
    }
}

fn end(slice: Slice) -> u64 {
    slice.start_ns.saturating_add(slice.length_ns)
}
