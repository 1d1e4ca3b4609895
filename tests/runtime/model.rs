//! Random programs, run on the product and on a model that keeps a plain list of every call.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use gpu_timed::report::{Reason, StreamSource};
use gpu_timed::{Guard, Report, mock, scope};

use crate::common::exclusive;

const THREADS: usize = 3;
const SITES: usize = 4;
/// The device of each stream.
const DEVICES: [u32; 3] = [0, 0, 1];

enum Order {
    Enter(usize, Option<mock::Stream>),
    /// Drops the guard at this index, in a panic or not.
    Leave(usize, bool),
}

/// The first two sites name a stream, and the others inherit one.
fn enter(site: usize, stream: Option<mock::Stream>) -> Guard {
    match site {
        0 => scope!("0", stream = stream),
        1 => scope!("1", stream = stream),
        2 => scope!("2"),
        _ => scope!("3"),
    }
}

fn obey(orders: mpsc::Receiver<Order>, done: mpsc::Sender<()>) {
    let mut guards = Vec::new();
    for order in orders {
        match order {
            Order::Enter(site, stream) => guards.push(enter(site, stream)),
            Order::Leave(index, false) => drop(guards.remove(index)),
            Order::Leave(index, true) => {
                let guard = guards.remove(index);
                let unwind = move || {
                    let _guard = guard;
                    std::panic::resume_unwind(Box::new(()))
                };
                std::panic::catch_unwind(unwind).unwrap_err();
            }
        }
        done.send(()).unwrap();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Open,
    /// On a stream, it has a time once the clock gets to its end.
    Ends(u64),
    Untimed(Reason),
}

struct Call {
    site: usize,
    is_recursive: bool,
    /// What its callees are listed under.
    path: Vec<String>,
    source: StreamSource,
    stream: Option<usize>,
    start: u64,
    fate: Fate,
    forgotten: bool,
}

/// A guard that a thread holds.
#[derive(Default)]
struct Held {
    /// The call, until it or a caller ends. None for a paused one, or one right inside itself.
    call: Option<usize>,
    /// The stream, or the host, that it makes current.
    current: Option<Option<usize>>,
}

struct Lane {
    real: mock::Stream,
    device: u32,
    busy_until: u64,
    failed: bool,
}

#[derive(Default)]
struct Model {
    now: u64,
    paused: bool,
    lanes: Vec<Lane>,
    calls: Vec<Call>,
    held: [Vec<Held>; THREADS],
    recursive: u64,
}

/// For each path, device and source: the timed calls, their total on a device, and the untimed.
type Rows = BTreeMap<(Vec<String>, Option<u32>, StreamSource), (u64, u64, BTreeMap<Reason, u64>)>;

impl Model {
    fn position(&self, stream: Option<usize>) -> u64 {
        stream.map_or(0, |stream| self.lanes[stream].busy_until.max(self.now))
    }

    fn has_failed(&self, stream: Option<usize>) -> bool {
        stream.is_some_and(|stream| self.lanes[stream].failed)
    }

    fn enter(&mut self, thread: usize, site: usize, stream: Option<usize>) -> Held {
        let held = &self.held[thread];
        let current = (site < 2).then_some(stream);
        if self.paused {
            return Held {
                call: None,
                current,
            };
        }
        let (stream, source) = match (current, held.iter().rev().find_map(|held| held.current)) {
            (Some(stream), _) => (stream, StreamSource::Option),
            (None, Some(stream)) => (stream, StreamSource::Current),
            (None, None) => (None, StreamSource::None),
        };
        let open = || held.iter().filter_map(|held| Some(&self.calls[held.call?]));
        let is_outer =
            |call: &Call| (call.site, call.stream, call.forgotten) == (site, stream, false);
        let is_recursive = open().any(is_outer);
        self.recursive += u64::from(is_recursive);
        if (open().rev().take_while(|call| call.site == site)).any(is_outer) {
            return Held {
                call: None,
                current,
            };
        }
        let mut path = open()
            .next_back()
            .map_or(Vec::new(), |caller| caller.path.clone());
        if !is_recursive {
            // On another stream, the call goes beside a caller that is the same function.
            path.truncate(
                path.iter()
                    .take_while(|name| **name != site.to_string())
                    .count(),
            );
            path.push(site.to_string());
        }
        let fate = if self.has_failed(stream) {
            Fate::Untimed(Reason::Error)
        } else {
            Fate::Open
        };
        let start = self.position(stream);
        self.calls.push(Call {
            site,
            is_recursive,
            path,
            source,
            stream,
            start,
            fate,
            forgotten: false,
        });
        Held {
            call: Some(self.calls.len() - 1),
            current,
        }
    }

    fn end(&mut self, call: usize, fate: Fate) {
        if self.calls[call].fate == Fate::Open {
            self.calls[call].fate = fate;
        }
    }

    fn leave(&mut self, thread: usize, index: usize, panics: bool) {
        let held = self.held[thread].remove(index);
        if held.call.is_some() || held.current.is_some() {
            for above in index..self.held[thread].len() {
                if let Some(call) = self.held[thread][above].call {
                    self.held[thread][above] = Held::default();
                    self.end(call, Fate::Untimed(Reason::Invalid));
                }
            }
        }
        if let Some(call) = held.call {
            let stream = self.calls[call].stream;
            let fails = panics || self.has_failed(stream);
            self.end(
                call,
                if fails {
                    Fate::Untimed(Reason::Error)
                } else {
                    Fate::Ends(self.position(stream))
                },
            );
        }
    }

    fn fail(&mut self, stream: usize) {
        self.lanes[stream].failed = true;
        for call in self
            .calls
            .iter_mut()
            .filter(|call| call.stream == Some(stream))
        {
            if matches!(call.fate, Fate::Ends(end) if end > self.now) {
                call.fate = Fate::Untimed(Reason::Error);
            }
        }
    }

    fn rows(&self) -> Rows {
        let mut rows = Rows::new();
        for call in self
            .calls
            .iter()
            .filter(|call| !call.forgotten && !call.is_recursive)
        {
            let device = call.stream.map(|stream| self.lanes[stream].device);
            let (timed, total, untimed) = rows
                .entry((call.path.clone(), device, call.source))
                .or_default();
            match call.fate {
                Fate::Ends(end) if end <= self.now => {
                    (*timed, *total) = (*timed + 1, *total + end - call.start)
                }
                Fate::Ends(_) | Fate::Open => *untimed.entry(Reason::Pending).or_default() += 1,
                Fate::Untimed(reason) => *untimed.entry(reason).or_default() += 1,
            }
        }
        rows
    }

    #[track_caller]
    fn check(&self, report: Report, seed: u64) {
        assert_eq!(
            report
                .rows
                .iter()
                .map(|row| row.recursive_calls)
                .sum::<u64>(),
            self.recursive,
            "seed {seed}"
        );
        let rows = report
            .rows
            .into_iter()
            .filter(|row| row.calls > 0)
            .map(|row| {
                assert_eq!(row.time.is_some(), row.timed > 0);
                let total = row
                    .time
                    .filter(|_| row.device.is_some())
                    .map_or(0, |time| time.total_ns);
                (
                    (row.path, row.device, row.stream_source),
                    (row.timed, total, row.untimed),
                )
            });
        assert_eq!(rows.collect::<Rows>(), self.rows(), "seed {seed}");
    }
}

fn play(seed: u64, tell: impl Fn(usize, Order)) {
    let (mut random, clock, mut model) = (
        fastrand::Rng::with_seed(seed),
        mock::Clock::new(),
        Model::default(),
    );
    let lane = |device| Lane {
        real: clock.stream(device),
        device,
        busy_until: 0,
        failed: false,
    };
    model.lanes.extend(DEVICES.map(lane));
    let mut in_use = [0, 1, 2];
    for _ in 0..600 {
        let (thread, which) = (random.usize(..THREADS), random.usize(..in_use.len()));
        let (stream, depth) = (in_use[which], model.held[thread].len());
        match random.u32(..200) {
            0..60 => {
                let (site, stream) = (
                    random.usize(..SITES),
                    Some(stream).filter(|_| random.u32(..8) > 0),
                );
                tell(
                    thread,
                    Order::Enter(site, stream.map(|stream| model.lanes[stream].real.clone())),
                );
                let held = model.enter(thread, site, stream);
                model.held[thread].push(held);
            }
            60..130 if depth > 0 => {
                let index = if random.u32(..10) == 0 {
                    random.usize(..depth)
                } else {
                    depth - 1
                };
                let panics = random.u32(..15) == 0;
                tell(thread, Order::Leave(index, panics));
                model.leave(thread, index, panics);
            }
            130..165 => {
                let ns = random.u64(..5000);
                model.lanes[stream].real.launch(Duration::from_nanos(ns));
                model.lanes[stream].busy_until = model.position(Some(stream)) + ns;
            }
            165..188 => {
                let ns = random.u64(..3000);
                clock.advance(Duration::from_nanos(ns));
                model.now += ns;
            }
            188..192 => model.check(gpu_timed::snapshot(), seed),
            192..197 => {
                model.paused = random.u32(..4) == 0;
                gpu_timed::set_enabled(!model.paused);
            }
            197 => {
                gpu_timed::reset();
                model
                    .calls
                    .iter_mut()
                    .for_each(|call| call.forgotten = true);
                model.recursive = 0;
            }
            198 => {
                // What has finished unread is lost with the stream, so it is read first.
                model.check(gpu_timed::snapshot(), seed);
                model.lanes[stream].real.fail();
                model.fail(stream);
            }
            199 => {
                in_use[which] = model.lanes.len();
                model.lanes.push(lane(DEVICES[which]));
            }
            _ => {}
        }
    }
    for thread in 0..THREADS {
        for index in (0..model.held[thread].len()).rev() {
            tell(thread, Order::Leave(index, false));
            model.leave(thread, index, false);
        }
    }
    model.now = u64::MAX;
    model.check(gpu_timed::report(), seed);
}

#[test]
fn random_programs_agree_with_the_model() {
    for seed in 0..100 {
        let _registry = exclusive();
        std::thread::scope(|threads| {
            let (done, finished) = mpsc::channel();
            let workers = [(); THREADS].map(|()| {
                let ((orders, received), done) = (mpsc::channel(), done.clone());
                threads.spawn(move || obey(received, done));
                orders
            });
            play(seed, |thread, order| {
                workers[thread].send(order).unwrap();
                finished.recv().unwrap();
            });
        });
    }
}
