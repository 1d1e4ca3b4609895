//! The future that stands in for a timed function's own.

use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll};

use super::probe::Loan;
use crate::scope::Task;

/// Polls a body as the work of one call, which ends when the body finishes or is dropped.
///
/// The body is boxed because rustc lays out nested futures recursively: held inline, it would
/// reach the default recursion limit at about 16 nested calls.
pub struct Timed<'a, F: ?Sized> {
    body: Option<Pin<Box<F>>>,
    task: Task,
    /// Keeps a bare `&CudaStream` borrowed for as long as `task` can use it.
    _loan: Loan<'a>,
}

// A build without optimisation copies a value on the stack at each move. These two take a closure,
// so that a body, which may be very large, is on the stack once. They are not inlined, so that the
// frame which holds it is gone before the body is polled.
impl<'a, F: Future> Timed<'a, F> {
    /// For an `async fn`. `make` starts the task and returns the body.
    ///
    /// The options are evaluated inside `make`, because an argument that the function itself had
    /// borrowed would keep its room in the function's future after moving to the body.
    #[inline(never)]
    pub fn start(make: impl FnOnce(&mut Task, &Loan<'a>) -> F) -> Self {
        let (loan, mut task) = (Loan::new(), Task::default());
        let body = Box::pin(make(&mut task, &loan));
        Self::new(task, loan, body)
    }

    /// For a function that returns `impl Future`. `make` is its body.
    #[inline(never)]
    pub fn opaque(mut task: Task, loan: Loan<'a>, make: impl FnOnce() -> F) -> Self {
        let body = task.poll(|| Box::pin(make()));
        Self::new(task, loan, body)
    }
}

impl<'a, F: Future + ?Sized> Timed<'a, F> {
    /// For a function that returns a boxed future, whose type the `Output` gives to `make`.
    pub fn boxed(
        mut task: Task,
        loan: Loan<'a>,
        _: Output<Pin<Box<F>>>,
        make: impl FnOnce() -> Pin<Box<F>>,
    ) -> Pin<Box<Self>> {
        let body = task.poll(make);
        Box::pin(Self::new(task, loan, body))
    }

    fn new(task: Task, loan: Loan<'a>, body: Pin<Box<F>>) -> Self {
        Self {
            body: Some(body),
            task,
            _loan: loan,
        }
    }
}

impl<F: Future + ?Sized> Future for Timed<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.get_mut();
        let Some(body) = &mut this.body else {
            panic!("a timed future was polled after it had finished");
        };
        let polled = this.task.poll(|| body.as_mut().poll(context));
        if polled.is_ready() {
            this.finish();
        }
        polled
    }
}

impl<F: ?Sized> Timed<'_, F> {
    /// Ends the call. The body's destructors are its last work, so their calls are its callees.
    fn finish(&mut self) {
        if let Some(body) = self.body.take() {
            std::mem::take(&mut self.task).poll(|| drop(body));
        }
    }
}

impl<F: ?Sized> Drop for Timed<'_, F> {
    fn drop(&mut self) {
        self.task.cancel();
        self.finish();
    }
}

// An annotation must not change which auto traits a function's future has.
impl<F: ?Sized> Unpin for Timed<'_, F> {}
impl<F: UnwindSafe + ?Sized> UnwindSafe for Timed<'_, F> {}
impl<F: RefUnwindSafe + ?Sized> RefUnwindSafe for Timed<'_, F> {}

// rustc would infer the next two by way of `Option`, `Pin`, `Box` and its pointer. Each of those
// steps counts against the recursion limit, once for every function in a chain of timed calls.
// SAFETY: the body is owned, and the other fields are `Send`, as is checked below.
unsafe impl<F: Send + ?Sized> Send for Timed<'_, F> {}
// SAFETY: the body is owned, and the other fields are `Sync`, as is checked below.
unsafe impl<F: Sync + ?Sized> Sync for Timed<'_, F> {}

const _: () = {
    const fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<(Task, Loan<'_>)>();
};

/// Carries a function's return type, which cannot always be written down, into an async block or
/// a closure.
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
