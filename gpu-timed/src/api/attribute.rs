//! The two macros, and their documentation.

/// Times every call of a function, or of each method in an `impl` block, on its stream.
///
/// ```
/// use std::time::Duration;
///
/// use gpu_timed::{gpu_timed, mock};
///
/// #[gpu_timed(bytes = 4 * len)]
/// fn scale(stream: &mock::Stream, len: usize) {
///     stream.launch(Duration::from_micros(250));
/// }
///
/// scale(&mock::Clock::new().stream(0), 1 << 20);
///
/// let report = gpu_timed::report();
/// assert_eq!(report.rows[0].path, ["scale"]);
/// assert_eq!(report.rows[0].time.as_ref().unwrap().total_ns, 250_000);
/// ```
///
/// # Options
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "..."` | The row's name, in place of `function` or `Type::method` |
/// | `stream = expr` | The stream to time on. `None` means the host clock |
/// | `streams = expr` | Several streams, with a row per device. Callees inherit the first |
/// | `encoder = name` | The argument that is a wgpu encoder or pass, if its type has another name |
/// | `label = expr` | Any [`Display`](std::fmt::Display) value. It splits this row and its callees |
/// | `bytes`, `flops`, `items = expr` | Work per call, as any primitive number. Reported as a rate |
/// | `transfer` | The function moves data between devices, and is totalled apart from compute |
/// | `color = 0xRRGGBB` | The NVTX colour; also a constant [`Color`](crate::Color) |
/// | `sample = N` | Time one call in N, at random. All are counted |
/// | `host` | Host clock and NVTX only |
/// | `root` | The call has no caller and inherits no stream: for a job that a pool may run inside another |
/// | `skip` | Leave this method out of an annotated `impl` |
/// | `crate = path` | Where a renamed or re-exported `gpu-timed` is |
///
/// An `expr` only borrows the arguments, so the body may still move them. It runs before the timing
/// starts, with no lock held. It does not run while timing is off, except that a
/// [paused](crate::set_enabled) call still evaluates its stream. It cannot use `?`, `return` or
/// `.await`, and timed calls inside it are ignored. If it panics, the function still runs, and the
/// report has an `option_panicked` note.
///
/// `name` takes a string literal or a constant. `streams` takes an array, a collection or an
/// iterator, and leaves out each `None`. The callees of a `host` call still inherit the enclosing stream.
///
/// # Which stream
///
/// The first that applies:
///
/// 1. The `stream` or `streams` option.
/// 2. The first argument, `self` included, that gives a stream through
///    [`AsStream`](crate::AsStream) or is a `&CudaStream`. Names that start with `_` are passed over.
/// 3. The stream of the enclosing timed call or [`use_stream`](crate::use_stream) guard.
/// 4. A guess: the stream that allocated the first cudarc buffer among the arguments.
/// 5. A guess: the default stream, if a primary CUDA context is current.
/// 6. The host clock.
///
/// Rule 2 goes by the declared type, so it finds a stream in `impl AsStream` or `T: AsStream`, but not
/// in a bare `T`. It sees through a reference, `Arc`, `Rc`, `Box`, `Pin` or `Option`. A bare
/// `&CudaStream` stays borrowed until the call ends. [`scope!`](crate::scope!) does not accept one,
/// because its guard could outlive the stream.
///
/// A guess is kept only if, in a quarter of a row's calls, the stream is busy for longer than the call
/// took on the host. Otherwise the calls count as `unknown_stream`, and stop recording events after 16
/// calls. All guesses stop once the program has captured a graph, and callees never inherit one. An
/// event on the default stream makes all blocking streams wait for each other, so rule 5 is turned
/// off, with a note, as soon as a second thread reaches it.
///
/// A callee that inherits a stream, shows no work on it and returns with another device current is
/// `unknown_stream` too. One that puts the caller's device back cannot be told from an empty call, so
/// name its stream.
///
/// # On an `impl` block
///
/// Every method but a `const fn` gets the block's options. A method's own attribute replaces them,
/// except for `crate`, and a function without `self` leaves out those that use `self`. A method that
/// a macro call writes is not timed, so put the attribute inside that macro.
///
/// ```
/// use gpu_timed::{Stream, gpu_timed};
///
/// struct Model {
///     stream: Stream,
/// }
///
/// #[gpu_timed(stream = self.stream)]
/// impl Model {
///     fn forward(&self) {}
///
///     #[gpu_timed(skip)]
///     fn vocabulary(&self) -> usize {
///         32_000
///     }
/// }
///
/// let model = Model { stream: Stream::host() };
/// model.forward();
/// model.vocabulary();
///
/// let report = gpu_timed::report();
/// assert_eq!(report.rows.len(), 1);
/// assert_eq!(report.rows[0].path, ["Model::forward"]);
/// ```
///
/// # Async functions
///
/// An `async fn` is timed from its first poll until it completes. Work that other tasks put on the
/// same stream meanwhile is included, and the row is marked to say so. Its host time is the sum of
/// its polls. A future that is dropped unfinished counts as `cancelled`, and one that ends on another
/// thread while it uses CUDA's per-thread stream counts as `invalid`.
///
/// A plain `fn` that returns a future is timed from the moment it is called until that future
/// finishes, if it returns one of these:
///
/// - `impl Future`, also with lifetimes and with bounds such as `Send`, `Sync` and `Unpin`;
/// - `Pin<Box<dyn Future>>`, `BoxFuture<'_, T>` or `LocalBoxFuture<'_, T>`;
/// - any alias of a boxed future, if the body ends in `Box::pin(async { ... })` or `async { ... }.boxed()`.
///
/// Otherwise only the making of the future is timed, and the report has a note. That holds for other
/// types, such as `impl Future + Clone` or `Result<impl Future>`, for a `#[track_caller]` function,
/// and for an option such as `stream = &*pointer`. It also holds for a function that takes a bare
/// `&CudaStream`, unless its whole body is an async block that uses the stream. To time the work, move
/// it into an `async fn` and annotate that.
///
/// The macro sees names and not types. If the return type has no name that ends in `Future` and the
/// body does not end in an async block, the function is timed as an ordinary one, with no note.
///
/// # Recursion
///
/// | A call of a function that is already running | Counts as |
/// |---|---|
/// | With the same label and stream, which ends before the running call | Recursion. The row's `calls` and total have only the outermost call, and the others are its `recursive_calls`. Their self time and work are added to the row |
/// | With the same label and stream, which outlasts the running call, as a follow-up job does | A call of its own, beside the running one |
/// | On another stream | A call of its own, beside the running one |
/// | On the same stream with another label | A callee |
///
/// # With other attribute macros
///
/// | Macro | Where `#[gpu_timed]` goes |
/// |---|---|
/// | `async_trait` | Above or below it, or on a method. The call is timed from its first poll |
/// | `async_recursion` | Above it, to time from the first poll. Below it or on the `impl` block, the call is timed as a function that returns a future |
/// | `easy_ext::ext` | Above or below it, or on a method |
/// | `mockall::automock` | Above it, on the `impl` block. For a single method, see below |
///
/// `mockall` copies a method's attributes to places where they cannot stand, but it leaves out any
/// that is named `instrument`. So write `use gpu_timed::gpu_timed as instrument;` and put
/// `#[instrument]` on the method. The real method is then timed, and the mock is not.
///
/// # What an annotation changes
///
/// A function's results, its drop order, `#[track_caller]` and the signature that callers see all stay
/// the same, and no rustc or clippy warning is added. These are the exceptions, for any function:
///
/// - The arguments count as used, so `unused_variables` and a few clippy lints no longer fire. An
///   `#[expect(...)]` on the function or its parameters therefore acts as `#[allow(...)]`.
/// - An option borrows what it names, so a field of a packed struct needs braces: `items = { header.len }`.
/// - A parameter that is bounded by `DevicePtr` of two element types does not compile.
///
/// And for a function whose future is timed:
///
/// - Each call puts the future's state on the heap, also while timing is off. It takes the room that it
///   took before, plus a constant.
/// - Without optimisation, an argument or a result is copied on the stack a few more times. Box one that
///   is hundreds of kilobytes large. Local variables of any size need no more stack than before.
/// - At the default `recursion_limit`, a chain of 50 timed async functions compiles, and a chain of 20
///   can be proved `Send`, as `tokio::spawn` requires. Without the attribute that second figure is about
///   30. Past the limit, rustc tells you to raise it.
/// - The unnamed part of a destructured argument, as in `(a, _): (A, B)`, is dropped after the other
///   arguments.
/// - A plain function that returns a future cannot keep a bare `&CudaStream` that `stream =` takes from
///   a field or a method. Such calls count as `unsupported`; give the `Arc<CudaStream>`.
/// - An `async fn` that returns `impl Fn(..)` needs types on the parameters of the closure that it returns.
/// - Under `#[async_trait]`, options and rule 2 cannot see the names inside a destructured argument, and
///   rule 2 passes over a reference that the body does not use.
pub use gpu_timed_macros::gpu_timed;

/// Times the rest of a block: the call ends when the returned [`Guard`](crate::Guard) drops.
///
/// It takes a name, then the options of [`#[gpu_timed]`](macro@crate::gpu_timed). A scope has no
/// arguments to find a stream in, so it uses `stream = ...` or else the current stream.
///
/// ```
/// use std::time::Duration;
///
/// let stream = gpu_timed::mock::Clock::new().stream(0);
/// for layer in 0..2 {
///     let _timed = gpu_timed::scope!("layer", stream = stream, label = layer);
///     stream.launch(Duration::from_micros(40));
/// }
///
/// let report = gpu_timed::report();
/// assert!(report.rows.iter().any(|row| row.path == ["layer [1]"]));
/// ```
///
/// With `encoder = expr` and a `wgpu` feature, the scope times that encoder or pass, and the result
/// is a `wgpu::Scope` to record through.
///
/// Bind the guard to a name. `let _ = scope!(...)` drops it at once and times nothing.
#[macro_export]
macro_rules! scope {
    ($($name_and_options:tt)*) => {
        $crate::__private::scope!($crate, $($name_and_options)*)
    };
}
