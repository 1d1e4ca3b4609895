//! Each kernel goes to the innermost timed call that launched it.

use std::future::Future;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use cudarc::driver::CudaStream;
use gpu_timed::report::KernelKind;
use gpu_timed::{Config, Parent, gpu_timed, scope};
use stand_in::{Control, Install};
use tracing_subscriber::prelude::*;

use super::{launched, own, with_kernels};
use crate::common::micros;
use crate::expect::*;
use crate::gpu::{Gpu, ms};
use crate::scenario::{Scenario, anywhere, stand_in, two_gpus};
use crate::trace::{DEVICES, FILE, Trace};

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        anywhere(kernels_on_any_stream_need_no_stream_named).also_under_valgrind(),
        two_gpus(a_call_on_two_devices_has_each_devices_kernels_in_its_row),
        stand_in(copies_and_fills_count_too),
        anywhere(launches_outside_any_call_have_a_row),
        anywhere(async_calls_parents_and_spans_keep_their_kernels),
        anywhere(sampled_calls_on_many_threads_keep_every_kernel),
        anywhere(recursion_counts_each_kernel_once),
        anywhere(a_reset_forgets_earlier_launches_and_keeps_the_open_calls),
        anywhere(launches_in_a_pause_are_not_counted),
        anywhere(an_interval_has_only_its_own_kernels),
        stand_in(names_are_demangled_and_long_ones_stay_apart),
        stand_in(no_timed_call_flushes_or_waits),
        stand_in(the_timeline_has_each_kernel_where_it_ran).env("GPU_TIMED_OUT", FILE),
        anywhere(one_annotation_on_main_gives_the_programs_kernels)
            .env("GPU_TIMED_OUT", "report.json")
            .then(|end| {
                let report = end.report();
                assert_eq!(
                    own(&report, "program")
                        .iter()
                        .map(|it| it.calls)
                        .sum::<u64>(),
                    12
                );
                assert!(row(&report, "program").kernel_ns.unwrap() >= 100_000_000);
                assert!(!has_note(&report, "kernels_missing"), "{:?}", report.notes);
                assert!(end.stderr.contains("\nspin "), "{}", end.stderr);
            }),
    ];
    let mut all = Vec::from_iter(all.map(with_kernels));
    all.push(stand_in(it_is_off_until_it_is_asked_for).driver(Install::cuda().with_cupti()));
    all
}

/// A stream that no annotation can see.
struct Model {
    gpu: Gpu,
    stream: Arc<CudaStream>,
}

impl Model {
    fn new(device: usize) -> Self {
        let gpu = Gpu::new(device);
        Self {
            stream: gpu.stream(),
            gpu,
        }
    }

    fn work(&self, millis: u64) {
        self.gpu.work(&self.stream, ms(millis));
    }
}

#[gpu_timed]
fn attend(model: &Model) {
    model.work(2);
}

fn kernels_on_any_stream_need_no_stream_named() {
    let (model, other) = (Model::new(0), Model::new(0));
    for _ in 0..5 {
        let _step = scope!("step", stream = model.stream);
        attend(&model);
        other.work(5);
        drop(scope!("idle"));
    }
    (0..20).for_each(|_| attend(&other));
    let report = report();
    launched(&report, "step", 5, ms(35));
    launched(&report, "step/attend", 5, ms(10));
    launched(&report, "step/idle", 0, ms(0));
    launched(&report, "attend", 20, ms(40));
    assert!(!has_note(&report, "kernels_missing") && !has_note(&report, "kernels"));
}

fn a_call_on_two_devices_has_each_devices_kernels_in_its_row() {
    let models = [0, 1].map(Model::new);
    {
        let _call = scope!("both", streams = [&models[0].stream, &models[1].stream]);
        models[0].work(3);
        attend(&models[1]);
    }
    let report = report();
    let millis = Vec::from_iter(
        rows(&report, "both")
            .iter()
            .map(|row| (row.device, row.kernel_ns.unwrap() / 1_000_000)),
    );
    assert_eq!(millis, [(Some(0), 3), (Some(1), 2)]);
    assert_eq!(own(&report, "both/attend")[0].device, Some(1));
}

fn copies_and_fills_count_too() {
    let model = Model::new(0);
    {
        let _call = scope!("move", stream = model.stream);
        let mut buffer = model.stream.clone_htod(&vec![1u8; 160_000]).unwrap();
        model.stream.memset_zeros(&mut buffer).unwrap();
        model.stream.clone_dtoh(&buffer).unwrap();
    }
    let report = report();
    let found = Vec::from_iter(
        own(&report, "move")
            .iter()
            .map(|it| (&*it.name, it.kind, it.total_ns)),
    );
    let (copy, fill) = (KernelKind::Copy, KernelKind::Fill);
    assert_eq!(
        found,
        [
            ("memcpy DtoH", copy, 10_000),
            ("memcpy HtoD", copy, 10_000),
            ("memset", fill, 10_000)
        ]
    );
}

fn launches_outside_any_call_have_a_row() {
    let model = Model::new(0);
    attend(&model);
    model.work(3);
    std::thread::scope(|threads| drop(threads.spawn(|| model.work(4))));
    launched(&report(), "(outside timed calls)", 2, ms(7));
}

fn one_annotation_on_main_gives_the_programs_kernels() {
    let _main = scope!("program");
    // It launches two kernels itself.
    let model = Box::leak(Box::new(Model::new(0)));
    (0..10).for_each(|_| model.work(10));
}

fn async_calls_parents_and_spans_keep_their_kernels() {
    #[gpu_timed(label = millis)]
    async fn request(model: &Model, millis: u64) {
        model.work(millis);
        let mut has_yielded = false;
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut has_yielded, true) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        model.work(millis);
    }

    let model = Model::new(0);
    tracing_subscriber::registry()
        .with(gpu_timed::Layer::new())
        .init();
    let server = scope!("server", stream = model.stream);
    let (mut first, mut second) = (pin!(request(&model, 1)), pin!(request(&model, 3)));
    let poll = |future: std::pin::Pin<&mut (dyn Future<Output = ()> + Send)>| {
        future
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_ready()
    };
    assert!(!poll(first.as_mut()) && !poll(second.as_mut()));
    model.work(5);
    let parent = Parent::current();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            assert!(poll(second.as_mut()));
            let _parent = parent.enter();
            model.work(7);
            tracing::info_span!("span").in_scope(|| model.work(11));
        });
    });
    assert!(poll(first.as_mut()));
    drop(server);
    let report = report();
    launched(&report, "server/request [1]", 2, ms(2));
    launched(&report, "server/request [3]", 2, ms(6));
    launched(&report, "server/span", 1, ms(11));
    launched(&report, "server", 2, ms(31));
}

fn sampled_calls_on_many_threads_keep_every_kernel() {
    let gpu = Gpu::new(0);
    drop(scope!("start"));
    std::thread::scope(|threads| {
        for (thread, stream) in (1..=4).map(|thread| (thread, gpu.stream())) {
            let gpu = &gpu;
            threads.spawn(move || {
                for _ in 0..2000 {
                    let _call = scope!("step", label = thread, sample = 100, stream = stream);
                    gpu.work(&stream, micros(100 * thread));
                }
            });
        }
    });
    let report = report();
    for thread in 1..=4 {
        let path = format!("step [{thread}]");
        assert!(row(&report, &path).timed < 200);
        launched(&report, &path, 2000, ms(200 * thread));
    }
}

fn recursion_counts_each_kernel_once() {
    #[gpu_timed(stream = model.stream)]
    fn ping(model: &Model, depth: u32) {
        model.work(1);
        if depth > 0 {
            let _pong = scope!("pong");
            model.work(10);
            ping(model, depth - 1);
        }
    }

    ping(&Model::new(0), 2);
    let report = report();
    launched(&report, "ping", 3, ms(23));
    launched(&report, "ping/pong", 2, ms(22));
}

fn a_reset_forgets_earlier_launches_and_keeps_the_open_calls() {
    let model = Model::new(0);
    let _train = scope!("train", host);
    let hold = model.gpu.hold(&model.stream);
    attend(&model);
    gpu_timed::reset();
    drop(hold);
    attend(&model);
    model.work(5);
    let report = report();
    launched(&report, "train/attend", 1, ms(2));
    launched(&report, "train", 1, ms(7));
    assert!(!has_note(&report, "kernels_missing"), "{:?}", report.notes);
}

fn launches_in_a_pause_are_not_counted() {
    let model = Model::new(0);
    attend(&model);
    gpu_timed::set_enabled(false);
    attend(&model);
    gpu_timed::set_enabled(true);
    let report = report();
    launched(&report, "attend", 1, ms(2));
    assert_eq!(report.rows.len(), 1);
    assert!(!has_note(&report, "kernels_missing"), "{:?}", report.notes);
}

fn an_interval_has_only_its_own_kernels() {
    let model = Model::new(0);
    let _serve = scope!("serve", host);
    let [earlier, later] = [5, 3].map(|calls| {
        (0..calls).for_each(|_| attend(&model));
        model.stream.synchronize().unwrap();
        snapshot()
    });
    let interval = later.since(&earlier).unwrap();
    launched(&interval, "serve/attend", 3, ms(6));
    launched(&interval, "serve", 0, ms(6));
}

fn names_are_demangled_and_long_ones_stay_apart() {
    let model = Model::new(0);
    // gemm<Tile<Tile<…<int>…>>, N>(float*), nested 40 deep.
    let nested = |n: u32| {
        format!(
            "_Z4gemmI{}i{}Li{n}EEvPf",
            "21ALongNameForATileTypeI".repeat(40),
            "E".repeat(40)
        )
    };
    let call = scope!("call");
    for name in [
        nested(64),
        nested(128),
        "_ZN2at6native4fillEPfi".into(),
        "_Zbroken".into(),
    ] {
        model.gpu.named(&name)(&model.stream, micros(1));
    }
    drop(call);
    let report = report();
    let names = Vec::from_iter(
        own(&report, "call")
            .iter()
            .map(|it| it.name.replace(' ', "")),
    );
    let whole = |n| {
        format!(
            "voidgemm<{}int{},{n}>(float*)",
            "ALongNameForATileType<".repeat(40),
            ">".repeat(40)
        )
    };
    assert_eq!(
        names,
        [
            "_Zbroken".into(),
            "at::native::fill(float*,int)".into(),
            whole(128),
            whole(64)
        ]
    );
}

fn no_timed_call_flushes_or_waits() {
    let (driver, model) = (Control::cuda(), Model::new(0));
    let hold = model.gpu.hold(&model.stream);
    let waits = driver.calls("Synchronize");
    for _ in 0..3000 {
        let _call = scope!("step", stream = model.stream);
        model.gpu.work(&model.stream, micros(1));
    }
    assert_eq!(
        (
            driver.calls("cuptiActivityFlushAll"),
            driver.calls("Synchronize")
        ),
        (0, waits)
    );
    noted(
        &snapshot(),
        "kernels_missing",
        &["3,000 runs with no record yet"],
    );
    drop(hold);
    launched(&report(), "step", 3000, ms(3));
}

fn the_timeline_has_each_kernel_where_it_ran() {
    let model = Model::new(0);
    for _ in 0..3 {
        let _call = scope!("step", stream = model.stream);
        model.work(20);
    }
    let trace = Trace::write();
    let (mut kernels, calls) = (trace.starts(DEVICES, "spin"), trace.starts(DEVICES, "step"));
    kernels.sort();
    assert_eq!(kernels.len(), 3);
    assert!(
        kernels
            .iter()
            .zip(&calls)
            .all(|(kernel, call)| kernel.abs_diff(*call) < 10_000_000),
        "{kernels:?} {calls:?}"
    );
    let kernel = trace
        .0
        .iter()
        .find(|event| event["name"] == "spin")
        .unwrap();
    assert_eq!(
        (&kernel["args"]["launched_by"], &kernel["dur"]),
        (&"step".into(), &20_000.0.into())
    );
}

fn it_is_off_until_it_is_asked_for() {
    let model = Model::new(0);
    let _main = scope!("main", host);
    attend(&model);
    assert!(report().rows.iter().all(|row| row.kernel_ns.is_none()));
    Config::new().kernels(true).apply();
    model.work(3);
    launched(&report(), "main", 1, ms(3));
}
