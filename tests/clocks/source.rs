//! A `Source`, well behaved and not.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{panic, thread};

use gpu_timed::report::Reason;
use gpu_timed::{ErrorKind, Event, Source, SourceError, Stream, gpu_timed, scope};

use crate::common::{exclusive, note, paths, row, time, untimed};
use crate::{clock, program};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Name,
    Begin,
    End,
    Elapsed,
    Drop,
}

type Hook = fn(Step) -> Result<(), SourceError>;

/// A device whose time passes only when work is launched.
#[derive(Default)]
struct Device {
    now_ns: AtomicU64,
    is_stalled: AtomicBool,
    questions: AtomicU64,
    /// Runs at each step of the source.
    hook: Mutex<Option<Hook>>,
}

impl Device {
    fn open(hook: Hook) -> (Arc<Self>, Stream) {
        let device = Arc::new(Self {
            hook: Mutex::new(Some(hook)),
            ..Self::default()
        });
        (device.clone(), Stream::custom(Mark(device, 0)))
    }

    fn launch(&self, ns: u64) {
        self.now_ns.fetch_add(ns, Relaxed);
    }

    fn step(&self, step: Step) -> Result<(), SourceError> {
        let hook = *self.hook.lock().unwrap();
        hook.map_or(Ok(()), |hook| hook(step))
    }
}

/// Serves as the source, its starts and its spans, so that the device's count of references says
/// how many of them are alive.
struct Mark(Arc<Device>, u64);

impl Drop for Mark {
    fn drop(&mut self) {
        let _ = self.0.step(Step::Drop);
    }
}

impl Source for Mark {
    type Start = Mark;
    type Span = Mark;

    fn name(&self) -> &str {
        let _ = self.0.step(Step::Name);
        "npu"
    }

    fn begin(&self) -> Result<Mark, SourceError> {
        self.0.step(Step::Begin)?;
        Ok(Mark(self.0.clone(), self.0.now_ns.load(Relaxed)))
    }

    fn end(&self, mut start: Mark) -> Result<Mark, SourceError> {
        self.0.step(Step::End)?;
        start.1 = self.0.now_ns.load(Relaxed) - start.1;
        Ok(start)
    }

    fn elapsed(&self, span: &mut Mark) -> Result<Option<Duration>, SourceError> {
        self.0.questions.fetch_add(1, Relaxed);
        self.0.step(Step::Elapsed)?;
        Ok((!self.0.is_stalled.load(Relaxed)).then_some(Duration::from_nanos(span.1)))
    }
}

#[gpu_timed]
fn work(stream: &Stream, device: &Device, ns: u64) -> u64 {
    let _ = stream;
    device.launch(ns);
    ns
}

#[test]
fn calls_nest_inherit_and_have_rates_and_labels() {
    #[gpu_timed(label = "small", items = 4)]
    fn layer(device: &Device) {
        device.launch(300);
    }

    let _registry = exclusive();
    let (device, stream) = Device::open(|_| Ok(()));
    for _ in 0..100 {
        let _step = scope!("step", stream = &stream);
        device.launch(1000);
        layer(&device);
    }

    let report = gpu_timed::report();
    let step = time(&report, "step");
    assert_eq!((step.total_ns, step.self_ns), (130_000, 100_000));
    let layer = row(&report, "step/layer [small]");
    assert_eq!((clock(layer), layer.timed), ("npu", 100));
    assert_eq!(layer.items, Some(400.0));
}

#[test]
fn a_call_that_sampling_leaves_out_does_not_reach_the_source() {
    let _registry = exclusive();
    let (device, stream) = Device::open(|_| Ok(()));
    for _ in 0..1000 {
        let _step = scope!("step", stream = &stream, sample = 10);
        device.launch(5);
    }
    let report = gpu_timed::report();
    // Five empty spans measure what the marks themselves take.
    assert_eq!(
        device.questions.load(Relaxed),
        row(&report, "step").timed + 5
    );
    assert!(untimed(row(&report, "step"), Reason::Sampling) > 800);
    assert_eq!(time(&report, "step").total_ns, 5000);
}

#[test]
fn threads_share_a_source_and_a_task_ends_on_any() {
    #[gpu_timed]
    async fn task(stream: Stream) {
        tokio::task::yield_now().await;
        drop(stream);
    }

    let _registry = exclusive();
    let (device, stream) = Device::open(|_| Ok(()));
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| (0..500).map(|_| work(&stream, &device, 1)).sum::<u64>());
        }
    });
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for task in (0..50)
            .map(|_| tokio::spawn(task(stream.clone())))
            .collect::<Vec<_>>()
        {
            task.await.unwrap();
        }
    });
    let report = gpu_timed::report();
    assert_eq!(
        (row(&report, "work").timed, row(&report, "task").timed),
        (2000, 50)
    );
}

#[test]
fn nothing_is_kept_once_the_stream_is_dropped_and_its_calls_are_read() {
    let _registry = exclusive();
    let (device, stream) = Device::open(|_| Ok(()));
    work(&stream, &device, 7);
    let failed = panic::catch_unwind(panic::AssertUnwindSafe(|| {
        let _call = scope!("panics", stream = &stream);
        panic!("on purpose");
    }));
    assert!(failed.is_err());
    drop(stream);

    let report = gpu_timed::report();
    assert_eq!(time(&report, "work").total_ns, 7);
    assert_eq!(untimed(row(&report, "panics"), Reason::Error), 1);
    assert_eq!(Arc::strong_count(&device), 1);
}

#[test]
fn an_error_costs_one_call_its_time_and_its_text_is_in_the_note() {
    let _registry = exclusive();
    let hooks: [Hook; 3] = [
        |step| {
            if step == Step::Begin {
                Err("no slot".into())
            } else {
                Ok(())
            }
        },
        |step| {
            if step == Step::End {
                Err("no slot".into())
            } else {
                Ok(())
            }
        },
        |step| {
            if step == Step::Elapsed {
                Err("no slot".into())
            } else {
                Ok(())
            }
        },
    ];
    for hook in hooks {
        gpu_timed::reset();
        let (device, stream) = Device::open(hook);
        work(&stream, &device, 1000);
        gpu_timed::flush();
        *device.hook.lock().unwrap() = None;
        work(&stream, &device, 7);

        let report = gpu_timed::report();
        assert_eq!(untimed(row(&report, "work"), Reason::Error), 1);
        assert_eq!(time(&report, "work").total_ns, 7);
        assert!(note(&report, "driver_error").contains("the clock `npu` failed: no slot"));
    }
}

#[test]
fn a_source_that_panics_is_not_called_again_and_the_program_goes_on() {
    fn main() {
        let (device, stream) = Device::open(|step| {
            let wanted = std::env::var("STEP").unwrap();
            assert!(format!("{step:?}") != wanted, "broken");
            Ok(())
        });
        assert_eq!(
            (0..100).map(|_| work(&stream, &device, 1)).sum::<u64>(),
            100
        );
    }

    for step in ["Name", "Begin", "End", "Elapsed"] {
        let ended = program::succeed(&[("STEP", step), ("GPU_TIMED_OUT", "r.json")], main);
        assert_eq!(
            ended.stderr.matches("panicked at").count(),
            1,
            "{}",
            ended.stderr
        );
        let report = ended.report("r.json");
        assert_eq!(untimed(row(&report, "work"), Reason::Error), 100, "{step}");
        assert!(note(&report, "driver_error").contains("panicked, and was not used again: broken"));
    }
}

#[test]
fn destructors_that_panic_do_no_harm_while_unwinding_or_at_exit() {
    let ended = program::succeed(&[("GPU_TIMED_OUT", "r.json")], || {
        let (device, stream) = Device::open(|step| {
            assert_ne!(step, Step::Drop);
            Ok(())
        });
        let failed = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            let _call = scope!("panics", stream = &stream);
            panic::panic_any(42);
        }));
        assert_eq!(failed.unwrap_err().downcast_ref(), Some(&42));
        work(&stream, &device, 7);
    });
    assert_eq!(time(&ended.report("r.json"), "work").total_ns, 7);
}

#[test]
fn a_source_that_never_answers_costs_bounded_memory_and_work() {
    const CALLS: u64 = 100_000;
    let variables = [("GPU_TIMED_TIMEOUT", "50ms"), ("GPU_TIMED_OUT", "r.json")];
    let ended = program::succeed(&variables, || {
        let (device, stream) = Device::open(|_| Ok(()));
        device.is_stalled.store(true, Relaxed);
        drop(scope!("first", stream = &stream));
        assert_eq!(
            (1..CALLS).map(|_| work(&stream, &device, 1)).sum::<u64>(),
            CALLS - 1
        );
        assert!(Arc::strong_count(&device) < 20_000);
        assert!(device.questions.load(Relaxed) <= 16 * CALLS);
    });

    let report = ended.report("r.json");
    let work = row(&report, "work");
    let pending = untimed(work, Reason::Pending);
    assert!((8192..20_000).contains(&pending), "{pending}");
    assert_eq!(
        (untimed(work, Reason::Backlog), &work.time),
        (CALLS - 1 - pending, &None)
    );
    assert!(note(&report, "unfinished").starts_with("first: "));
}

#[test]
fn a_late_answer_counts_and_an_impossible_one_does_not() {
    let _registry = exclusive();
    let (device, stream) = Device::open(|_| Ok(()));
    device.is_stalled.store(true, Relaxed);
    work(&stream, &device, 7);
    work(&stream, &device, 3_600_000_000_000);
    assert_eq!(
        untimed(row(&gpu_timed::snapshot(), "work"), Reason::Pending),
        2
    );

    device.is_stalled.store(false, Relaxed);
    let report = gpu_timed::snapshot();
    assert_eq!(time(&report, "work").total_ns, 7);
    assert_eq!(untimed(row(&report, "work"), Reason::Invalid), 1);
}

#[test]
fn timed_calls_inside_a_source_are_ignored() {
    let _registry = exclusive();
    let (device, stream) = Device::open(|step| {
        if !matches!(step, Step::Name | Step::Drop) {
            drop(scope!("inside"));
            gpu_timed::record("inside", "npu", Duration::ZERO);
        }
        Ok(())
    });
    assert_eq!(
        (0..100).map(|_| work(&stream, &device, 1)).sum::<u64>(),
        100
    );
    assert_eq!(paths(&gpu_timed::report()), ["work"]);
}

#[test]
fn a_source_has_no_events() {
    let (_, stream) = Device::open(|_| Ok(()));
    assert_eq!(
        Event::record(&stream).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}
