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
        self.frames.push(Frame::root(0, Reach::Callers));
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
        let frame = std::mem::replace(self.last_mut()?, Frame::root(0, Reach::Callers));
        self.len -= 1;
        Some(frame)
    }

    pub fn pop_if(&mut self, is_wanted: impl FnOnce(&Frame) -> bool) -> Option<Frame> {
        self.last().is_some_and(is_wanted).then(|| self.pop())?
    }
}

impl Extend<Frame> for Stack {
    fn extend<I: IntoIterator<Item = Frame>>(&mut self, frames: I) {
        frames.into_iter().for_each(|frame| self.push(frame));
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

/// An `Option` that keeps its value's room, so that setting it need not write all of it.
#[derive(Default)]
pub(super) struct Reusable<T> {
    is_set: bool,
    value: T,
}

impl<T: Default> Reusable<T> {
    #[inline(always)]
    pub fn is_some(&self) -> bool {
        self.is_set
    }

    #[inline(always)]
    pub fn as_ref(&self) -> Option<&T> {
        self.is_set.then_some(&self.value)
    }

    #[inline(always)]
    pub fn as_mut(&mut self) -> Option<&mut T> {
        self.is_set.then_some(&mut self.value)
    }

    /// The value as it was last left, whether it is set or not.
    #[inline(always)]
    pub fn used(&self) -> &T {
        &self.value
    }

    /// Gives the value as it was last left.
    #[inline(always)]
    pub fn set(&mut self) -> &mut T {
        self.is_set = true;
        &mut self.value
    }

    /// Drops nothing, and gives the value to be emptied.
    #[inline(always)]
    pub fn unset(&mut self) -> &mut T {
        self.is_set = false;
        &mut self.value
    }

    pub fn take(&mut self) -> Option<T> {
        let Self { is_set, value } = std::mem::take(self);
        is_set.then_some(value)
    }
}
