//! What a timed scope costs the host, beside wgpu-profiler on the same device.
//!
//!     cargo run --release --manifest-path tests/wgpu/Cargo.toml --bin wgpu-cost
//!
//! A frame records empty scopes in one encoder, finishes it, submits it, waits and reads the times.
//! The cost of a scope is the thread's CPU time for that, less that of a frame with no scopes,
//! divided by their number. The candidates take turns, and each figure is the median of the rounds.

use std::hint::black_box;

use gpu_timed::gpu_timed;
use wgpu_30 as wgpu;
use wgpu_profiler::{GpuProfiler, GpuProfilerSettings};

const ROUNDS: usize = 31;
/// Enough for several of gpu-timed's readbacks to fall in every round.
const SCOPES_PER_ROUND: usize = 2000;

struct Bench {
    device: wgpu::Device,
    queue: wgpu::Queue,
    profiler: GpuProfiler,
    bare: wgpu::QuerySet,
    /// How many times wgpu-profiler has handed over.
    profiled: usize,
    /// The CPU time that went on waiting for the device.
    waited_ns: f64,
}

#[derive(Clone, Copy)]
enum Candidate {
    Nothing,
    /// Two timestamps that are never read, which is what wgpu and the driver alone cost.
    Timestamps,
    Profiler,
    GpuTimed,
}

#[gpu_timed]
fn in_encoder(encoder: &mut wgpu::CommandEncoder) {
    black_box(encoder);
}

#[gpu_timed]
fn in_pass(pass: &mut wgpu::ComputePass<'_>) {
    black_box(pass);
}

impl Bench {
    fn new() -> Self {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let adapter = pollster::block_on(wgpu::Instance::new(descriptor).request_adapter(&options));
        let adapter = adapter.expect("an adapter");
        println!("wgpu 30 on {}", adapter.get_info().name);
        let descriptor = wgpu::DeviceDescriptor {
            required_features: gpu_timed::wgpu::features(&adapter),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        gpu_timed::wgpu::attach(&device, &queue);

        // Debug groups are its default, but not ours.
        let settings = GpuProfilerSettings {
            enable_debug_groups: false,
            ..Default::default()
        };
        Self {
            profiler: GpuProfiler::new(&device, settings).unwrap(),
            bare: device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count: 2048,
            }),
            profiled: 0,
            waited_ns: 0.0,
            device,
            queue,
        }
    }

    fn record(&self, candidate: Candidate, encoder: &mut wgpu::CommandEncoder, scopes: u32) {
        for scope in 0..scopes {
            match candidate {
                Candidate::Nothing => {}
                Candidate::Timestamps => {
                    encoder.write_timestamp(&self.bare, 2 * scope);
                    encoder.write_timestamp(&self.bare, 2 * scope + 1);
                }
                Candidate::Profiler => drop(black_box(self.profiler.scope("scope", encoder))),
                Candidate::GpuTimed => in_encoder(encoder),
            }
        }
    }

    fn record_pass(&self, candidate: Candidate, encoder: &mut wgpu::CommandEncoder, scopes: u32) {
        let pass = &mut encoder.begin_compute_pass(&Default::default());
        for scope in 0..scopes {
            match candidate {
                Candidate::Nothing => {}
                Candidate::Timestamps => {
                    pass.write_timestamp(&self.bare, 2 * scope);
                    pass.write_timestamp(&self.bare, 2 * scope + 1);
                }
                Candidate::Profiler => drop(black_box(self.profiler.scope("scope", pass))),
                Candidate::GpuTimed => in_pass(pass),
            }
        }
    }

    fn frame(&mut self, candidate: Candidate, is_in_pass: bool, scopes: u32) {
        let is_profiled = matches!(candidate, Candidate::Profiler);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        match is_in_pass {
            true => self.record_pass(candidate, &mut encoder, scopes),
            false => self.record(candidate, &mut encoder, scopes),
        }
        if is_profiled {
            self.profiler.resolve_queries(&mut encoder);
        }
        self.queue.submit([encoder.finish()]);
        if is_profiled {
            self.profiler.end_frame().unwrap();
        }
        self.wait();
        if is_profiled {
            let period = self.queue.get_timestamp_period();
            let times = black_box(self.profiler.process_finished_frame(period));
            self.profiled += times.map_or(0, |times| times.len());
        }
    }

    /// Some drivers spin while they wait, which would count the device's time as the host's. So
    /// this waits in the driver, off the clock. The poll then frees the commands and runs callbacks.
    fn wait(&mut self) {
        let before = cpu_ns();
        // SAFETY: the handle is not destroyed, and only this thread uses the device's queue.
        unsafe {
            let device = self.device.as_hal::<wgpu::hal::api::Vulkan>();
            let device = device.expect("the benchmark needs Vulkan");
            device.raw_device().device_wait_idle().unwrap();
        }
        self.waited_ns += cpu_ns() - before;
        self.device.poll(wgpu::PollType::Poll).unwrap();
    }

    /// The CPU nanoseconds of one round, for each scope in it.
    fn round(&mut self, candidate: Candidate, is_in_pass: bool, scopes: u32) -> f64 {
        let before = cpu_ns() - self.waited_ns;
        for _ in 0..SCOPES_PER_ROUND / scopes as usize {
            self.frame(candidate, is_in_pass, scopes);
        }
        // A readback that was submitted from a callback belongs to this round too.
        self.wait();
        (cpu_ns() - self.waited_ns - before) / SCOPES_PER_ROUND as f64
    }
}

fn cpu_ns() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid to write to.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    use Candidate::*;
    gpu_timed::Config::new().quiet(true).apply();
    let mut bench = Bench::new();
    println!("ns a scope   scopes a frame  timestamps alone  wgpu-profiler  gpu-timed  ratio");
    let mut scopes_each = 0;
    for (place, is_in_pass) in [("in an encoder", false), ("in a pass", true)] {
        for scopes in [10, 100, 1000] {
            let mut round = || {
                let [nothing, bare, profiler, timed] = [Nothing, Timestamps, Profiler, GpuTimed]
                    .map(|candidate| bench.round(candidate, is_in_pass, scopes));
                [bare, profiler, timed].map(|ns| ns - nothing)
            };
            let _warm_up = [round(), round()];
            let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
            scopes_each += (ROUNDS + 2) * SCOPES_PER_ROUND;

            let [bare, profiler, timed] =
                [0, 1, 2].map(|index| median(rounds.iter().map(|round| round[index])));
            let ratio = median(rounds.iter().map(|round| round[2] / round[1]));
            println!("{place:13}{scopes:14}{bare:18.0}{profiler:15.0}{timed:11.0}{ratio:7.2}");
        }
    }

    // Neither may have saved time by leaving scopes out, or by putting off their reading.
    let timed = |report: gpu_timed::Report| report.rows.iter().map(|row| row.timed).sum::<u64>();
    assert!(timed(gpu_timed::snapshot()) as usize >= scopes_each - 2 * SCOPES_PER_ROUND);
    assert_eq!(timed(gpu_timed::report()) as usize, scopes_each);
    assert_eq!(bench.profiled, scopes_each);
}
