//! What happens to a call, whatever the program does with its encoder.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gpu_timed::report::{Backend, Reason};
use gpu_timed::{gpu_timed, scope};

use super::common::{note, row, time, untimed};
use super::gpu::{Gpu, blur, buffer, expect, step};
use super::program::{ON_PURPOSE, run, run_with};

#[gpu_timed]
fn sprites(pass: &mut wgpu::RenderPass, gpu: &Gpu) {
    gpu.draw(pass, 1);
}

#[gpu_timed]
fn sort() {}

#[gpu_timed(label = phase, items = 64)]
fn frame(encoder: &mut wgpu::CommandEncoder, gpu: &Gpu, phase: &str) {
    sort();
    blur(encoder, gpu);
    step(&mut gpu.compute_pass(encoder, None), gpu);
    sprites(&mut gpu.render_pass(encoder, None), gpu);
}

#[test]
fn calls_nest_across_an_encoder_and_its_passes() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        (0..3).for_each(|_| gpu.frame(|encoder| frame(encoder, &gpu, "day")));
    });
    let report = ended.report();
    let callees = ["blur", "step", "sprites"].map(|name| format!("frame [day]/{name}"));
    expect(&report, "frame [day]", 3, &[]);
    callees
        .iter()
        .for_each(|path| expect(&report, path, 3, &[]));
    let inside = callees.iter().map(|path| time(&report, path).total_ns);
    let (inside, whole) = (inside.sum::<u64>(), time(&report, "frame [day]"));
    assert_eq!(whole.total_ns, inside + whole.self_ns);
    assert_eq!(row(&report, "frame [day]").items, Some(192.0));
    assert_eq!(row(&report, "frame [day]/sort").backend, Backend::Host);
    assert!(
        report
            .devices
            .iter()
            .any(|device| device.backend == Backend::Wgpu && !device.name.is_empty())
    );
}

#[test]
fn an_early_return_is_timed_and_a_panic_is_counted() {
    #[gpu_timed]
    fn maybe(encoder: &mut wgpu::CommandEncoder, gpu: &Gpu, how: u32) -> Result<u32, String> {
        gpu.work(encoder, 1);
        match how {
            0 => return Ok(0),
            1 => Err("no")?,
            _ => {}
        }
        panic!("{ON_PURPOSE}")
    }

    let ended = run_with(&[("GPU_TIMED_DEBUG_GROUPS", "1")], || {
        let gpu = Gpu::attached();
        gpu.frame(|encoder| {
            assert!(catch_unwind(AssertUnwindSafe(|| maybe(encoder, &gpu, 2))).is_err());
            assert_eq!(maybe(encoder, &gpu, 0), Ok(0));
            assert!(maybe(encoder, &gpu, 1).is_err());
        });
    });
    expect(&ended.report(), "maybe", 2, &[(Reason::Error, 1)]);
}

/// wgpu refuses a query that is written twice in one render pass.
#[test]
fn the_queries_of_a_call_that_panicked_are_not_reused_in_its_pass() {
    #[gpu_timed]
    fn broken(pass: &mut wgpu::RenderPass<'_>) {
        panic!("{ON_PURPOSE}");
    }

    let ended = run(|| {
        let gpu = Gpu::attached();
        gpu.frame(|encoder| {
            let mut pass = gpu.render_pass(encoder, None);
            assert!(catch_unwind(AssertUnwindSafe(|| broken(&mut pass))).is_err());
            sprites(&mut pass, &gpu);
        });
    });
    expect(&ended.report(), "sprites", 1, &[]);
}

#[test]
fn a_scope_times_a_block_and_an_encoder_in_a_field() {
    struct Renderer {
        encoder: wgpu::CommandEncoder,
        layers: u32,
    }

    impl Renderer {
        fn draw(&mut self, gpu: &Gpu) {
            let mut encoder = scope!("outer", encoder = &mut self.encoder, items = self.layers);
            blur(&mut encoder, gpu);
            let mut inner: gpu_timed::wgpu::Scope<'_, wgpu::CommandEncoder> =
                scope!("inner", encoder = &mut encoder);
            let mut pass = gpu.render_pass(&mut inner, None);
            gpu.draw(&mut scope!("in pass", encoder = pass), self.layers);
        }
    }

    let ended = run(|| {
        let gpu = Gpu::attached();
        let encoder = gpu.encoder();
        let mut renderer = Renderer { encoder, layers: 2 };
        renderer.draw(&gpu);
        gpu.submit(renderer.encoder);
    });
    for path in ["outer", "outer/blur", "outer/inner", "outer/inner/in pass"] {
        expect(&ended.report(), path, 1, &[]);
    }
}

#[test]
fn work_that_never_ran_is_counted_and_left_out() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        let recorded = |name: &str| {
            let mut encoder = gpu.encoder();
            gpu.work(&mut scope!("work", encoder = encoder, label = name), 1);
            encoder
        };
        drop(recorded("dropped"));
        drop(recorded("finished").finish());
        std::mem::forget(recorded("kept"));
        let late = recorded("late");
        gpu.submit(recorded("ran"));

        // It does not wait for the two that are not submitted, which would take the whole timeout.
        let began = std::time::Instant::now();
        let report = gpu_timed::report();
        assert!(began.elapsed().as_secs() < 60);
        expect(&report, "work [ran]", 1, &[]);
        expect(&report, "work [late]", 0, &[(Reason::Pending, 1)]);
        gpu.submit(late);
    });
    let report = ended.report();
    for label in ["dropped", "finished", "kept"] {
        expect(
            &report,
            &format!("work [{label}]"),
            0,
            &[(Reason::Unsubmitted, 1)],
        );
    }
    expect(&report, "work [late]", 1, &[]);
    note(&report, "unsubmitted");
}

#[test]
fn a_function_that_goes_on_in_another_encoder_is_not_charged_what_comes_between() {
    #[gpu_timed]
    fn in_two_parts(encoder: &mut wgpu::CommandEncoder, gpu: &Gpu, submits: bool) {
        gpu.work(encoder, 1);
        let first = std::mem::replace(encoder, gpu.encoder());
        if submits {
            gpu.submit(first);
            gpu.wait();
        }
        gpu.work(encoder, 1);
    }

    let ended = run(|| {
        let gpu = Gpu::attached();
        gpu.frame(|encoder| in_two_parts(encoder, &gpu, true));
        gpu.frame(|encoder| in_two_parts(encoder, &gpu, false));
    });
    let untimed = [(Reason::Unsupported, 2)];
    expect(&ended.report(), "in_two_parts", 0, &untimed);
    assert!(super::common::note(&ended.report(), "unsupported").contains("another wgpu encoder"));
}

/// Each thread records encoders, and submits or drops them in a random order, many frames later.
#[test]
fn threads_submit_out_of_order_and_drop_some() {
    const THREADS: u64 = 4;
    const ENCODERS: u64 = 120;
    const CALLS: u64 = 4;

    fn record(gpu: &Gpu, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut held = Vec::new();
        for index in 0..ENCODERS {
            let (mut encoder, is_run) = (gpu.encoder(), index % 3 > 0);
            let mut outer = scope!("outer", encoder = encoder, label = is_run);
            (0..CALLS).for_each(|_| drop(scope!("inner", encoder = outer)));
            drop(outer);
            held.push((encoder, is_run));
            while held.len() > random.usize(..12) || index == ENCODERS - 1 && !held.is_empty() {
                if let (encoder, true) = held.swap_remove(random.usize(..held.len())) {
                    gpu.submit(encoder);
                }
            }
        }
    }

    let ended = run(|| {
        let gpu = &Gpu::attached();
        std::thread::scope(|threads| {
            for seed in 0..THREADS {
                threads.spawn(move || record(gpu, seed));
            }
        });
    });
    let (report, dropped) = (ended.report(), THREADS * ENCODERS / 3);
    expect(&report, "outer [true]", 2 * dropped, &[]);
    expect(&report, "outer [true]/inner", 2 * dropped * CALLS, &[]);
    expect(
        &report,
        "outer [false]",
        0,
        &[(Reason::Unsubmitted, dropped)],
    );
    let inner = time(&report, "outer [true]/inner").total_ns;
    assert!(inner <= time(&report, "outer [true]").total_ns);
}

/// The slots hold the timestamps of earlier calls, which must not be taken for new ones.
#[test]
fn an_invalid_encoder_gives_no_time() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        gpu.frame(|encoder| (0..512).for_each(|_| drop(scope!("valid", encoder = encoder))));
        gpu_timed::flush();

        gpu.device.on_uncaptured_error(std::sync::Arc::new(drop));
        let unusable = buffer(&gpu.device, 4, wgpu::BufferUsages::STORAGE);
        gpu.frame(|encoder| scope!("invalid", encoder = encoder).clear_buffer(&unusable, 0, None));
    });
    expect(&ended.report(), "invalid", 0, &[(Reason::Error, 1)]);
}

#[test]
fn sampling_leaves_calls_out_and_counts_them() {
    #[gpu_timed(sample = 10)]
    fn often(encoder: &mut wgpu::CommandEncoder) {
        encoder.insert_debug_marker("often");
    }

    let ended = run(|| {
        let gpu = Gpu::attached();
        gpu.frame(|encoder| (0..1000).for_each(|_| often(encoder)));
    });
    let report = ended.report();
    let left_out = untimed(row(&report, "often"), Reason::Sampling);
    assert!((800..980).contains(&left_out), "{left_out}");
    expect(
        &report,
        "often",
        1000 - left_out,
        &[(Reason::Sampling, left_out)],
    );
    assert!(time(&report, "often").estimated);
}

/// wgpu gives no way to list an encoder's groups, but it refuses to pop one that is not there.
fn is_in_a_group() -> bool {
    #[gpu_timed]
    fn peek(encoder: &mut wgpu::CommandEncoder) {
        encoder.pop_debug_group();
        encoder.push_debug_group("again");
    }

    #[gpu_timed]
    fn peek_in_pass(pass: &mut wgpu::ComputePass<'_>) {
        pass.pop_debug_group();
        pass.push_debug_group("again");
    }

    let gpu = Gpu::attached();
    let errors = gpu.device.push_error_scope(wgpu::ErrorFilter::Validation);
    let mut encoder = gpu.encoder();
    peek(&mut encoder);
    peek_in_pass(&mut gpu.compute_pass(&mut encoder, None));
    encoder.finish();
    pollster::block_on(errors.pop()).is_none()
}

#[test]
fn a_setting_makes_each_call_a_debug_group() {
    run_with(&[("GPU_TIMED_DEBUG_GROUPS", "1")], || {
        assert!(is_in_a_group())
    });
}

#[test]
fn debug_groups_are_off_until_code_turns_them_on() {
    run(|| {
        assert!(!is_in_a_group());
        gpu_timed::Config::new().debug_groups(true).apply();
        assert!(is_in_a_group());
    });
}
