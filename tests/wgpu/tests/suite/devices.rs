//! Devices that are missing, lack features, come in twos or are lost.

use gpu_timed::report::{Reason, Report};
use gpu_timed::wgpu::timestamp_writes;
use gpu_timed::{Stream, gpu_timed, scope};
use wgpu::Features;

use super::common::{note, rows, time};
use super::gpu::{Gpu, adapter, blur, expect, is_old_lavapipe, step};
use super::program::{run, submits};

const REFUSED: &[(Reason, u64)] = &[(Reason::Unsupported, 1)];

/// One call of each kind.
fn calls(gpu: &Gpu) {
    gpu.frame(|encoder| {
        blur(encoder, gpu);
        let timed = timestamp_writes("compute", encoder);
        step(&mut gpu.compute_pass(encoder, timed.compute()), gpu);
        let timed = timestamp_writes("render", encoder);
        gpu.draw(&mut gpu.render_pass(encoder, timed.render()), 1);
    });
}

fn attached_with(features: Features) {
    let gpu = Gpu::with(&adapter(), features);
    drop(scope!("queue", stream = gpu.attach()));
    calls(&gpu);
}

#[track_caller]
fn only(report: &Report, timed: &[&str], refused: &[&str], remedy: &str) {
    for path in timed {
        match ["compute", "render"].contains(path) && is_old_lavapipe() {
            true => expect(report, path, 0, REFUSED),
            false => expect(report, path, 1, &[]),
        }
    }
    refused
        .iter()
        .for_each(|path| expect(report, path, 0, REFUSED));
    assert!(note(report, "unsupported").contains(remedy));
}

#[test]
fn without_attach_the_note_says_to_attach() {
    let report = run(|| calls(&Gpu::on(&adapter()))).report();
    only(
        &report,
        &[],
        &["blur", "step", "compute", "render"],
        "wgpu::attach",
    );
}

#[test]
fn without_the_features_the_note_says_to_request_them() {
    let report = run(|| attached_with(Features::empty())).report();
    let all = ["queue", "blur", "step", "compute", "render"];
    only(&report, &[], &all, "wgpu::features");
}

#[test]
fn with_the_features_of_an_apple_gpu_whole_passes_are_timed() {
    let report = run(|| attached_with(Features::TIMESTAMP_QUERY)).report();
    only(
        &report,
        &["compute", "render"],
        &["queue", "blur", "step"],
        "timestamp_writes",
    );
}

#[test]
fn without_timestamps_inside_passes_only_those_calls_are_refused() {
    let ended = run(|| {
        attached_with(Features::TIMESTAMP_QUERY | Features::TIMESTAMP_QUERY_INSIDE_ENCODERS);
    });
    let timed = ["queue", "blur", "compute", "render"];
    only(&ended.report(), &timed, &["step"], "INSIDE_PASSES");
}

#[test]
fn timestamp_writes_enclose_the_pass_and_give_no_time_if_unused() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        calls(&gpu);
        // Enough to come round to queries that hold an earlier pass's timestamps.
        for _ in 0..2 {
            gpu_timed::flush();
            gpu.frame(|encoder| (0..300).for_each(|_| drop(timestamp_writes("unused", encoder))));
        }
    });
    let report = ended.report();
    if is_old_lavapipe() {
        expect(&report, "unused", 0, &[(Reason::Unsupported, 600)]);
        assert!(note(&report, "unsupported").contains("lavapipe"));
    } else {
        assert!(time(&report, "compute").total_ns >= time(&report, "step").total_ns);
        expect(&report, "unused", 0, &[(Reason::Error, 600)]);
        assert!(note(&report, "driver_error").contains("timestamp_writes"));
    }
}

#[test]
fn attaching_twice_is_attaching_once() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        gpu_timed::wgpu::attach(&std::sync::Arc::new(gpu.device.clone()), &gpu.queue);
        calls(&gpu);
    });
    expect(&ended.report(), "step", 1, &[]);
}

/// The devices on which the calls at `path` were timed.
fn timed_on(report: &Report, path: &str) -> Vec<u32> {
    let timed = rows(report, path).into_iter().filter(|row| row.timed > 0);
    let mut devices: Vec<_> = timed.map(|row| row.device.unwrap()).collect();
    devices.sort();
    devices
}

/// Each has an instance of its own, so that in wgpu 30 the two compare equal.
#[test]
fn two_devices_are_told_apart_or_refused() {
    #[gpu_timed(stream = stream)]
    fn named(pass: &mut wgpu::ComputePass<'_>, gpu: &Gpu, stream: &Stream) {
        gpu.dispatch(pass, 1);
    }

    let ended = run(|| {
        let gpus = [Gpu::attached(), Gpu::attached()];
        for gpu in &gpus {
            let stream = gpu.attach();
            let record = |encoder: &mut wgpu::CommandEncoder| {
                blur(encoder, gpu);
                let mut pass = gpu.compute_pass(encoder, None);
                step(&mut pass, gpu);
                named(&mut pass, gpu, &stream);
            };
            assert_eq!(submits(|| gpu.frame(record)), 1);
        }
    });
    let report = ended.report();
    assert_eq!(timed_on(&report, "named"), [0, 1]);
    expect(&report, "step", 0, &[(Reason::Unsupported, 2)]);
    assert!(note(&report, "unsupported").contains("several wgpu devices"));
    match crate::RELEASE {
        30 => expect(&report, "blur", 0, &[(Reason::Unsupported, 2)]),
        _ => assert_eq!(timed_on(&report, "blur"), [0, 1]),
    }
}

#[test]
fn a_pass_takes_its_device_from_its_caller() {
    let ended = run(|| {
        let gpus = [Gpu::attached(), Gpu::attached()];
        for gpu in gpus.iter().cycle().take(4) {
            gpu.frame(|encoder| {
                let mut outer = scope!("outer", encoder = encoder, stream = gpu.attach());
                let _between = scope!("between", host);
                step(&mut gpu.compute_pass(&mut outer, None), gpu);
            });
        }
    });
    let report = ended.report();
    assert_eq!(timed_on(&report, "outer/between/step"), [0, 1]);
    assert!(
        report
            .rows
            .iter()
            .all(|row| (row.calls, row.timed) == (2, 2) || row.device.is_none())
    );
}

#[test]
fn a_destroyed_device_does_no_harm_and_its_successor_is_timed() {
    fn call(encoder: &mut wgpu::CommandEncoder) {
        drop(scope!("old", encoder = encoder));
    }

    let ended = run(|| {
        let adapter = adapter();
        let old = Gpu::on(&adapter);
        old.attach();
        old.frame(call);
        let mut straddling = old.encoder();
        call(&mut straddling);
        old.device.destroy();
        old.wait();
        (0..600).for_each(|_| call(&mut straddling));
        old.submit(straddling);
        old.frame(call);
        gpu_timed::flush();

        let new = Gpu::on(&adapter);
        new.attach();
        calls(&new);
    });
    let report = ended.report();
    expect(&report, "old", 0, &[(Reason::Error, 603)]);
    assert_eq!(timed_on(&report, "step"), [1]);
}

/// Only wgpu 31 shows that a queue has been dropped, and which device an encoder is from.
#[test]
fn a_dropped_device_makes_way_where_wgpu_shows_it() {
    let ended = run(|| {
        drop(Gpu::attached());
        calls(&Gpu::attached());
        if crate::RELEASE > 30 {
            let stranger = Gpu::on(&adapter());
            stranger.frame(|encoder| drop(scope!("stranger", encoder = encoder)));
        }
    });
    match crate::RELEASE {
        30 => only(
            &ended.report(),
            &[],
            &["blur", "step"],
            "several wgpu devices",
        ),
        _ => only(
            &ended.report(),
            &["blur", "step"],
            &["stranger"],
            "wgpu::attach",
        ),
    }
}
