//! A thread's own accounts with the registry, one for each kind of call that it has made.

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::budget::Rate;
use crate::path::Step;
use crate::registry::{self, Account, MAX_ROWS, Place};

/// Calls that share the overflow row still have a slot each, so the rows do not bound these.
const MAX_SLOTS: usize = 2 * MAX_ROWS;

pub(super) struct Slot {
    pub account: Account,
    /// One call in this many is timed.
    pub period: u32,
    /// The `sample` option.
    pub least_period: u32,
    pub rate: Rate,
}

pub(super) struct Slots(FxHashMap<Key, Slot>);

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
            | (device.backend as u64) << 5
            | (source as u64) << 1
            | u64::from(is_async);
        Self {
            site: step.site.id(),
            label: step.label.id(),
            parent_and_place: place << 20 | u64::from(step.parent.0),
        }
    }
}

const _: () = assert!(
    MAX_ROWS < 1 << 19,
    "a path's number must fit below the place"
);

impl Slots {
    pub const fn new() -> Self {
        Self(FxHashMap::with_hasher(FxBuildHasher))
    }

    #[inline(always)]
    pub fn get(&mut self, step: Step, place: Place) -> &mut Slot {
        if self.0.len() >= MAX_SLOTS {
            self.0.clear();
        }
        self.0
            .entry(Key::new(step, place))
            .or_insert_with(|| Slot::open(step, place))
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.0.values_mut()
    }
}

impl Slot {
    #[cold]
    fn open(step: Step, place: Place) -> Self {
        Self {
            account: registry::lock().account(step, place),
            period: step.site.sample,
            least_period: step.site.sample,
            rate: Rate::on(place.device),
        }
    }

    /// Counts a call. If it is to be timed, gives the inverse of the chance of that.
    #[inline(always)]
    pub fn draw(&self, random: &mut fastrand::Rng) -> Option<u32> {
        let is_first = || self.account.tally.started.get() == 0;
        let weight = match self.period {
            1 => Some(1),
            _ if is_first() => Some(1),
            period => random
                .u64(..)
                .checked_mul(period.into())
                .is_some()
                .then_some(period),
        };
        self.count(weight.is_some());
        weight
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
