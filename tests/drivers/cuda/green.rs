//! Streams of green contexts, which give a part of a device's multiprocessors to their work.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUcontext, CUresult, CUstream};
use gpu_timed::report::Backend;
use gpu_timed::{Stream, Timer, scope};
use stand_in::Install;

use crate::expect::*;
use crate::gpu::{Gpu, current_context, ms};
use crate::scenario::{Scenario, anywhere};

pub fn scenarios() -> Vec<Scenario> {
    let all = || {
        [
            anywhere(calls_and_timers_on_its_stream_are_within_one_percent),
            anywhere(it_stays_current_and_its_default_stream_is_timed),
            anywhere(it_may_be_destroyed_before_the_report),
        ]
    };
    // Before CUDA 13, `cuStreamGetCtx` refuses such a stream.
    let older = all().map(|scenario| {
        scenario
            .only_on_the_stand_in()
            .case("cuda_12_9")
            .driver(Install::cuda_version(12_090))
    });
    all().into_iter().chain(older).collect()
}

/// Calls an entry point that cudarc's bindings lack for some versions of CUDA. It must succeed.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: the types are those of `cuda.h`, and each handle and place is live.
        let status = unsafe {
            let name = stringify!($name).as_bytes();
            sys::culib().get::<unsafe extern "C" fn($($type),*) -> CUresult>(name).unwrap()($($argument),*)
        };
        assert_eq!(status, CUresult::CUDA_SUCCESS, stringify!($name));
    }};
}

type Handle = *mut c_void;

/// Room for a `CUdevResource` of any version.
type Resource = [u64; 64];

const MULTIPROCESSORS: u32 = 1;
const WITH_DEFAULT_STREAM: u32 = 1;
const NON_BLOCKING: u32 = 1;

struct Green(Handle);

impl Green {
    /// At least eight multiprocessors of device 0.
    fn new() -> Self {
        let (mut whole, mut part, mut parts) = ([0; 64], [0; 64], 1);
        let (mut description, mut green) = (null_mut(), null_mut());
        call!(cuDeviceGetDevResource(0 => i32, &mut whole => *mut Resource, MULTIPROCESSORS => u32));
        call!(cuDevSmResourceSplitByCount(
            &mut part => *mut Resource, &mut parts => *mut u32, &whole => *const Resource,
            null_mut() => *mut Resource, 0 => u32, 8 => u32
        ));
        call!(cuDevResourceGenerateDesc(&mut description => *mut Handle, &mut part => *mut Resource, 1 => u32));
        call!(cuGreenCtxCreate(&mut green => *mut Handle, description => Handle, 0 => i32, WITH_DEFAULT_STREAM => u32));
        Self(green)
    }

    fn stream(&self) -> CUstream {
        let mut stream = null_mut();
        call!(cuGreenCtxStreamCreate(&mut stream => *mut CUstream, self.0 => Handle, NON_BLOCKING => u32, 0 => i32));
        stream
    }

    fn make_current(&self) -> CUcontext {
        let mut context = null_mut();
        call!(cuCtxFromGreenCtx(&mut context => *mut CUcontext, self.0 => Handle));
        call!(cuCtxSetCurrent(context => CUcontext));
        context
    }
}

fn wrap(stream: CUstream) -> Stream {
    // SAFETY: a scenario destroys a stream only after its last timed call has returned.
    unsafe { Stream::from_cuda(stream.cast()) }
}

/// Makes three timed calls and waits for them. Gives their kernels' own total.
fn three_calls(gpu: &Gpu, stream: CUstream, label: &str) -> u64 {
    // SAFETY: the stream is live, and a green context runs its primary context's kernels.
    let kernels = unsafe {
        gpu.held_raw(stream, |work| {
            [10, 30, 20].map(|length| {
                let _call = scope!("call", stream = wrap(stream), label = label);
                work(ms(length))
            })
        })
    };
    call!(cuStreamSynchronize(stream => CUstream));
    kernels.iter().map(|kernel| kernel.ns()).sum()
}

fn calls_and_timers_on_its_stream_are_within_one_percent() {
    let gpu = Gpu::new(0);
    let stream = Green::new().stream();
    let truth = three_calls(&gpu, stream, "green");
    let mut timer = Timer::new(wrap(stream));
    // SAFETY: as in `three_calls`.
    let kernel = unsafe {
        gpu.held_raw(stream, |work| {
            timer.start().unwrap();
            let kernel = work(ms(20));
            timer.stop().unwrap();
            kernel
        })
    };
    within_one_percent(timer.elapsed().unwrap().as_nanos() as u64, kernel.ns());

    let report = report();
    counts(&report, "call [green]", 3, &[]);
    within_one_percent(time(&report, "call [green]").total_ns, truth);
    let row = row(&report, "call [green]");
    assert_eq!((row.backend, row.device), (Backend::Cuda, Some(0)));
}

fn it_stays_current_and_its_default_stream_is_timed() {
    let (gpu, green) = (Gpu::new(0), Green::new());
    let context = green.make_current();
    let truths = [("own", green.stream()), ("default", null_mut())]
        .map(|(label, stream)| (label, three_calls(&gpu, stream, label)));
    assert_eq!(current_context(), Some(context));

    let report = report();
    assert_eq!(current_context(), Some(context));
    for (label, truth) in truths {
        within_one_percent(time(&report, &format!("call [{label}]")).total_ns, truth);
    }
}

/// Nothing can keep a green context alive, so the events must not depend on it.
fn it_may_be_destroyed_before_the_report() {
    let (gpu, green) = (Gpu::new(0), Green::new());
    let stream = green.stream();
    let truth = three_calls(&gpu, stream, "green");
    call!(cuStreamDestroy_v2(stream => CUstream));
    call!(cuGreenCtxDestroy(green.0 => Handle));
    drop(gpu);
    within_one_percent(time(&report(), "call [green]").total_ns, truth);
}
