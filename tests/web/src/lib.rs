//! Uses the whole interface. On the web the program's own work must run, and nothing else may.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use gpu_timed::report::Format;
use gpu_timed::{Config, Event, Op, Parent, Report, Stream, Timer, gpu_timed, mock, nvtx, scope};

#[gpu_timed(items = number, label = number)]
fn double(stream: &mock::Stream, number: u32) -> u32 {
    stream.launch(Duration::from_millis(1));
    2 * number
}

#[gpu_timed]
async fn add_one(number: u32) -> u32 {
    number + 1
}

/// Gives twice `number`, plus one.
#[unsafe(no_mangle)]
pub extern "C" fn run(number: u32) -> u32 {
    Config::new().kernels(true).out("run.json").apply();
    gpu_timed::set_enabled(true);
    let (stream, host) = (mock::Clock::new().stream(0), Stream::host());
    let (_stream, _parent) = (gpu_timed::use_stream(&stream), Parent::current().enter());
    let (call, _range) = (scope!("block"), nvtx::Range::new("range").push());
    nvtx::mark("mark");
    gpu_timed::record("measured", "device", Duration::from_millis(1));

    let mut timer = Timer::new(&host);
    timer.start().unwrap();
    let graph = gpu_timed::cuda::GraphTimers::new();
    let work = || graph.replay(&host, || graph.capture(|| double(&stream, number)));
    let doubled = Op::new("op", [&host]).run(work).unwrap();
    timer.stop().unwrap();
    Event::record(&host).unwrap().wait().unwrap();
    let Poll::Ready(result) = pin!(add_one(doubled)).poll(&mut Context::from_waker(Waker::noop()))
    else {
        unreachable!()
    };

    assert!(timer.elapsed().is_err() && call.finish().try_elapsed().is_err());
    gpu_timed::flush();
    gpu_timed::reset();
    let mut file = Vec::new();
    gpu_timed::report().write(Format::Json, &mut file).unwrap();
    assert!(Report::read(&file[..]).unwrap().rows.is_empty());
    gpu_timed::snapshot().write(Format::Text, file).unwrap();
    result
}

/// wgpu's types are not `Send` on the web, so this has to compile there with none of our threads.
#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
pub mod renderer {
    #[cfg(not(feature = "wgpu-31"))]
    use wgpu_30 as wgpu;
    #[cfg(feature = "wgpu-31")]
    use wgpu_31 as wgpu;

    pub fn attach(
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> wgpu::Features {
        gpu_timed::wgpu::attach(device, queue);
        gpu_timed::wgpu::features(adapter)
    }

    #[gpu_timed::gpu_timed]
    pub fn frame(encoder: &mut wgpu::CommandEncoder) {
        let timed = gpu_timed::wgpu::timestamp_writes("pass", encoder);
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: None,
            timestamp_writes: timed.compute(),
        });
        gpu_timed::scope!("step", encoder = pass).dispatch_workgroups(1, 1, 1);
    }
}
