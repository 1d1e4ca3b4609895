//! A `Source` whose methods take a lock of the program's, as most bindings need.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gpu_timed::{Parent, Source, SourceError, Stream, mock, scope};

use crate::common::*;
use crate::program;

/// The device's clock, on which a mark takes `mark_ns`. Spans that start from `stalls_at` on never finish.
struct Npu {
    now: &'static Mutex<u64>,
    mark_ns: u64,
    stalls_at: u64,
}

impl Npu {
    fn stream(now: &'static Mutex<u64>, mark_ns: u64, stalls_at: u64) -> Stream {
        Stream::custom(Self {
            now,
            mark_ns,
            stalls_at,
        })
    }

    fn mark(&self) -> u64 {
        let mut now = self.now.lock().unwrap();
        *now += self.mark_ns;
        *now - self.mark_ns
    }
}

impl Source for Npu {
    type Start = u64;
    type Span = [u64; 2];

    fn name(&self) -> &str {
        "npu"
    }

    fn begin(&self) -> Result<u64, SourceError> {
        Ok(self.mark())
    }

    fn end(&self, start: u64) -> Result<[u64; 2], SourceError> {
        Ok([start, self.mark()])
    }

    fn elapsed(&self, &mut [start, end]: &mut [u64; 2]) -> Result<Option<Duration>, SourceError> {
        let _device = self.now.lock().unwrap();
        Ok((start < self.stalls_at).then(|| Duration::from_nanos(end - start)))
    }
}

#[test]
fn no_call_on_another_stream_asks_the_source() {
    static NOW: Mutex<u64> = Mutex::new(0);
    let _registry = exclusive();
    // A stream whose thread has ended looks unused, and is the first to be looked at.
    std::thread::spawn(|| drop(scope!("infer", stream = Npu::stream(&NOW, 0, u64::MAX))))
        .join()
        .unwrap();
    let device = NOW.lock().unwrap();
    gpu_timed::record("decode", "dsp", micros(1));
    (0..3000).for_each(|_| drop(scope!("other", stream = mock::Clock::new().stream(0))));
    drop(device);
    assert_eq!(row(&gpu_timed::report(), "infer").timed, 1);
}

#[test]
fn stuck_sources_cost_no_other_stream_its_results_at_exit() {
    static NOW: Mutex<u64> = Mutex::new(0);
    let ended = program::succeed(
        &[("GPU_TIMED_OUT", "r.json"), ("GPU_TIMED_TIMEOUT", "1h")],
        || {
            for _ in 0..16 {
                drop(scope!("infer", stream = Npu::stream(&NOW, 0, u64::MAX)));
                drop(scope!("other", stream = mock::Clock::new().stream(0)));
            }
            static FREE: Mutex<u64> = Mutex::new(0);
            drop(scope!("free", stream = Npu::stream(&FREE, 0, u64::MAX)));
            std::mem::forget(NOW.lock());
        },
    );
    let report = ended.report("r.json");
    let timed = ["infer", "other", "free"].map(|path| row(&report, path).timed);
    assert_eq!(timed, [0, 16, 1]);
}

#[test]
fn sources_that_come_and_go_are_read_and_freed() {
    static ALIVE: AtomicU64 = AtomicU64::new(0);
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            ALIVE.fetch_sub(1, SeqCst);
        }
    }
    impl Source for Counted {
        type Start = ();
        type Span = ();
        fn name(&self) -> &str {
            "npu"
        }
        fn begin(&self) -> Result<(), SourceError> {
            Ok(())
        }
        fn end(&self, (): ()) -> Result<(), SourceError> {
            Ok(())
        }
        fn elapsed(&self, (): &mut ()) -> Result<Option<Duration>, SourceError> {
            drop(scope!("poll", host));
            Ok(Some(Duration::from_nanos(1)))
        }
    }
    let _registry = exclusive();
    for _ in 0..5000 {
        ALIVE.fetch_add(1, SeqCst);
        let stream = Stream::custom(Counted);
        drop(scope!("request", stream = stream));
    }
    let started = Instant::now();
    while ALIVE.load(SeqCst) > 4000 {
        assert!(started.elapsed().as_secs() < 60);
        std::thread::yield_now();
    }
    gpu_timed::flush();
    let report = gpu_timed::report();
    assert_eq!(row(&report, "request").timed, 5000);
    // A call that a source makes on our account is no part of the program's work.
    assert_eq!(report.rows.len(), 1);
}

#[test]
fn a_finished_call_has_its_time_however_many_are_unfinished() {
    static NOW: Mutex<u64> = Mutex::new(0);
    program::succeed(&[("GPU_TIMED_TIMEOUT", "1ms")], || {
        let (npu, device) = (Npu::stream(&NOW, 1, 2), || NOW.lock().unwrap());
        let mine = scope!("request", stream = &npu);
        *device() += 1000;
        (0..1000).for_each(|_| drop(scope!("later", stream = &npu)));
        let mine = mine.finish();
        (0..1000).for_each(|_| drop(scope!("later", stream = &npu)));
        assert!(mine.try_elapsed().unwrap().is_some());
    });
}

#[test]
fn sampling_does_not_scale_up_what_the_marks_take() {
    static NOW: Mutex<u64> = Mutex::new(0);
    // In a process of its own, since what a mark takes is measured once for each kind of clock.
    let ended = program::succeed(&[("GPU_TIMED_OUT", "r.json")], || {
        let npu = Npu::stream(&NOW, 2500, u64::MAX);
        for _ in 0..100_000 {
            let _kernel = scope!("kernel", stream = &npu, sample = 100);
            *NOW.lock().unwrap() += 20_000;
        }
    });
    let report = ended.report("r.json");
    let marks_ns = 2500 * row(&report, "kernel").timed;
    assert_eq!(time(&report, "kernel").total_ns, 2_000_000_000 + marks_ns);
}

#[test]
fn callees_that_overlap_or_outlast_their_caller_come_off_once() {
    static NOW: Mutex<u64> = Mutex::new(0);
    let (_registry, npu) = (exclusive(), Npu::stream(&NOW, 0, u64::MAX));
    let (launch, turn) = (|ns| *NOW.lock().unwrap() += ns, std::sync::Barrier::new(2));
    let (outer, inner) = (scope!("outer", stream = &npu), scope!("inner"));
    let parent = Parent::current();
    std::thread::scope(|threads| {
        launch(1);
        threads.spawn(|| {
            let _parent = parent.enter();
            let _job = scope!("job");
            let _ = (turn.wait(), turn.wait());
        });
        turn.wait();
        let sibling = scope!("sibling");
        launch(20);
        drop((sibling, inner));
        launch(300);
        turn.wait();
    });
    launch(4000);
    drop(outer);
    let report = gpu_timed::report();
    assert_eq!(
        ["outer", "outer/inner"].map(|path| time(&report, path).self_ns),
        [4000, 1]
    );
}
