//! Works out when each piece of work runs. Nothing runs in the background: a piece gets its start
//! and end as soon as all before it have theirs, and is done once the host's clock passes its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::clock::{Clock, now};

const UNKNOWN: u64 = u64::MAX;

/// The end of a piece of work on the host's clock, which may not be known yet.
#[derive(Clone)]
pub struct Moment(Arc<AtomicU64>);

impl Moment {
    pub fn past() -> Self {
        Self(Arc::new(AtomicU64::new(0)))
    }

    pub fn unknown() -> Self {
        Self(Arc::new(AtomicU64::new(UNKNOWN)))
    }

    pub fn ns(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn has_passed(&self) -> bool {
        self.ns() <= now()
    }
}

/// What a piece of work does to memory, given its start and end on the devices' clock.
pub type Effect = Arc<dyn Fn(u64, u64) + Send + Sync>;

#[derive(Clone)]
pub enum Work {
    /// Takes so many nanoseconds of the devices' clock.
    Timed(u64, Option<Effect>),
    /// Runs until the host sets this word.
    Hold(&'static AtomicU64),
    /// Ends its context, and so never ends itself.
    Fault,
}

pub struct Piece {
    pub work: Work,
    pub submitted: u64,
    pub after: Vec<Moment>,
    pub end: Moment,
    /// When its context faults.
    pub fault: Moment,
}

#[derive(Default)]
pub struct Schedule {
    /// The pieces whose start is unknown, oldest first, so each after all that it waits for.
    blocked: Vec<Piece>,
    /// The `Hold`s that have a start.
    holding: Vec<(&'static AtomicU64, u64, Moment)>,
}

impl Schedule {
    pub fn submit(&mut self, piece: Piece, clock: &Clock) {
        let start = piece
            .after
            .iter()
            .map(Moment::ns)
            .fold(piece.submitted, u64::max);
        if start == UNKNOWN {
            return self.blocked.push(piece);
        }
        match piece.work {
            Work::Timed(ns, effect) => {
                let end = start + clock.host_length(ns);
                if let Some(effect) = effect {
                    effect(clock.device_time(start), clock.device_time(end));
                }
                piece.end.0.store(end, Relaxed);
            }
            Work::Hold(word) => self.holding.push((word, start, piece.end)),
            Work::Fault => drop(piece.fault.0.fetch_min(start, Relaxed)),
        }
    }

    /// Ends the holds that the host has let go of, and schedules what waited for them.
    pub fn advance(&mut self, clock: &Clock) {
        while let Some(at) = self
            .holding
            .iter()
            .position(|(word, ..)| word.load(Relaxed) != 0)
        {
            let (_, start, end) = self.holding.swap_remove(at);
            end.0.store(start.max(now()), Relaxed);
            for piece in std::mem::take(&mut self.blocked) {
                self.submit(piece, clock);
            }
        }
    }
}
