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
/// An `expr` borrows the arguments. It runs before the start event and only while timing is on,
/// and it cannot use `?`, `return` or `.await`. If it panics, the function still runs.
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
/// # On an `impl` block
///
/// Every method but a `const fn` gets the block's options. A method's own attribute replaces them,
/// and a function without `self` leaves out those that use `self`.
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
/// An `async fn`, also under `#[async_trait]`, is timed from its first poll until it completes or
/// is dropped. Work that other tasks put on the same stream meanwhile is included, and the row is
/// marked to say so.
///
/// A plain `fn` that returns `impl Future` or a boxed future is timed in the same way, from the
/// moment it is called. Of any other future only the making is timed, and the report has a note.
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
