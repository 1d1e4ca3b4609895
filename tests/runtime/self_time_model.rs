//! Random programs with every kind of call. Each function's self time must be what it launched.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use gpu_timed::{Parent, gpu_timed, mock, scope};

use crate::common::exclusive;

/// It may give a job that is to run right after it, and that it has begun.
struct Job<'a>(Pin<Box<dyn Future<Output = Next<'a>> + Send + 'a>>);
type Next<'a> = Option<Job<'a>>;

struct Program {
    random: Mutex<fastrand::Rng>,
    /// Each has a clock of its own, so that neither is ever idle.
    streams: [mock::Stream; 2],
    steps_left: AtomicU32,
    resets: AtomicU32,
    launched: Mutex<BTreeMap<&'static str, u64>>,
}

/// The innermost call.
#[derive(Clone, Copy)]
struct Inside {
    /// `None` for one that will have no time.
    name: Option<&'static str>,
    stream: usize,
    resets: u32,
    depth: u32,
}

async fn yield_now() {
    let mut has_yielded = false;
    let poll = |_: &mut Context| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    };
    std::future::poll_fn(poll).await;
}

fn poll<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn on_another_thread<T: Send>(parent: Parent, work: impl FnOnce() -> T + Send) -> T {
    let entered = || {
        let _parent = parent.enter();
        work()
    };
    std::thread::scope(|threads| threads.spawn(entered).join().unwrap())
}

macro_rules! task {
    ($name:ident) => {
        #[gpu_timed(stream = program.streams[inside.stream], label = label)]
        fn $name<'a>(
            program: &'a Program,
            inside: Inside,
            label: u32,
        ) -> Pin<Box<dyn Future<Output = Next<'a>> + Send + 'a>> {
            Box::pin(program.async_body(inside))
        }
    };
}
task!(x);
task!(y);

#[gpu_timed(stream = program.streams[inside.stream])]
async fn dropped(program: &Program, inside: Inside) {
    program.step(inside);
    std::future::pending().await
}

impl Program {
    fn draw(&self, below: u32) -> u32 {
        self.random.lock().unwrap().u32(..below)
    }

    fn goes_on(&self, inside: Inside) -> bool {
        let take = || {
            self.steps_left
                .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        };
        self.draw(4 + inside.depth) < 4 && take().is_ok()
    }

    fn callee(&self, name: Option<&'static str>, caller: Inside) -> Inside {
        Inside {
            name,
            stream: caller.stream ^ usize::from(self.draw(6) == 0),
            resets: self.resets.load(Relaxed),
            depth: caller.depth + 1,
        }
    }

    fn launch(&self, inside: Inside) {
        let ns = u64::from(1 + self.draw(10_000));
        self.streams[inside.stream].launch(Duration::from_nanos(ns));
        if let Some(name) = inside
            .name
            .filter(|_| inside.resets == self.resets.load(Relaxed))
        {
            *self.launched.lock().unwrap().entry(name).or_default() += ns;
        }
    }

    /// Gives the call as a parent too.
    fn call(&self, caller: Inside) -> (Next<'_>, Option<Parent>) {
        let name = ["a", "b", "c"][self.draw(3) as usize];
        let inside = self.callee(Some(name), caller);
        let stream = &self.streams[inside.stream];
        let _call = match name {
            "a" => scope!("a", stream = stream),
            "b" => scope!("b", stream = stream),
            _ => scope!("c", stream = stream, label = self.draw(3)),
        };
        self.launch(inside);
        while self.goes_on(inside) {
            self.step(inside);
        }
        let next = match self.draw(12) {
            0 => Some(self.start(inside)),
            1 => self.call(inside).0,
            _ => None,
        };
        (next, (self.draw(8) == 0).then(Parent::current))
    }

    fn start(&self, caller: Inside) -> Job<'_> {
        Job(match self.draw(2) {
            0 => x(self, self.callee(Some("x"), caller), 0),
            _ => y(self, self.callee(Some("y"), caller), self.draw(2)),
        })
    }

    async fn async_body(&self, inside: Inside) -> Next<'_> {
        self.launch(inside);
        while self.goes_on(inside) {
            match self.draw(3) {
                0 => yield_now().await,
                1 => self.step(inside),
                _ => {
                    let mut next = Some(self.start(inside));
                    while let Some(job) = next {
                        next = job.0.await;
                    }
                }
            }
        }
        (self.draw(3) == 0).then(|| self.start(inside))
    }

    fn finish<'a>(&'a self, mut next: Next<'a>) {
        while let Some(Job(job)) = &mut next {
            let polled = match self.draw(8) {
                0 => on_another_thread(Parent::current(), || poll(job.as_mut())),
                _ => poll(job.as_mut()),
            };
            if let Poll::Ready(after) = polled {
                next = after;
            }
        }
    }

    /// Deeper than a path can be, and with more labels than a function can have.
    fn descend(&self, caller: Inside, levels: u32) {
        let inside = Inside {
            depth: 20,
            ..self.callee(Some("deep"), caller)
        };
        let _call = scope!(
            "deep",
            stream = self.streams[inside.stream],
            label = self.draw(400)
        );
        self.launch(inside);
        match levels {
            0 => self.step(inside),
            _ => self.descend(inside, levels - 1),
        }
    }

    fn step(&self, inside: Inside) {
        match self.draw(200) {
            0..40 => self.launch(inside),
            40..130 => {
                let (next, parent) = self.call(inside);
                self.finish(next);
                if let Some(ended) = parent {
                    on_another_thread(ended, || self.finish(self.call(inside).0));
                }
            }
            130..160 => self.finish(Some(self.start(inside))),
            160..172 => on_another_thread(Parent::current(), || self.finish(self.call(inside).0)),
            172..180 if inside.name.is_some() => {
                let fails = || {
                    let inside = self.callee(None, inside);
                    let _call = scope!("fails", stream = self.streams[inside.stream]);
                    self.launch(inside);
                    drop(scope!("before the panic"));
                    resume_unwind(Box::new(()))
                };
                catch_unwind(AssertUnwindSafe(fails)).unwrap_err();
            }
            180..188 => {
                let future = std::pin::pin!(dropped(self, self.callee(None, inside)));
                assert!(poll(future).is_pending());
            }
            188..194 => gpu_timed::flush(),
            194..197 if inside.depth < 20 => self.descend(inside, 90),
            197 => {
                gpu_timed::reset();
                self.resets.fetch_add(1, Relaxed);
                self.launched.lock().unwrap().clear();
            }
            _ => {}
        }
    }
}

#[test]
fn every_function_has_the_self_time_that_it_launched() {
    for seed in 0..300 {
        let _registry = exclusive();
        let program = Program {
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            streams: [(); 2].map(|()| mock::Clock::new().stream(0)),
            steps_left: AtomicU32::new(1 + seed as u32 % 150),
            resets: AtomicU32::new(0),
            launched: Mutex::default(),
        };
        let outside = Inside {
            name: None,
            stream: 0,
            resets: 0,
            depth: 0,
        };
        while program.goes_on(outside) {
            program.step(outside);
        }
        let (report, mut found) = (gpu_timed::report(), BTreeMap::<_, u64>::new());
        for row in &report.rows {
            let name = row.path.last().unwrap().split(" [").next().unwrap();
            if let Some(time) = row.time.as_ref().filter(|time| time.self_ns > 0) {
                *found.entry(name).or_default() += time.self_ns;
            }
        }
        assert_eq!(found, *program.launched.lock().unwrap(), "seed {seed}");
    }
}
