//! A driver that is absent, a stub, without a device or without an entry point.

use std::ptr::null_mut;

use cudarc::driver::{result, sys};
use gpu_timed::cuda::GraphTimers;
use gpu_timed::report::{Backend, StreamSource};
use gpu_timed::{ErrorKind, Event, Stream, Timer, scope};
use stand_in::{Control, Count, Install};

use super::empty;
use crate::expect::*;
use crate::scenario::{Scenario, stand_in};

/// Those without which calls are still timed.
const OPTIONAL: [&str; 2] = ["cuCtxGetId", "cuUserObjectCreate"];

const ENTRY_POINTS: [&str; 27] = [
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxGetId",
    "cuCtxPopCurrent_v2",
    "cuCtxPushCurrent_v2",
    "cuDeviceGetName",
    "cuDevicePrimaryCtxGetState",
    "cuDevicePrimaryCtxRelease_v2",
    "cuDevicePrimaryCtxRetain",
    "cuDriverGetVersion",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventElapsedTime",
    "cuEventQuery",
    "cuEventRecord",
    "cuEventRecordWithFlags",
    "cuEventSynchronize",
    "cuGetErrorName",
    "cuGraphRetainUserObject",
    "cuStreamCreate",
    "cuStreamGetCaptureInfo_v2",
    "cuStreamGetCtx",
    "cuStreamIsCapturing",
    "cuStreamQuery",
    "cuStreamWaitEvent",
    "cuThreadExchangeStreamCaptureMode",
    "cuUserObjectCreate",
];

pub fn scenarios() -> Vec<Scenario> {
    let unusable = |case, driver| {
        stand_in(calls_are_counted_and_the_cause_is_named)
            .case(case)
            .driver(driver)
    };
    let mut scenarios = vec![
        unusable("no_driver", Install::cuda().unloadable()),
        unusable("stub", Install::cuda().stub()),
        unusable("no_device", Install::cuda().devices(0)),
        stand_in(the_driver_is_never_initialised),
        stand_in(no_context_is_ever_made),
    ];
    scenarios.extend(ENTRY_POINTS.map(|symbol| {
        stand_in(move || a_missing_entry_point_is_named(symbol))
            .named("cuda::bad_drivers::a_missing_entry_point_is_named")
            .case(symbol)
            .driver(Install::cuda().without(symbol))
    }));
    scenarios
}

fn default_stream() -> Stream {
    // SAFETY: the null stream is always a valid handle.
    unsafe { Stream::from_cuda(null_mut()) }
}

/// A call that names a CUDA stream has no time, and one that names none is on the host's clock.
fn nothing_runs_on_cuda() {
    let stream = default_stream();
    for _ in 0..3 {
        empty(&stream);
        drop(scope!("bare"));
    }
    assert_eq!(
        Event::record(&stream).unwrap_err().kind(),
        ErrorKind::Driver
    );
    assert!(Timer::new(&stream).start().is_err());
    let timers = GraphTimers::new();
    assert_eq!(timers.replay(&stream, || timers.capture(|| 7)), 7);

    let report = report();
    let (named, bare) = (row(&report, "empty"), row(&report, "bare"));
    assert_eq!(
        (named.calls, named.timed, named.backend),
        (3, 0, Backend::Cuda)
    );
    assert_eq!((bare.timed, bare.stream_source), (3, StreamSource::None));
    assert!(
        has_note(&report, "driver_error") || has_note(&report, "unsupported"),
        "{:?}",
        report.notes
    );
}

fn calls_are_counted_and_the_cause_is_named() {
    // SAFETY: this only tries to load the driver.
    if unsafe { sys::is_culib_present() } {
        result::init().unwrap_err();
    }
    nothing_runs_on_cuda();
}

fn the_driver_is_never_initialised() {
    let driver = Control::cuda();
    nothing_runs_on_cuda();
    assert_eq!(driver.calls("cuInit"), 0);
}

fn no_context_is_ever_made() {
    result::init().unwrap();
    nothing_runs_on_cuda();
    assert_eq!(Control::cuda().count(Count::ContextsMade(0)), 0);
}

fn a_missing_entry_point_is_named(symbol: &str) {
    // Anything more of cudarc would itself panic on the missing symbol.
    crate::gpu::create_context(0);
    let stream = default_stream();
    (0..3).for_each(|_| empty(&stream));
    let waited =
        Event::record(&stream).and_then(|event| event.make_wait(&stream).and(event.wait()));

    let report = report();
    let row = row(&report, "empty");
    assert_eq!(row.calls, 3);
    if row.timed < 3 {
        assert!(!OPTIONAL.contains(&symbol), "{:?}", report.notes);
        assert!(
            report.notes.iter().any(|note| note.text.contains(symbol)),
            "{:?}",
            report.notes
        );
    }
    if let Err(error) = waited {
        assert!(error.to_string().contains(symbol), "{error}");
    }
}
