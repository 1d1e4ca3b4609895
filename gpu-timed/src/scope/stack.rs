//! A thread's frames. They are large, so they stay where they are and each call fills in what it needs.

use std::ops::{Deref, DerefMut};

use super::frame::{Frame, Reach};

/// The frames past `len` own nothing and have no timing.
#[derive(Default)]
pub(super) struct Stack {
    frames: Vec<Frame>,
    len: usize,
}

impl Stack {
    /// Adds a frame that owns nothing and has no timing. Its other fields are those of an earlier call.
    #[inline(always)]
    pub fn push_used(&mut self) -> &mut Frame {
        let index = self.len;
        if index >= self.frames.len() {
            self.grow();
        }
        self.len = index + 1;
        &mut self.deref_mut()[index]
    }

    #[cold]
    fn grow(&mut self) {
        self.frames.push(Frame::default());
    }

    pub fn push(&mut self, frame: Frame) {
        *self.push_used() = frame;
    }

    /// Removes the top frame, which must own nothing and have no timing.
    #[inline(always)]
    pub fn pop_emptied(&mut self) {
        debug_assert!(self.last().is_some_and(Frame::is_emptied));
        self.len -= 1;
    }

    pub fn pop(&mut self) -> Option<Frame> {
        let frame = std::mem::take(self.last_mut()?);
        self.len -= 1;
        Some(frame)
    }

    /// Takes a callee's weighted host time off the innermost call.
    #[inline(always)]
    pub fn charge(&mut self, host_ns: u64) {
        if let Some(caller) = self.last_mut() {
            caller.callees_host_ns = caller.callees_host_ns.wrapping_add(host_ns);
        }
    }

    /// The index of the first frame of the call with this serial number, or of a later call.
    pub fn start_of(&self, serial: u64) -> usize {
        self.partition_point(|frame| frame.serial < serial)
    }

    /// The frames of the open call with this serial number.
    pub fn of(&self, serial: u64) -> &[Frame] {
        &self[self.start_of(serial)..self.start_of(serial + 1)]
    }

    /// The index of the outermost frame that is in the path of a call which begins now.
    pub fn first_caller(&self) -> usize {
        let limit = self.iter().rposition(|it| it.reach != Reach::Callers);
        limit.unwrap_or(0)
    }

    pub fn pop_if(&mut self, is_wanted: impl FnOnce(&Frame) -> bool) -> Option<Frame> {
        self.last().is_some_and(is_wanted).then(|| self.pop())?
    }
}

impl Deref for Stack {
    type Target = [Frame];

    #[inline(always)]
    fn deref(&self) -> &[Frame] {
        // SAFETY: `len` rises only to a length that `frames` has, and `frames` never shrinks.
        unsafe { self.frames.get_unchecked(..self.len) }
    }
}

impl DerefMut for Stack {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Frame] {
        // SAFETY: as above.
        unsafe { self.frames.get_unchecked_mut(..self.len) }
    }
}
