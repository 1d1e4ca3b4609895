//! Times are compared with those from a pass's own `timestamp_writes`, which gpu-timed never sees.

use gpu_timed::{gpu_timed, scope};
use wgpu::BufferUsages as Usages;

use super::common::time;
use super::gpu::{Gpu, buffer, expect};
use super::program::run;

const ROUNDS: usize = 9;
const SHORTEST_NS: f64 = 10e6;

/// Timing by hand, as wgpu's own example does it.
struct Reference<'a> {
    gpu: &'a Gpu,
    set: wgpu::QuerySet,
}

impl<'a> Reference<'a> {
    fn new(gpu: &'a Gpu) -> Self {
        let set = gpu.device.create_query_set(&wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count: 2,
        });
        Self { gpu, set }
    }

    fn compute_pass<'e>(&self, encoder: &'e mut wgpu::CommandEncoder) -> wgpu::ComputePass<'e> {
        let writes = wgpu::ComputePassTimestampWrites {
            query_set: &self.set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        };
        self.gpu.compute_pass(encoder, Some(writes))
    }

    fn render_pass<'e>(&self, encoder: &'e mut wgpu::CommandEncoder) -> wgpu::RenderPass<'e> {
        let writes = wgpu::RenderPassTimestampWrites {
            query_set: &self.set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        };
        self.gpu.render_pass(encoder, Some(writes))
    }

    /// The nanoseconds of the last pass.
    fn read(&self) -> f64 {
        let Gpu { device, queue, .. } = self.gpu;
        let resolved = buffer(device, 16, Usages::QUERY_RESOLVE | Usages::COPY_SRC);
        let mapped = buffer(device, 16, Usages::COPY_DST | Usages::MAP_READ);
        self.gpu.frame(|encoder| {
            encoder.resolve_query_set(&self.set, 0..2, &resolved, 0);
            encoder.copy_buffer_to_buffer(&resolved, 0, &mapped, 0, 16);
            encoder.map_buffer_on_submit(&mapped, wgpu::MapMode::Read, .., Result::unwrap);
        });
        let bytes = mapped.get_mapped_range(..).unwrap();
        let [start, end] = [0, 1].map(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        (end - start) as f64 * f64::from(queue.get_timestamp_period())
    }
}

/// `work` records a pass of a given size, in a call named `timed`. Over passes of at least 10 ms,
/// the median ratio of the two times must be within 3% of one.
fn agrees(work: fn(&Reference<'_>, &mut wgpu::CommandEncoder, u32)) {
    let gpu = Gpu::attached();
    let reference = Reference::new(&gpu);
    let (mut size, mut ratios) = (1, Vec::new());
    while ratios.len() < ROUNDS {
        gpu_timed::reset();
        gpu.frame(|encoder| work(&reference, encoder, size));
        let expected = reference.read();
        if expected < SHORTEST_NS {
            size *= 2;
            ratios.clear();
            continue;
        }
        gpu_timed::flush();
        ratios.push(time(&gpu_timed::snapshot(), "timed").total_ns as f64 / expected);
    }
    ratios.sort_by(f64::total_cmp);
    eprintln!("size {size}, ratios {ratios:.4?}");
    assert!((ratios[ROUNDS / 2] - 1.0).abs() < 0.03);
}

#[test]
fn an_encoder_with_a_compute_pass() {
    #[gpu_timed]
    fn timed(reference: &Reference<'_>, encoder: &mut wgpu::CommandEncoder, size: u32) {
        reference
            .gpu
            .dispatch(&mut reference.compute_pass(encoder), size);
    }
    run(|| agrees(timed));
}

#[test]
fn an_encoder_with_a_render_pass() {
    #[gpu_timed]
    fn timed(reference: &Reference<'_>, encoder: &mut wgpu::CommandEncoder, size: u32) {
        reference
            .gpu
            .draw(&mut reference.render_pass(encoder), size);
    }
    run(|| agrees(timed));
}

#[test]
fn inside_a_compute_pass() {
    #[gpu_timed]
    fn timed(gpu: &Gpu, pass: &mut wgpu::ComputePass<'_>, size: u32) {
        gpu.dispatch(pass, size);
    }
    run(|| agrees(|by, encoder, size| timed(by.gpu, &mut by.compute_pass(encoder), size)));
}

#[test]
fn inside_a_render_pass() {
    #[gpu_timed]
    fn timed(gpu: &Gpu, pass: &mut wgpu::RenderPass<'_>, size: u32) {
        gpu.draw(pass, size);
    }
    run(|| agrees(|by, encoder, size| timed(by.gpu, &mut by.render_pass(encoder), size)));
}

#[test]
fn work_before_and_after_the_call_is_left_out() {
    run(|| {
        agrees(|reference, encoder, size| {
            reference.gpu.work(encoder, size);
            {
                let mut encoder = scope!("timed", encoder = encoder);
                reference
                    .gpu
                    .dispatch(&mut reference.compute_pass(&mut encoder), size);
            }
            reference.gpu.work(encoder, size);
        });
    });
}

#[test]
fn a_function_on_the_queue_holds_all_that_it_submits() {
    #[gpu_timed(stream = stream)]
    fn submit(reference: &Reference<'_>, stream: &gpu_timed::Stream) {
        let (gpu, mut encoder) = (reference.gpu, reference.gpu.encoder());
        gpu.dispatch(&mut reference.compute_pass(&mut encoder), 256);
        gpu.submit(encoder);
    }

    run(|| {
        let gpu = Gpu::attached();
        let (reference, stream) = (Reference::new(&gpu), gpu.attach());
        let began = std::time::Instant::now();
        submit(&reference, &stream);
        let report = gpu_timed::report();
        let wall = began.elapsed().as_nanos() as f64;

        expect(&report, "submit", 1, &[]);
        let measured = time(&report, "submit").total_ns as f64;
        assert!((reference.read()..wall).contains(&measured));
    });
}
