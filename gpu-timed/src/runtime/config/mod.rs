//! Settings, from code and from the environment.

mod environment;
mod filter;

use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use once_cell::sync::Lazy;
use parking_lot::Mutex;

use crate::backend::nvtx;
use crate::base::signals;
use crate::base::state::lock_unless_stuck;
use crate::base::state::{self, State};
use crate::{export, scope};
pub(crate) use filter::Filter;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// So that a job that is killed keeps nearly all.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

/// What an annotation does.
///
/// ```
/// gpu_timed::Config::new().mode(gpu_timed::Mode::Nvtx).apply();
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Times calls and opens NVTX ranges.
    #[default]
    On,
    /// Nothing.
    Off,
    /// Opens NVTX ranges only.
    Nvtx,
}

/// Settings from code. Each has an environment variable, which wins where it is set.
///
/// ```
/// use std::time::Duration;
///
/// gpu_timed::Config::new()
///     .mode(gpu_timed::Mode::On)
///     .out(std::env::temp_dir().join("profile-{rank}.json"))
///     .quiet(true)
///     .budget(0.01)
///     .filter("model,-model::rope")
///     .timeout(Duration::from_secs(2))
///     .interval(Duration::from_secs(60))
///     .rank(0)
///     .apply();
/// ```
#[derive(Debug, Clone, Default)]
#[must_use = "nothing changes until `apply` is called"]
pub struct Config {
    mode: Option<Mode>,
    out: Option<Vec<PathBuf>>,
    quiet: Option<bool>,
    kernels: Option<bool>,
    signals: Option<bool>,
    debug_groups: Option<bool>,
    budget: Option<f64>,
    filter: Option<Filter>,
    timeout: Option<Duration>,
    interval: Option<Duration>,
    rank: Option<u32>,
}

impl Config {
    /// Settings that change nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// `GPU_TIMED`: what annotations do.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = Some(mode);
        self
    }

    /// `GPU_TIMED_OUT`: adds a file to write; its ending picks the format. The files of one
    /// `Config` replace those of an earlier one.
    pub fn out(mut self, path: impl Into<PathBuf>) -> Self {
        self.out.get_or_insert_default().push(path.into());
        self
    }

    /// `GPU_TIMED_QUIET`: whether to leave the table off standard error.
    pub fn quiet(mut self, quiet: bool) -> Self {
        self.quiet = Some(quiet);
        self
    }

    /// `GPU_TIMED_KERNELS`: whether to record each kernel, copy and fill under the call that launched it.
    ///
    /// On CUDA this loads CUPTI at the first timed call, and keeps other profilers from using it until
    /// the process ends. On OpenCL the kernels are the commands that are given to `opencl::track`.
    pub fn kernels(mut self, kernels: bool) -> Self {
        self.kernels = Some(kernels);
        self
    }

    /// `GPU_TIMED_SIGNALS`: whether to report before SIGINT or SIGTERM ends the process, which is
    /// the default on Unix. A signal that the program handles or ignores is always left alone.
    pub fn signals(mut self, signals: bool) -> Self {
        self.signals = Some(signals);
        self
    }

    /// `GPU_TIMED_DEBUG_GROUPS`: whether each call on a wgpu encoder or pass is also a debug
    /// group, for tools such as RenderDoc. This needs neither `attach` nor timestamps.
    ///
    /// Leave it off if a timed function finishes its encoder and goes on in a new one, because wgpu
    /// refuses to finish an encoder with an open group. The lavapipe of Mesa 22.3 can crash on debug
    /// groups in a debug build, whoever pushes them.
    pub fn debug_groups(mut self, debug_groups: bool) -> Self {
        self.debug_groups = Some(debug_groups);
        self
    }

    /// `GPU_TIMED_BUDGET`: the share of each thread's time that timing may take, `0.01` for 1%.
    /// Zero means no budget.
    ///
    /// The budget sets a rate for each row on each thread, from the measured cost of a timed call and
    /// from how often the row is called. It revises the rates at least every 100 ms. A new thread starts
    /// with those of one that has ended, so threads that each make a few calls are held to it too.
    pub fn budget(mut self, share: f64) -> Self {
        self.budget = Some(share);
        self
    }

    /// `GPU_TIMED_FILTER`: comma-separated prefixes of the function paths to time; `-prefix`
    /// leaves out. An empty list means all.
    pub fn filter(mut self, prefixes: &str) -> Self {
        self.filter = Some(Filter::parse(prefixes));
        self
    }

    /// `GPU_TIMED_TIMEOUT`: how long a report waits for the device.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// `GPU_TIMED_INTERVAL`: how often a background thread rewrites the files. Zero means never.
    /// Without it, all but a timeline are rewritten once a minute.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = Some(interval);
        self
    }

    /// This process's rank, for a job whose launcher does not put it in the environment. It also
    /// wins over the `SLURM_PROCID` that the workers of a batch script share.
    pub fn rank(mut self, rank: u32) -> Self {
        self.rank = Some(rank);
        self
    }

    /// Puts these settings in force. Those that were not given stay as they were.
    pub fn apply(mut self) {
        change(|sources| {
            if let Some(share) = self.budget.take_if(|share| !(0.0..1.0).contains(share)) {
                export::warn(&format!(
                    "Config::budget({share}) is ignored: it takes a share below 1, as in 0.01 for 1%"
                ));
            }
            self.drop_unknown_outputs("Config::out");
            sources.code = self.or(&sources.code);
            sources.prepare_outputs();
        });
    }

    fn or(&self, other: &Self) -> Self {
        Self {
            mode: self.mode.or(other.mode),
            out: self.out.as_ref().or(other.out.as_ref()).cloned(),
            quiet: self.quiet.or(other.quiet),
            kernels: self.kernels.or(other.kernels),
            signals: self.signals.or(other.signals),
            debug_groups: self.debug_groups.or(other.debug_groups),
            budget: self.budget.or(other.budget),
            filter: self.filter.as_ref().or(other.filter.as_ref()).cloned(),
            timeout: self.timeout.or(other.timeout),
            interval: self.interval.or(other.interval),
            rank: self.rank.or(other.rank),
        }
    }

    /// Warns now, and not after a week's run, of a file that will never be written.
    fn drop_unknown_outputs(&mut self, setting: &str) {
        let Some(paths) = &mut self.out else { return };
        paths.retain(|path| {
            let warn = |error: &_| export::warn(&format!("{setting}: {error}"));
            export::check_output(path).inspect_err(warn).is_ok()
        });
        // A later change of directory must not move the files.
        for path in paths.iter_mut() {
            if let Ok(absolute) = std::path::absolute(&path) {
                *path = absolute;
            }
        }
        self.out.take_if(|paths| paths.is_empty());
    }
}

/// Pauses or resumes timing and ranges. Calls already begun are still reported.
///
/// A call that begins in a pause is not counted, and still hands its stream on to its callees.
/// `false` always pauses; `true` does not override `GPU_TIMED=off`.
///
/// ```
/// gpu_timed::set_enabled(false);
/// drop(gpu_timed::scope!("unseen"));
/// gpu_timed::set_enabled(true);
/// assert!(gpu_timed::snapshot().rows.is_empty());
/// ```
pub fn set_enabled(enabled: bool) {
    change(|sources| {
        sources.paused = !enabled;
        sources
            .code
            .mode
            .take_if(|mode| enabled && *mode == Mode::Off);
    });
}

struct Sources {
    environment: Config,
    code: Config,
    /// The rank if neither of the above gives one.
    slurm_rank: Option<u32>,
    paused: bool,
    /// Whether the first timed call has been made.
    has_begun: bool,
}

static SOURCES: Lazy<Mutex<Sources>> = Lazy::new(|| {
    Mutex::new(Sources {
        environment: environment::read(),
        code: Config::new(),
        slurm_rank: environment::slurm_rank(),
        paused: false,
        has_begun: false,
    })
});

/// The settings in force.
pub(crate) struct Settings {
    pub mode: Mode,
    pub out: Vec<PathBuf>,
    pub quiet: bool,
    pub kernels: bool,
    pub signals: bool,
    pub debug_groups: bool,
    pub budget: Option<f64>,
    pub filter: Filter,
    pub timeout: Duration,
    /// As it was given, so zero for never.
    pub interval: Option<Duration>,
    pub rank: Option<u32>,
}

impl Sources {
    fn settings(&self) -> Settings {
        let config = self.environment.or(&self.code);
        Settings {
            mode: config.mode.unwrap_or_default(),
            out: config.out.unwrap_or_default(),
            quiet: config.quiet.unwrap_or(false),
            kernels: config.kernels.unwrap_or(false),
            signals: config.signals.unwrap_or(true),
            debug_groups: config.debug_groups.unwrap_or(false),
            budget: config.budget.filter(|&share| share > 0.0),
            filter: config.filter.unwrap_or_default(),
            timeout: config.timeout.unwrap_or(DEFAULT_TIMEOUT),
            interval: config.interval,
            rank: config.rank.or(self.slurm_rank),
        }
    }

    /// Claims the files' names and the signals. Before the first timed call that would be too early: more settings
    /// may follow, and the program may yet hand over to a forked child.
    fn prepare_outputs(&self) {
        static WARNED: Once = Once::new();
        if !self.has_begun || State::load().has(State::FINAL) {
            return;
        }
        let settings = self.settings();
        export::output::claim_names(&settings.out, settings.rank);
        match settings.signals && !(settings.quiet && settings.out.is_empty()) {
            true => signals::catch(super::exit::on_signal),
            false => signals::leave_alone(),
        }
        if settings.interval > Some(Duration::ZERO) && settings.out.is_empty() {
            WARNED.call_once(|| {
                export::warn(
                    "the interval (GPU_TIMED_INTERVAL or Config::interval) has no file to rewrite: \
                     name one with GPU_TIMED_OUT or Config::out",
                );
            });
        }
    }

    fn publish(&self) {
        let settings = self.settings();
        let mode = if self.paused {
            Mode::Off
        } else {
            settings.mode
        };
        let flags = [
            (State::TIMING, mode == Mode::On),
            (State::RANGES, mode != Mode::Off && nvtx::attached()),
            (State::PAUSED, self.paused && settings.mode == Mode::On),
            (State::KERNELS, mode == Mode::On && settings.kernels),
            (State::GROUPS, settings.debug_groups),
            (State::FILTER, !settings.filter.is_empty()),
            (
                State::TRACE,
                settings.out.iter().any(|path| export::is_trace(path)),
            ),
        ];
        let filter = settings.filter.clone();
        scope::configure(scope::CallSettings {
            budget: settings.budget,
            filter: Some(std::sync::Arc::new(move |function| filter.keeps(function))),
        });
        state::publish(flags.iter().filter(|flag| flag.1).map(|flag| flag.0).sum());
        let interval = Some(settings.interval.unwrap_or(DEFAULT_INTERVAL));
        super::interval::set(interval.filter(|it| !it.is_zero() && !settings.out.is_empty()));
    }
}

pub(crate) fn settings() -> Settings {
    SOURCES.lock().settings()
}

pub(crate) fn settings_at_exit() -> Option<Settings> {
    Some(lock_unless_stuck(&SOURCES)?.settings())
}

/// Reads the environment, if that is still to do, and tells the timed path.
pub(crate) fn publish() {
    SOURCES.lock().publish();
}

/// Called at the first timed call.
pub(super) fn begin() {
    let mut sources = SOURCES.lock();
    sources.has_begun = true;
    sources.prepare_outputs();
}

fn change(edit: impl FnOnce(&mut Sources)) {
    if state::is_forked() {
        return;
    }
    super::undisturbed(|| {
        let mut sources = SOURCES.lock();
        edit(&mut sources);
        sources.publish();
        let has_begun = sources.has_begun;
        drop(sources);
        // The calls that are open now may launch before another begins.
        if has_begun && State::load().has(State::KERNELS) {
            scope::record_kernels();
        }
    });
}
