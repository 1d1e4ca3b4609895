//! The driver's state and rules, shared by the CUDA and HIP entry points.

pub mod capture;
pub mod clock;
mod context;
mod event;
mod graph;
mod green;
mod handles;
pub mod kernels;
mod memory;
mod rocm;
mod schedule;
pub mod status;
mod stream;
pub mod thread;
pub mod tracing;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

pub use handles::Handle;
use handles::Table;
pub use schedule::Moment;
pub use status::{Result, Status};

use crate::{FORBIDDEN, FORBIDDEN_STATUS, install};

pub struct Driver {
    pub version: Option<i32>,
    pub stub: bool,
    phase: Phase,
    pub clock: clock::Clock,
    schedule: schedule::Schedule,
    last_id: u64,
    event_error_ppm: i32,
    latency_ns: u64,
    queue_depth: Option<usize>,
    /// How many queues a device has for the streams of each priority, if they have to share.
    hardware_queues: Option<usize>,

    pub devices: Vec<context::Device>,
    pub contexts: Table<context::Context>,
    greens: Table<green::Green>,
    pub streams: Table<stream::Stream>,
    pub events: Table<event::Event>,
    pub modules: Table<kernels::Module>,
    captures: BTreeMap<u64, capture::Capture>,
    graphs: Table<graph::Graph>,
    user_objects: Table<graph::UserObject>,
    /// User objects of destroyed graphs, to release when the last launch has ended.
    retiring: Vec<(Moment, Handle)>,

    pub card: Option<crate::Card>,
    /// Events that have been recorded and not flushed, with their streams, if the driver holds them.
    held: Option<Vec<(Handle, Handle)>>,
    /// HIP's allocations, and their sizes.
    pub allocations: BTreeMap<usize, usize>,
    /// What the running call has to tell a profiler, if one listens.
    pub news: Option<Vec<tracing::News>>,
    pub drops_records: bool,

    pub calls: BTreeMap<&'static str, u64>,
    pub fences: u64,
    pub event_limit: usize,
    pub elapsed_ms: Option<f32>,
    pub record_cost_ns: u64,
    pub query_stall_ns: u64,
}

#[derive(Clone, Copy)]
enum Phase {
    Loaded,
    Running,
    ShutDown,
}

static FORKED: AtomicBool = AtomicBool::new(false);

pub fn lock() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| Mutex::new(Driver::new()));
    DRIVER.lock().unwrap()
}

/// Begins a call of an entry point.
pub fn enter(entry_point: &'static str) -> MutexGuard<'static, Driver> {
    thread::ENTRY_POINT.set(entry_point);
    if FORKED.load(Relaxed) {
        forbidden("a call in the child of a fork");
    }
    if thread::IN_CALLBACK.get() {
        forbidden("a call from a user object's destructor");
    }
    let mut driver = lock();
    *driver.calls.entry(entry_point).or_default() += 1;
    driver.advance();
    driver.flush_for(entry_point);
    driver
}

/// Blocks until `work` has ended or its context has faulted.
pub fn wait(context: Handle, work: &[Moment]) -> Result {
    loop {
        let mut driver = lock();
        driver.advance();
        driver.running()?;
        driver.healthy(context)?;
        if work.iter().all(Moment::has_passed) {
            return Ok(());
        }
        drop(driver);
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// Exit handlers that were registered before this call find the driver shut down.
pub fn shut_down_at_exit() {
    extern "C" fn shut_down() {
        if !FORKED.load(Relaxed) {
            lock().phase = Phase::ShutDown;
        }
    }
    // SAFETY: it is a plain function, which glibc forgets if this library is unloaded.
    unsafe { libc::atexit(shut_down) };
}

/// Ends the process, since an error code could be ignored.
pub fn forbidden(what: &str) -> ! {
    let line = format!("{FORBIDDEN} {}: {what}\n", thread::ENTRY_POINT.get());
    let _ = std::io::stderr().write_all(line.as_bytes());
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(FORBIDDEN_STATUS) }
}

impl Driver {
    fn new() -> Self {
        let number = |name| {
            std::env::var(name)
                .ok()
                .map(|text| text.parse::<i32>().unwrap())
        };
        let reuse = number(install::FRESH_HANDLES).is_none();
        let devices = 0..number(install::DEVICES).unwrap_or(2);
        let mut contexts = Table::new("context", 1, reuse);
        Self {
            version: number(install::VERSION),
            stub: number(install::STUB).is_some(),
            phase: Phase::Loaded,
            clock: clock::Clock::new(number(install::DRIFT_PPM).unwrap_or(0).into()),
            schedule: schedule::Schedule::default(),
            last_id: 0,
            event_error_ppm: number(install::EVENT_ERROR_PPM).unwrap_or(0),
            latency_ns: number(install::LATENCY_NS).unwrap_or(0) as u64,
            queue_depth: number(install::QUEUE_DEPTH).map(|depth| depth as usize),
            hardware_queues: number(install::HARDWARE_QUEUES).map(|count| count as usize),
            devices: devices
                .map(|at| context::Device::new(at as usize, &mut contexts))
                .collect(),
            contexts,
            greens: Table::new("green context", 7, reuse),
            streams: Table::new("stream", 2, reuse),
            events: Table::new("event", 3, reuse),
            modules: Table::new("module", 4, reuse),
            captures: BTreeMap::new(),
            graphs: Table::new("graph", 5, reuse),
            user_objects: Table::new("user object", 6, reuse),
            retiring: Vec::new(),
            card: crate::CARDS
                .into_iter()
                .find(|card| std::env::var(install::CARD).as_deref() == Ok(card.name)),
            held: number(install::HOLDS_COMMANDS).map(|_| Vec::new()),
            allocations: BTreeMap::new(),
            news: None,
            drops_records: false,
            calls: BTreeMap::new(),
            fences: 0,
            event_limit: usize::MAX,
            elapsed_ms: None,
            record_cost_ns: 0,
            query_stall_ns: 0,
        }
    }

    pub fn init(&mut self) -> Result {
        extern "C" fn forked() {
            FORKED.store(true, Relaxed);
        }
        if self.devices.is_empty() {
            return Err(Status::NoDevice);
        }
        if let Phase::Loaded = self.phase {
            self.phase = Phase::Running;
            shut_down_at_exit();
            // SAFETY: it is a plain function, which glibc forgets if this library is unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(forked)) };
        }
        self.running()
    }

    pub fn running(&self) -> Result {
        match self.phase {
            Phase::Loaded => Err(Status::NotInitialized),
            Phase::Running => Ok(()),
            Phase::ShutDown => Err(Status::Deinitialized),
        }
    }

    pub fn advance(&mut self) {
        self.schedule.advance(&self.clock);
        self.release_retired();
    }

    /// Unlike a handle, an id is never given out again.
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
