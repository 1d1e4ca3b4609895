//! A thread's own accounts with the registry, one for each kind of call that it has made.

use std::cell::Cell;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::budget::Rate;
use crate::path::{PathId, Step};
use crate::registry::{self, Account, MAX_ROWS, Place};

/// Calls that share the overflow row still have a slot each, so the rows do not bound these.
const MAX_SLOTS: usize = 2 * MAX_ROWS;

const HINTS: usize = 512;

pub(super) struct Slot {
    key: Key,
    pub account: Account,
    /// One call in this many is timed.
    period: u32,
    /// How many calls to leave out before the next timed one.
    gap: Cell<u64>,
    /// The `sample` option.
    pub least_period: u32,
    pub rate: Rate,
}

pub(super) struct Slots {
    slots: Vec<Slot>,
    indices: FxHashMap<Key, u16>,
    /// The index last found for a key's hash, which saves a warm call the map.
    hints: [u16; HINTS],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    site: usize,
    label: usize,
    parent_and_place: u64,
}

impl Key {
    #[inline(always)]
    fn new(
        step: Step,
        Place {
            device,
            source,
            is_async,
        }: Place,
    ) -> Self {
        let ordinal = device.ordinal.map_or(0, |ordinal| u64::from(ordinal) + 1);
        let place = ordinal << 9
            | u64::from(crate::site::fnv1a(device.backend.as_str()) % 13) << 5
            | (source as u64) << 1
            | u64::from(is_async);
        Self {
            site: step.site.id(),
            label: step.label.id(),
            parent_and_place: place << 16 | u64::from(step.parent.0),
        }
    }

    /// The caller's path is added last, since it is the last part to be known.
    #[inline(always)]
    fn hint(step: Step, place: Place) -> usize {
        let key = Self::new(
            Step {
                parent: PathId::ROOT,
                ..step
            },
            place,
        );
        let mixed = ((key.site ^ key.label) as u64 ^ key.parent_and_place)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((mixed >> (64 - HINTS.ilog2())) as usize + step.parent.index()) % HINTS
    }
}

const _: () = assert!(
    MAX_SLOTS <= 1 << 16,
    "indices and the numbers of paths must fit their fields"
);

impl Slots {
    pub const fn new() -> Self {
        Self {
            slots: Vec::new(),
            indices: FxHashMap::with_hasher(FxBuildHasher),
            hints: [0; HINTS],
        }
    }

    /// The slot and its index, if it was used lately.
    #[inline(always)]
    pub fn recent(&self, step: Step, place: Place) -> Option<(&Slot, usize)> {
        let key = Key::new(step, place);
        let index = usize::from(self.hints[Key::hint(step, place)]);
        Some((self.slots.get(index).filter(|slot| slot.key == key)?, index))
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> &Slot {
        &self.slots[index]
    }

    #[inline(always)]
    pub fn get(&mut self, step: Step, place: Place) -> &Slot {
        if self.recent(step, place).is_none() {
            self.hints[Key::hint(step, place)] = self.find(step, place);
        }
        &self.slots[usize::from(self.hints[Key::hint(step, place)])]
    }

    #[inline(never)]
    fn find(&mut self, step: Step, place: Place) -> u16 {
        let key = Key::new(step, place);
        if let Some(&index) = self.indices.get(&key) {
            return index;
        }
        if self.slots.len() == MAX_SLOTS {
            *self = Self::new();
        }
        let index = self.slots.len() as u16;
        self.indices.insert(key, index);
        self.slots.push(Slot {
            key,
            account: registry::lock().account(step, place),
            period: step.site.sample,
            gap: Cell::new(0),
            least_period: step.site.sample,
            rate: Rate::on(place.device),
        });
        index
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slots.iter_mut()
    }
}

impl Slot {
    /// Counts a call as left out, if it is to be. Otherwise [`Slot::start`] must follow.
    #[inline(always)]
    pub fn skips(&self) -> bool {
        let Some(gap) = self.gap.get().checked_sub(1) else {
            return false;
        };
        self.gap.set(gap);
        self.count(false);
        true
    }

    /// Counts a call as one to time, and gives the inverse of the chance of that.
    #[inline(always)]
    pub fn start(&self, random: &mut fastrand::Rng) -> u32 {
        let weight = if self.period == 1 {
            1
        } else {
            self.draw_gap(random)
        };
        self.count(true);
        weight
    }

    /// Draws the gap that a toss for each call would leave. Gives the weight of the call before it.
    #[inline(never)]
    fn draw_gap(&self, random: &mut fastrand::Rng) -> u32 {
        let chance = 1.0 / f64::from(self.period);
        self.gap
            .set(((-random.f64()).ln_1p() / (-chance).ln_1p()) as u64);
        if self.account.tally.started.get() == 0 {
            1
        } else {
            self.period
        }
    }

    pub fn set_period(&mut self, period: u32, random: &mut fastrand::Rng) {
        // Tosses have no memory, so a gap can be drawn again at any time.
        if std::mem::replace(&mut self.period, period) != period
            && self.account.tally.started.get() > 0
        {
            self.draw_gap(random);
        }
    }

    #[inline(always)]
    pub fn count(&self, is_timed: bool) {
        let tally = &self.account.tally;
        if is_timed {
            &tally.started
        } else {
            &tally.skipped
        }
        .add(1);
    }
}
