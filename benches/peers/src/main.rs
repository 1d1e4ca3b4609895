//! The benchmark behind `docs/performance.md`. It prints Markdown, and runs on Linux.

mod budget;
mod build;
mod cuda;
mod device;
mod host;
mod measure;
mod opencl;
mod peers;
mod scale;
mod shapes;
mod stalls;
mod stand_in;

use std::process::{Command, ExitCode};
use std::{env, fs, thread};

use clap::{Parser, ValueEnum};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures what gpu-timed costs, beside its peers and hand-written timing.
#[derive(Parser)]
struct Arguments {
    /// What to measure. With none: everything that this machine can.
    sections: Vec<Section>,
    /// Compare only the cases whose name contains this, such as "timed call" or "switched off".
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Measure in this process, which is fresh.
    #[arg(long, hide = true)]
    child: Option<Section>,
    #[arg(long, hide = true)]
    probe: Option<scale::Probe>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// A call on the host clock, against hotpath, tracing, puffin and Tracy
    Host,
    /// The same with a CUDA driver loaded and no context: the machine's own, or else the stand-in
    HostWithDriver,
    /// The same with two threads on one function
    Threads,
    /// The same in CPU time, with the work that profilers put off
    Cpu,
    /// A call on the first OpenCL device, against hand-written markers
    Opencl,
    /// A call on the first CUDA device, against hand-written events, and the 1% budget
    Cuda,
    /// The same on the stand-in driver, and the driver calls made
    StandIn,
    /// Memory, the first call, and a large report
    Scale,
    /// The worst call while another thread takes snapshots of 16,384 rows
    Stalls,
    /// A clean release build, against hotpath's (about two minutes)
    Build,
}

impl Section {
    fn measure(self) -> Result {
        match self {
            Self::Host => host::run(1, "Host clock, one thread"),
            Self::HostWithDriver => host::run_with_driver(),
            Self::Threads => host::run(2, "Host clock, two threads on one function"),
            Self::Cpu => host::run_with_deferred_work(),
            Self::Opencl => opencl::run(),
            Self::Cuda => cuda::run(),
            Self::StandIn => stand_in::run(),
            Self::Scale => scale::run(),
            Self::Stalls => stalls::run(),
            Self::Build => build::run(),
        }
    }

    /// Each section gets a process, so that no peer's thread or earlier row is in its figures.
    fn spawn(self) -> Result {
        let mut child = this_program("--child", self)?;
        child.args(measure::ONLY.get().map(|part| format!("--only={part}")));
        let folder = tempfile::tempdir()?;
        let needs_a_driver = matches!(self, Self::HostWithDriver | Self::Stalls);
        if self == Self::StandIn || needs_a_driver && !cuda::has_driver() {
            child.envs(::stand_in::Install::cuda().write(folder.path())?);
        }
        let status = child.status()?;
        Ok(status.success().then_some(()).ok_or(status.to_string())?)
    }
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap().get_name().to_owned()
}

/// This program again, with none of the user's settings for gpu-timed or its peers.
fn this_program(option: &str, value: impl ValueEnum) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    for (name, _) in env::vars_os() {
        let is_under = |prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if ["GPU_TIMED", "HOTPATH", "TRACY"].into_iter().any(is_under) {
            command.env_remove(name);
        }
    }
    command.arg(option).arg(name(&value));
    Ok(command)
}

fn print_machine() -> Result {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find(|line| line.starts_with("model name"));
    let model = model.and_then(|line| line.split_once(": "));
    let model = model.map_or(env::consts::ARCH, |(_, model)| model);
    let cores = thread::available_parallelism()?;
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    println!("{model}, {cores} cores, load average {load} at the start.");
    Ok(())
}

fn run(arguments: &Arguments) -> Result {
    if cfg!(debug_assertions) {
        return Err("build with --release".into());
    }
    if let Some(part) = &arguments.only {
        measure::ONLY.get_or_init(|| part.clone());
    }
    if let Some(probe) = arguments.probe {
        return probe.print();
    }
    if let Some(section) = arguments.child {
        gpu_timed::Config::new().quiet(true).apply();
        return section.measure();
    }
    print_machine()?;
    if !arguments.sections.is_empty() {
        return arguments
            .sections
            .iter()
            .try_for_each(|section| section.spawn());
    }
    for section in Section::value_variants() {
        if let Err(error) = section.spawn() {
            eprintln!("`{}` was not measured ({error}).", name(section));
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(&Arguments::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("peers: {error}");
    ExitCode::FAILURE
}
