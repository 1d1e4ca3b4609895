//! The future that a timed async function awaits in place of its body.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use recycle_box::RecycleBox;

use crate::scope::Task;

/// As many as a thread can have nested.
const IDLE_BOXES: usize = 64;

thread_local! {
    static IDLE: RefCell<Vec<RecycleBox<()>>> = const { RefCell::new(Vec::new()) };
}

/// The body is boxed because rustc lays out nested futures recursively: held inline, it would
/// reach the default recursion limit at about 16 nested calls. The boxes are reused, so that a
/// warm call does not allocate.
pub struct Timed<F> {
    body: Option<Pin<RecycleBox<F>>>,
    task: Task,
}

impl<F: Future> Timed<F> {
    /// The caller holds the marker while it awaits. Proving `Send` recurses too, and rustc reaches
    /// the body's type through the marker in fewer steps than through the box, which allows half
    /// as many nested calls again.
    pub fn start(task: Task, body: F) -> (PhantomData<F>, Self) {
        let idle = IDLE.try_with(|idle| idle.borrow_mut().pop());
        let body = match idle {
            Ok(Some(idle)) => RecycleBox::recycle(idle, body),
            _ => RecycleBox::new(body),
        };
        let body = Some(RecycleBox::into_pin(body));
        (PhantomData, Self { body, task })
    }
}

impl<F: Future> Future for Timed<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Self { body, task } = self.get_mut();
        let Some(running) = body else {
            return Poll::Pending;
        };
        let output = ready!(task.poll(|| running.as_mut().poll(context)));
        release(body.take());
        Poll::Ready(output)
    }
}

impl<F> Drop for Timed<F> {
    fn drop(&mut self) {
        // The destructors of a cancelled body are its last work, so their calls are its callees.
        if self.body.is_some() {
            self.task.poll(|| release(self.body.take()));
        }
    }
}

// An annotation must not change which auto traits a function's future has.
impl<F> Unpin for Timed<F> {}
impl<F: UnwindSafe> UnwindSafe for Timed<F> {}
impl<F: RefUnwindSafe> RefUnwindSafe for Timed<F> {}

fn release<F>(body: Option<Pin<RecycleBox<F>>>) {
    let Some(empty) = body.map(RecycleBox::vacate_pinned) else {
        return;
    };
    // While the thread is ending, the box is simply freed.
    let _ = IDLE.try_with(|idle| {
        let mut idle = idle.borrow_mut();
        if idle.len() < IDLE_BOXES {
            idle.push(empty);
        }
    });
}

/// Carries a function's return type, which cannot always be written down, into its async block.
pub struct Output<T>(PhantomData<fn() -> T>);

impl<T> Output<T> {
    #[inline(always)]
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(PhantomData)
    }

    pub fn value(&self) -> T {
        unreachable!("only called under `if false`")
    }
}
