//! Keeps the failures of a program's clock from reaching the program.

use std::any::Any;
use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;

use crate::backend::Fault;
use crate::base::Cause;
use crate::report::Backend;

const MAX_MESSAGES: usize = 64;
const MESSAGE_BYTES: usize = 512;

/// A value of the program's that is dropped inside a timed call or at exit, where a panic of its
/// destructor must not get out.
pub(super) struct Guarded<T>(Option<T>);

const PRESENT: &str = "only consuming a `Guarded` empties it";

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect(PRESENT)
    }
}

impl<T> Deref for Guarded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect(PRESENT)
    }
}

impl<T> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect(PRESENT)
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        // No call loses its time by this, and the panic hook has printed the message.
        let _ = caught(|| drop(self.0.take()));
    }
}

/// Runs the program's code, and gives the message of its panic if there is one.
pub(super) fn caught<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = message_of(&*panic).to_owned();
        // The payload is the program's own value, and its destructor may panic too.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
            std::mem::forget(second);
        }
        message
    })
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    (formatted.or(panic.downcast_ref::<&str>().copied())).unwrap_or("no message")
}

/// Counts a call as an error with a note that ends in `what`. The texts last as long as the
/// process, so only the first few distinct ones are kept.
#[cold]
pub(super) fn fault(clock: Backend, what: &str) -> Fault {
    static MESSAGES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let text = format!(
        "the clock `{}` {}",
        clock.as_str(),
        what.trim_end_matches(['.', '\n'])
    );
    let text = super::clipped(&text, MESSAGE_BYTES);
    let mut messages = MESSAGES.lock();
    if messages.len() < MAX_MESSAGES && !messages.contains(&*text) {
        messages.insert(Box::leak(Box::from(&*text)));
    }
    let kept = messages.get(&*text).copied();
    Fault::Untimed(Cause::Source(
        kept.unwrap_or("a clock failed in more ways than are listed"),
    ))
}
