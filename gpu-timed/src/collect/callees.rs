//! The time of one call's callees on its stream, which is what its self time leaves out.
//!
//! A callee comes off its caller where its span lies inside the caller's. Most callees run one after
//! another within the call, so their times are summed. Two kinds need more:
//!
//! - Async callees and those on other threads can overlap. From when the first begins until none is
//!   running they form a *stretch*, which counts from its earliest start to its latest end.
//! - A callee can reach past the call's span. The rest of it goes to the call's own caller.
//!
//! The sum counts only once the call itself has a time, and the spans may be read in any order.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use super::{Entry, Span};
use crate::backend::Stream;
use crate::base::caps::{MAX_IN_FLIGHT, THINNING_FROM};
use crate::registry::{Registry, RowId};

/// From one position of a stream to another.
type Interval = Range<i64>;

#[derive(Default)]
pub(crate) struct Callees(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    row: RowId,
    resets: u32,
    fate: Fate,
    /// The weighted sum, until the call's row has taken it. After that it goes straight there.
    ns: Option<u64>,
    has_ended: bool,
    /// The callees of the call that encloses this one. It is set when it may be needed.
    outer: Option<Arc<Callees>>,
    stretches: Slab<Stretch>,
    /// The stretch that has callees running, or had when the call ended.
    running: Option<usize>,
    /// Time that has come off the call by its position already, and that late callees may bring again.
    prepaid_ns: u64,
    /// Callees that were read before the call, and may reach past it. More than can be in flight
    /// together are taken to lie inside it.
    pieces: Vec<Interval>,
}

/// What has become of the call.
#[derive(Default)]
enum Fate {
    #[default]
    Unread,
    /// It is in its row's total, at this position if that is known.
    Counted(Option<Interval>),
    /// It has no time, so its callees come off its caller.
    Failed,
}

#[derive(Default)]
struct Stretch {
    running: u32,
    links: u32,
    /// It is more than one callee wholly inside the call, so its callees' positions are needed.
    is_compound: bool,
    /// From the earliest start to the latest end that has been read.
    hull: Option<Interval>,
    credited_ns: u64,
    /// The stream gives no positions, so the stretch has a span of its own.
    is_covered: bool,
    cover: Option<Cover>,
    /// The stretch has outlasted the call, and goes on as a callee of the call's caller.
    heir: Option<Link>,
}

/// A span round a stretch. The stream is kept to begin the heir's.
type Cover = (Span, Stream);

/// A callee's way to come off its caller.
pub(crate) struct Link {
    callees: Arc<Callees>,
    stretch: Option<u32>,
    is_running: bool,
}

fn interval(start: i64, ns: u64) -> Interval {
    start..start.saturating_add_unsigned(ns)
}

fn length(interval: Interval) -> u64 {
    interval.end.saturating_sub(interval.start).max(0) as u64
}

impl Ledger {
    /// Makes it the ledger of a new call, and keeps only its memory.
    #[inline(always)]
    fn renew(&mut self, row: RowId, is_timed: bool, resets: u32) {
        (self.row, self.resets, self.prepaid_ns) = (row, resets, 0);
        // A call that is not timed is in its row's total already, as an estimate.
        (self.fate, self.ns) = match is_timed {
            true => (Fate::Unread, Some(0)),
            false => (Fate::Counted(None), None),
        };
        (self.has_ended, self.outer, self.running) = (false, None, None);
        if !self.stretches.is_empty() {
            self.stretches.clear();
        }
        self.pieces.clear();
    }

    #[inline(always)]
    fn add(&mut self, ns: u64, registry: &Registry) {
        match &mut self.ns {
            Some(sum) => *sum = sum.saturating_add(ns),
            None => self.add_late(ns, registry),
        }
    }

    #[inline(never)]
    fn add_late(&mut self, ns: u64, registry: &Registry) {
        let paid_ns = ns.min(self.prepaid_ns);
        let ns = ns - paid_ns;
        self.prepaid_ns -= paid_ns;
        match (&self.fate, &self.outer) {
            (Fate::Failed, Some(outer)) => outer.0.lock().add(ns, registry),
            (Fate::Counted(_), _) if self.resets == registry.tree.resets => {
                registry.add_callee_time(self.row, ns);
            }
            _ => {}
        }
    }

    /// Adds the part of a callee that lies inside the call, and passes the rest on.
    fn add_piece(&mut self, piece: Interval, weight: u32, registry: &Registry) {
        let inside = match &self.fate {
            Fate::Unread if weight == 1 && self.pieces.len() < MAX_IN_FLIGHT => {
                return self.pieces.push(piece);
            }
            Fate::Unread | Fate::Counted(None) => piece.clone(),
            Fate::Counted(Some(own)) => own.clone(),
            Fate::Failed => piece.end..piece.end,
        };
        let [start, end] = [inside.start, inside.end].map(|at| at.clamp(piece.start, piece.end));
        self.add(length(start..end).saturating_mul(weight.into()), registry);
        for outside in [piece.start..start, end..piece.end] {
            if let Some(outer) = self.outer.as_ref().filter(|_| !outside.is_empty()) {
                outer.0.lock().add_piece(outside, weight, registry);
            }
        }
    }

    /// Adds the callees that were waiting for the call's fate. `link` is the call's own.
    #[inline(never)]
    fn place_callees(&mut self, link: Option<&Link>, registry: &Registry) {
        if !self.has_ended {
            self.outer = link.map(|link| link.callees.clone());
        }
        while let Some(piece) = self.pieces.pop() {
            self.add_piece(piece, 1, registry);
        }
        self.pieces.shrink_to(64);
        if let Some(index) = self.running {
            self.credit_stretch(index, registry);
        }
    }

    /// Adds what a stretch has grown by. One that has outlasted the call counts up to the call's end.
    fn credit_stretch(&mut self, index: usize, registry: &Registry) {
        let has_outlasted = self.has_ended && self.running == Some(index);
        let stretch = &mut self.stretches[index];
        let ns = match (&stretch.hull, &self.fate) {
            (Some(hull), _) if !has_outlasted => length(hull.clone()),
            (Some(hull), Fate::Counted(Some(own))) => length(hull.start..hull.end.min(own.end)),
            _ => return,
        };
        let credited_ns = std::mem::replace(&mut stretch.credited_ns, ns);
        self.add(ns.saturating_sub(credited_ns), registry);
    }
}

impl Callees {
    pub fn row(&self) -> RowId {
        self.0.lock().row
    }

    pub fn has_ended(&self) -> bool {
        self.0.lock().has_ended
    }

    /// These callees if their call is still open, or else those of the nearest open call round it.
    pub fn of_open_call(self: &Arc<Self>) -> Option<Arc<Self>> {
        let mut callees = self.clone();
        loop {
            let ledger = callees.0.lock();
            let outer = ledger.has_ended.then(|| ledger.outer.clone());
            drop(ledger);
            match outer {
                None => return Some(callees),
                Some(outer) => callees = outer?,
            }
        }
    }

    /// Begins a callee that may overlap others or outlast the call. `begin_cover` is given for a
    /// stream that has no positions.
    pub fn join(
        self: &Arc<Self>,
        mut begin_cover: Option<&mut dyn FnMut() -> Option<Cover>>,
    ) -> Option<Link> {
        // Declared first, so that a cover which is not needed after all is dropped under no lock.
        let mut cover = None;
        let is_covered = begin_cover.is_some();
        loop {
            let callees = self.of_open_call()?;
            let mut ledger = callees.0.lock();
            if ledger.has_ended {
                continue;
            }
            if let Some(begin) = begin_cover.take_if(|_| ledger.running.is_none()) {
                drop(ledger);
                cover = begin();
                continue;
            }
            let index = ledger.running.unwrap_or_else(|| {
                let cover = cover.take();
                let is_covered = is_covered && cover.is_some();
                ledger.stretches.insert(Stretch {
                    is_covered,
                    cover,
                    ..Stretch::default()
                })
            });
            ledger.running = Some(index);
            let stretch = &mut ledger.stretches[index];
            stretch.is_compound |= stretch.running > 0;
            (stretch.running, stretch.links) = (stretch.running + 1, stretch.links + 1);
            drop(ledger);
            return Some(Link {
                callees,
                stretch: Some(index as u32),
                is_running: true,
            });
        }
    }

    /// The call returns. Says whether a callee is still running, so that the call's position is needed.
    pub fn end_call(
        self: &Arc<Self>,
        outer: Option<&Arc<Self>>,
        begin_span: &mut dyn FnMut(&Stream) -> Option<Span>,
    ) -> bool {
        let outer = outer.and_then(Self::of_open_call);
        let mut ledger = self.0.lock();
        let Some(index) = ledger.running else {
            (ledger.has_ended, ledger.outer) = (true, outer);
            return false;
        };
        let cover = ledger.stretches[index].cover.take();
        drop(ledger);
        let stream = cover.as_ref().map(|cover| cover.1.clone());
        self.end_cover(cover);
        let mut begin_cover =
            stream.map(|stream| move || Some((begin_span(&stream)?, stream.clone())));
        let begin_cover = begin_cover.as_mut().map(|it| it as _);
        let mut heir = outer.as_ref().and_then(|outer| outer.join(begin_cover));
        if let Some(heir) = &heir {
            heir.with_stretch(|stretch| stretch.is_compound = true);
        }

        let mut ledger = self.0.lock();
        (ledger.has_ended, ledger.outer) = (true, outer);
        let Some(index) = ledger.running else {
            return false;
        };
        let stretch = &mut ledger.stretches[index];
        (stretch.is_compound, stretch.heir) = (true, heir.take());
        true
    }

    fn end_cover(self: &Arc<Self>, cover: Option<Cover>) {
        if let Some((mut span, _stream)) = cover {
            span.end(&mut Some(Link::sum(self.clone())), false, false, |entry| {
                *entry = Entry::default();
                entry.sample.weight = 1;
            });
        }
    }

    /// Gives the sum so far, now that the call counts in `row` with this time and position.
    #[inline]
    pub fn settle(
        &self,
        row: RowId,
        ns: u64,
        start: Option<i64>,
        link: Option<&Link>,
        registry: &Registry,
    ) -> u64 {
        let mut ledger = self.0.lock();
        (ledger.row, ledger.fate) = (row, Fate::Counted(start.map(|start| interval(start, ns))));
        if start.is_some() || !ledger.pieces.is_empty() {
            ledger.place_callees(link, registry);
        }
        ledger.ns.take().unwrap_or(0)
    }

    /// This much more than its callees' sum has come off the call.
    pub fn prepay(&self, ns: u64) {
        self.0.lock().prepaid_ns = ns;
    }

    /// The call has no time, so its callees come off the call that `link` leads to.
    pub fn pass_on(&self, link: Option<&Link>, registry: &Registry) {
        let mut ledger = self.0.lock();
        ledger.fate = Fate::Failed;
        ledger.place_callees(link, registry);
        let ns = ledger.ns.take().unwrap_or(0);
        ledger.add(ns, registry);
    }
}

impl Link {
    /// For a callee that overlaps no other.
    #[inline]
    pub fn sum(callees: Arc<Callees>) -> Self {
        Self {
            callees,
            stretch: None,
            is_running: false,
        }
    }

    pub fn callees(&self) -> &Arc<Callees> {
        &self.callees
    }

    pub fn is_sum(&self) -> bool {
        self.stretch.is_none()
    }

    #[inline(always)]
    fn stretch(&self) -> Option<usize> {
        self.stretch.map(|index| index as usize)
    }

    fn with_stretch(&self, work: impl FnOnce(&mut Stretch)) {
        self.stretch()
            .inspect(|&index| work(&mut self.callees.0.lock().stretches[index]));
    }

    /// The callee has ended. Says whether its position is needed.
    #[inline]
    pub fn leave(&mut self) -> bool {
        self.is_running && self.leave_stretch(true)
    }

    /// Without `may_mark` the stream may be gone.
    #[inline(never)]
    fn leave_stretch(&mut self, may_mark: bool) -> bool {
        let was_running = std::mem::take(&mut self.is_running);
        let Some(index) = self.stretch().filter(|_| was_running) else {
            return false;
        };
        let mut ledger = self.callees.0.lock();
        let stretch = &mut ledger.stretches[index];
        stretch.running -= 1;
        let is_compound = stretch.is_compound;
        if stretch.running == 0 {
            let (cover, mut heir) = (stretch.cover.take(), stretch.heir.take());
            // The heir leaves under no lock, since that may end a cover. A copy stays for the credit.
            stretch.heir = heir.as_mut().map(Self::ended_copy);
            if !ledger.has_ended {
                ledger.running = None;
            }
            drop(ledger);
            self.callees.end_cover(cover.filter(|_| may_mark));
            heir.map(|mut heir| heir.leave_stretch(may_mark));
        }
        is_compound
    }

    fn ended_copy(&mut self) -> Self {
        self.with_stretch(|stretch| stretch.links += 1);
        Self {
            callees: self.callees.clone(),
            stretch: self.stretch,
            is_running: false,
        }
    }

    /// Gives the callee's time, and its position if that is known.
    #[inline(always)]
    pub fn credit(&self, ns: u64, start: Option<i64>, weight: u32, registry: &Registry) {
        match (self.stretch, start, weight) {
            (None, None, 1) => self.callees.0.lock().add(ns, registry),
            _ => self.credit_with_care(ns, start, weight, registry),
        }
    }

    #[inline(never)]
    fn credit_with_care(&self, ns: u64, start: Option<i64>, weight: u32, registry: &Registry) {
        let mut ledger = self.callees.0.lock();
        let Some(index) = self.stretch() else {
            return match start {
                None => ledger.add(ns.saturating_mul(weight.into()), registry),
                Some(start) => ledger.add_piece(interval(start, ns), weight, registry),
            };
        };
        let has_outlasted = ledger.has_ended && ledger.running == Some(index);
        let stretch = &mut ledger.stretches[index];
        if stretch.is_covered {
            return;
        }
        (stretch.heir.as_ref()).inspect(|heir| heir.credit(ns, start, 1, registry));
        match start.map(|start| interval(start, ns)) {
            Some(span) if stretch.is_compound => {
                let hull = stretch.hull.get_or_insert(span.clone());
                *hull = hull.start.min(span.start)..hull.end.max(span.end);
                ledger.credit_stretch(index, registry);
            }
            Some(span) => ledger.add_piece(span, 1, registry),
            None if has_outlasted => {}
            None => ledger.add(ns, registry),
        }
    }

    #[inline(never)]
    fn release(&mut self, index: usize) {
        self.leave_stretch(false);
        let mut ledger = self.callees.0.lock();
        let stretch = &mut ledger.stretches[index];
        stretch.links -= 1;
        let heir = (stretch.links == 0).then(|| stretch.heir.take());
        // One that has outlasted the call may still wait for the call's position.
        if heir.is_some() && ledger.running != Some(index) {
            ledger.stretches.remove(index);
        }
        drop(ledger);
    }
}

impl Drop for Link {
    #[inline]
    fn drop(&mut self) {
        if let Some(index) = self.stretch() {
            self.release(index);
        }
    }
}

/// A thread's [`Callees`], which it uses again in turn so that a warm call does not allocate.
#[derive(Default)]
pub(crate) struct Spares {
    all: Vec<Arc<Callees>>,
    /// The one that was given out or passed over last.
    latest: usize,
}

impl Spares {
    /// For a call in `row`.
    pub fn take(&mut self, row: RowId, is_timed: bool, resets: u32) -> Arc<Callees> {
        // One that is still in use is passed over, so that a long call holds up no other.
        for _ in 0..2 {
            self.latest = (self.latest + 1) * usize::from(self.latest + 1 < self.all.len());
            if let Some(spare) = self.all.get_mut(self.latest)
                && let Some(unused) = Arc::get_mut(spare)
            {
                unused.0.get_mut().renew(row, is_timed, resets);
                return spare.clone();
            }
        }
        let new = Arc::<Callees>::default();
        new.0.lock().renew(row, is_timed, resets);
        if self.all.len() < THINNING_FROM {
            self.all.push(new.clone());
        }
        new
    }
}
