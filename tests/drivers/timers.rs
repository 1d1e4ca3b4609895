//! One suite for `Timer`, on all five backends.

#[path = "../opencl/rig.rs"]
#[allow(dead_code, reason = "the OpenCL tests use the rest")]
mod rig;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;
use gpu_timed::{AsStream, ErrorKind, Stream, Timer, mock};
use opencl3::command_queue::CommandQueue;
use stand_in::Install;

use crate::expect::eventually;
use crate::gpu::{Gpu, ms};
use crate::hip::runtime::{Hip, HipStream};
use crate::scenario::{Scenario, anywhere, stand_in, system};

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    macro_rules! on_every_backend {
        ($($rule:ident),*) => {$(
            let name = concat!("timers::", stringify!($rule));
            scenarios.extend([
                anywhere(|| $rule(Cuda::new())).named(name).case("cuda"),
                stand_in(|| $rule(Hip::load().stream(0))).named(name).case("hip").driver(Install::hip(6)),
                system(|| $rule(OpenCl::new())).named(name).case("opencl").needs("PoCL"),
                system(|| $rule(Host)).named(name).case("host"),
                system(|| $rule(Mock::new())).named(name).case("mock"),
            ]);
        )*};
    }
    on_every_backend!(
        it_times_the_work_between_start_and_stop,
        only_elapsed_waits,
        it_can_be_started_again_before_it_was_read,
        timers_may_overlap,
        it_can_be_read_on_another_thread_while_timing_is_off,
        calls_out_of_order_say_so
    );
    scenarios
}

/// What a suite needs of a backend.
trait Device {
    /// Whether work runs after its launch has returned.
    const ASYNCHRONOUS: bool = true;

    fn stream(&self) -> Stream;

    /// Keeps later work from starting until the result is dropped.
    fn hold(&self) -> impl Sized;

    /// Launches about `millis` of work. Once that has ended, the result gives its true length.
    fn work(&self, millis: u32) -> impl Fn() -> Duration;

    /// How much more than the true length a timer may read.
    fn slack(&self, truth: Duration) -> Duration {
        truth / 100
    }
}

struct Cuda(Gpu, Arc<CudaStream>);

impl Cuda {
    fn new() -> Self {
        let gpu = Gpu::new(0);
        let stream = gpu.stream();
        Self(gpu, stream)
    }
}

impl Device for Cuda {
    fn stream(&self) -> Stream {
        self.1.as_stream().unwrap()
    }

    fn hold(&self) -> impl Sized {
        self.0.hold(&self.1)
    }

    fn work(&self, millis: u32) -> impl Fn() -> Duration {
        let kernel = self.0.stamped_work(&self.1, ms(millis.into()));
        move || Duration::from_nanos(kernel.ns())
    }
}

impl Device for HipStream {
    fn stream(&self) -> Stream {
        self.as_stream().unwrap()
    }

    fn hold(&self) -> impl Sized {
        self.hold()
    }

    fn work(&self, millis: u32) -> impl Fn() -> Duration {
        let kernel = self.work(ms(millis.into()));
        move || Duration::from_nanos(kernel.ns())
    }
}

/// PoCL's device and the host are threads, which a loaded machine may keep waiting between a mark
/// and the work. Work that a timer must leave out is longer than this.
const SCHEDULING: Duration = ms(60);
const LEFT_OUT_MILLIS: u32 = 250;

struct OpenCl(CommandQueue, rig::Rig);

impl OpenCl {
    fn new() -> Self {
        let pocl = rig::Rig::new(rig::Runtime::PoclAmongOthers);
        let [queue, _] = pocl.queues();
        Self(queue, pocl)
    }
}

impl Device for OpenCl {
    fn stream(&self) -> Stream {
        self.0.as_stream().unwrap()
    }

    fn hold(&self) -> impl Sized {
        self.1.gate(&self.0)
    }

    fn work(&self, millis: u32) -> impl Fn() -> Duration {
        let kernel = self.1.work(&self.0, millis);
        move || rig::own_time(&kernel)
    }

    fn slack(&self, _: Duration) -> Duration {
        SCHEDULING
    }
}

struct Host;

impl Device for Host {
    const ASYNCHRONOUS: bool = false;

    fn stream(&self) -> Stream {
        Stream::host()
    }

    fn hold(&self) -> impl Sized {}

    fn work(&self, millis: u32) -> impl Fn() -> Duration {
        let started = Instant::now();
        thread::sleep(ms(millis.into()));
        let length = started.elapsed();
        move || length
    }

    fn slack(&self, _: Duration) -> Duration {
        SCHEDULING
    }
}

struct Mock(mock::Stream);

impl Mock {
    fn new() -> Self {
        Self(mock::Clock::new().stream(0))
    }
}

impl Device for Mock {
    fn stream(&self) -> Stream {
        self.0.as_stream().unwrap()
    }

    /// Its clock stands still until someone waits.
    fn hold(&self) -> impl Sized {}

    fn work(&self, millis: u32) -> impl Fn() -> Duration {
        self.0.launch(ms(millis.into()));
        move || ms(millis.into())
    }

    fn slack(&self, _: Duration) -> Duration {
        Duration::ZERO
    }
}

#[track_caller]
fn reads(device: &impl Device, measured: Duration, truth: Duration) {
    let allowed = truth - truth / 100..=truth + device.slack(truth);
    assert!(
        allowed.contains(&measured),
        "{measured:?} against a true {truth:?}"
    );
}

/// Times `millis` of work, and gives its true length.
fn lap<'a>(device: &'a impl Device, timer: &mut Timer, millis: u32) -> impl Fn() -> Duration + 'a {
    timer.start().unwrap();
    let truth: Box<dyn Fn() -> Duration + 'a> = Box::new(device.work(millis));
    timer.stop().unwrap();
    truth
}

fn it_times_the_work_between_start_and_stop(device: impl Device) {
    let (mut timer, hold) = (Timer::new(device.stream()), device.hold());
    let before = device.work(LEFT_OUT_MILLIS);
    let truth = lap(&device, &mut timer, 20);
    let after = device.work(LEFT_OUT_MILLIS);
    drop(hold);
    let elapsed = timer.elapsed().unwrap();
    reads(&device, elapsed, truth());
    assert_eq!(timer.elapsed().unwrap(), elapsed);
    // PoCL must not be running a kernel when the process exits.
    let _ = (before(), after());
}

fn only_elapsed_waits<D: Device>(device: D) {
    let (mut timer, hold) = (Timer::new(device.stream()), device.hold());
    let _ = lap(&device, &mut timer, 10);
    assert_eq!(timer.try_elapsed().unwrap().is_none(), D::ASYNCHRONOUS);
    drop(hold);
    let elapsed = timer.elapsed().unwrap();
    assert_eq!(timer.try_elapsed().unwrap(), Some(elapsed));
}

fn it_can_be_started_again_before_it_was_read(device: impl Device) {
    let (mut timer, hold) = (Timer::new(device.stream()), device.hold());
    let _ = lap(&device, &mut timer, LEFT_OUT_MILLIS);
    let truth = lap(&device, &mut timer, 20);
    drop(hold);
    reads(&device, timer.elapsed().unwrap(), truth());
}

fn timers_may_overlap(device: impl Device) {
    let [mut first, mut second] = [(); 2].map(|()| Timer::new(device.stream()));
    let hold = device.hold();
    first.start().unwrap();
    let early = device.work(LEFT_OUT_MILLIS);
    second.start().unwrap();
    let shared = device.work(20);
    first.stop().unwrap();
    let late = device.work(10);
    second.stop().unwrap();
    drop(hold);
    reads(&device, second.elapsed().unwrap(), shared() + late());
    reads(&device, first.elapsed().unwrap(), early() + shared());
}

fn it_can_be_read_on_another_thread_while_timing_is_off(device: impl Device) {
    gpu_timed::set_enabled(false);
    let (mut timer, hold) = (Timer::new(device.stream()), device.hold());
    let truth = lap(&device, &mut timer, 20);
    drop(hold);
    let elapsed = thread::spawn(move || timer.elapsed()).join().unwrap();
    reads(&device, elapsed.unwrap(), truth());
    assert_eq!(gpu_timed::snapshot().rows, []);
}

fn calls_out_of_order_say_so(device: impl Device) {
    let says = |error: gpu_timed::Error, cause| {
        assert!(
            error.kind() == ErrorKind::Usage && error.to_string().contains(cause),
            "{error:?}"
        );
    };
    let mut timer = Timer::new(device.stream());
    says(timer.elapsed().unwrap_err(), "not started");
    says(timer.try_elapsed().unwrap_err(), "not started");
    says(timer.stop().unwrap_err(), "not started");
    // The second round must not give the first one's time.
    for _ in 0..2 {
        timer.start().unwrap();
        says(timer.elapsed().unwrap_err(), "not stopped");
        says(timer.try_elapsed().unwrap_err(), "not stopped");
        timer.stop().unwrap();
        eventually(|| timer.try_elapsed().unwrap().is_some());
    }
}
