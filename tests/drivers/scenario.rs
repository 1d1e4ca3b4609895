//! Runs each scenario in a child process, on the main thread, with the driver that it asks for.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpu_timed::Report;
use libtest_mimic::{Arguments, Trial};
use stand_in::Install;
use tempfile::TempDir;

/// Names the scenario that this process is the child for.
const CHILD: &str = "DRIVERS_SCENARIO";

/// A child that takes this long has deadlocked.
const PATIENCE: Duration = Duration::from_secs(300);

type Check = Arc<dyn Fn(&Outcome) + Send + Sync>;

pub struct Scenario {
    name: String,
    program: Box<dyn Fn() + Send + Sync>,
    driver: Install,
    /// Where it runs, each a test of its own.
    places: Vec<Place>,
    needs: Option<&'static str>,
    variables: Vec<(&'static str, &'static str)>,
    /// The exit status, or minus the signal.
    status: i32,
    checks: Vec<Check>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    StandIn,
    Valgrind,
    /// On the machine's own libraries, where that takes no GPU.
    System,
    Gpu,
    TwoGpus,
}

/// What a child left behind.
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    /// Its working directory.
    folder: TempDir,
}

/// A scenario that needs the stand-in, named for its function.
pub fn stand_in(program: impl Fn() + Send + Sync + 'static) -> Scenario {
    let path = std::any::type_name_of_val(&program);
    Scenario {
        name: path.trim_start_matches("drivers::").to_owned(),
        program: Box::new(program),
        driver: Install::cuda(),
        places: vec![Place::StandIn],
        needs: None,
        variables: Vec::new(),
        status: 0,
        checks: Vec::new(),
    }
}

/// A scenario that holds on the stand-in and on a real GPU alike.
pub fn anywhere(program: impl Fn() + Send + Sync + 'static) -> Scenario {
    stand_in(program).also(Place::Gpu)
}

/// As [`anywhere`], with two devices.
pub fn two_gpus(program: impl Fn() + Send + Sync + 'static) -> Scenario {
    stand_in(program).also(Place::TwoGpus)
}

/// A scenario with no stand-in on the library path.
pub fn system(program: impl Fn() + Send + Sync + 'static) -> Scenario {
    Scenario {
        places: vec![Place::System],
        ..stand_in(program)
    }
}

impl Scenario {
    fn also(mut self, place: Place) -> Self {
        self.places.push(place);
        self
    }

    pub fn also_under_valgrind(self) -> Self {
        self.also(Place::Valgrind)
    }

    pub fn only_on_the_stand_in(self) -> Self {
        Self {
            places: vec![Place::StandIn],
            ..self
        }
    }

    /// Names a scenario whose program is a closure.
    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..self
        }
    }

    /// Tells apart several scenarios of one function.
    pub fn case(mut self, case: impl std::fmt::Display) -> Self {
        self.name = format!("{}::{case}", self.name);
        self
    }

    pub fn driver(self, driver: Install) -> Self {
        Self { driver, ..self }
    }

    /// Marks it ignored, since a machine with only Rust lacks `what`.
    pub fn needs(self, what: &'static str) -> Self {
        Self {
            needs: Some(what),
            ..self
        }
    }

    pub fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.variables.push((name, value));
        self
    }

    pub fn exits(self, status: i32) -> Self {
        Self { status, ..self }
    }

    /// Adds a check that the parent makes once the child has ended.
    pub fn then(mut self, check: impl Fn(&Outcome) + Send + Sync + 'static) -> Self {
        self.checks.push(Arc::new(check));
        self
    }

    fn trial(self: &Arc<Self>, place: Place) -> Trial {
        let (prefix, needs) = match place {
            Place::StandIn => ("stand_in", self.needs),
            Place::System => ("system", self.needs),
            Place::Valgrind => ("valgrind", Some("valgrind")),
            Place::Gpu => ("hardware", Some("a GPU")),
            Place::TwoGpus => ("hardware::two_gpus", Some("two GPUs")),
        };
        let scenario = Arc::clone(self);
        let run = move || {
            scenario.run(place);
            Ok(())
        };
        let trial = Trial::test(format!("{prefix}::{}", self.name), run);
        match needs {
            Some(what) => trial
                .with_ignored_flag(true)
                .with_kind(format!("needs {what}")),
            None => trial,
        }
    }

    fn command(&self, place: Place, folder: &TempDir) -> Command {
        let this = std::env::current_exe().unwrap();
        let mut command = Command::new(&this);
        if place == Place::Valgrind {
            command = Command::new("valgrind");
            command
                .args(["--quiet", "--error-exitcode=99", "--fair-sched=yes"])
                .arg(this);
        }
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"GPU_TIMED") {
                command.env_remove(name);
            }
        }
        if matches!(place, Place::StandIn | Place::Valgrind) {
            command.envs(self.driver.write(folder.path()).unwrap());
        }
        command
            .env(CHILD, &self.name)
            .envs(self.variables.iter().copied());
        command.current_dir(folder).stdin(Stdio::null());
        command
    }

    fn run(&self, place: Place) {
        let folder = TempDir::new().unwrap();
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| folder.path().join(name));
        let mut command = self.command(place, &folder);
        command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap());
        let status =
            finish(&mut command).and_then(|end| end.code().or(end.signal().map(|signal| -signal)));
        let [stdout, stderr] = [stdout, stderr].map(|path| fs::read_to_string(path).unwrap());

        assert!(
            status == Some(self.status),
            "status {status:?}, not {}\n{stdout}{stderr}",
            self.status
        );
        if soaking() {
            print!("{stdout}");
        }
        // A child's own child can break a rule without changing the status.
        let allowed = self.status == stand_in::FORBIDDEN_STATUS;
        assert!(allowed || !stderr.contains(stand_in::FORBIDDEN), "{stderr}");
        let outcome = Outcome {
            stdout,
            stderr,
            folder,
        };
        for check in &self.checks {
            check(&outcome);
        }
    }
}

/// Whether the scenarios about long runs take their full length: an hour, or 100 million calls.
pub fn soaking() -> bool {
    std::env::var_os("SOAK").is_some()
}

/// `None` if the child had to be killed.
fn finish(command: &mut Command) -> Option<ExitStatus> {
    let (mut child, started) = (command.spawn().unwrap(), Instant::now());
    while started.elapsed() < PATIENCE || soaking() {
        if let Some(status) = child.try_wait().unwrap() {
            return Some(status);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    None
}

impl Outcome {
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// How many tables the child printed.
    pub fn tables(&self) -> usize {
        self.stderr
            .lines()
            .filter(|line| line.starts_with("gpu-timed  "))
            .count()
    }

    /// The child's `report.json`.
    pub fn report(&self) -> Report {
        let file = File::open(self.file("report.json"))
            .unwrap_or_else(|_| panic!("no report: {}", self.stderr));
        Report::read(file).unwrap()
    }
}

pub fn main(scenarios: Vec<Scenario>) {
    if let Ok(name) = std::env::var(CHILD) {
        let scenario = scenarios.into_iter().find(|scenario| scenario.name == name);
        return (scenario.unwrap().program)();
    }
    let mut trials = Vec::new();
    for scenario in scenarios.into_iter().map(Arc::new) {
        trials.extend(scenario.places.iter().map(|&place| scenario.trial(place)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
