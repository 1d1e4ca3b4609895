//! A program that does what a test tells it, one step at a time, so that no test depends on speed.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use gpu_timed::{Config, Report, scope};
use tempfile::TempDir;

const CHILD: &str = "OUTPUTS_TEST_CHILD";
const DONE: &str = "step done";

pub struct Folder(TempDir);

pub struct Program {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Folder {
    /// Each test starts with this. In a process that [`Self::start`] made, it is the program.
    pub fn new() -> Self {
        if env::var_os(CHILD).is_some() {
            // A shell starts a background job, and so perhaps these tests, with SIGINT ignored.
            // SAFETY: the default action runs no code.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
            for line in std::io::stdin().lines() {
                line.unwrap().split_whitespace().for_each(step);
                println!("\n{DONE}");
            }
            std::process::exit(0);
        }
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Starts the program with `NAME=value` pairs as its environment, and has it take `steps`.
    pub fn start(&self, variables: &str, steps: &str) -> Program {
        let pairs = variables.split_whitespace();
        let mut child = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact"])
            .args(["--include-ignored", "--nocapture"])
            .env_clear()
            .envs([(CHILD, "1"), ("GPU_TIMED_QUIET", "1")])
            .envs(pairs.map(|pair| pair.split_once('=').unwrap()))
            .current_dir(&self.0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut program = Program { child, answers };
        program.take(steps);
        program
    }

    /// Runs the program to its end, and gives its warnings.
    pub fn run(&self, variables: &str, steps: &str) -> Vec<String> {
        self.start(variables, steps).finish()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    pub fn report(&self, name: &str) -> Option<Report> {
        Some(Report::read(fs::File::open(self.path(name)).ok()?).unwrap())
    }

    /// The calls in a report, by which the tests tell their programs apart.
    pub fn calls(&self, name: &str) -> Option<u64> {
        Some(self.report(name)?.rows.iter().map(|row| row.calls).sum())
    }
}

impl Program {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The name of its side file for `run.json`.
    pub fn side_file(&self) -> String {
        format!("run.pid{}.json", self.pid())
    }

    pub fn tell(&mut self, steps: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{steps}").unwrap();
    }

    pub fn hear(&mut self) {
        let mut lines = (&mut self.answers).lines();
        assert!(lines.any(|line| line.unwrap() == DONE), "the program ended");
    }

    pub fn take(&mut self, steps: &str) {
        self.tell(steps);
        self.hear();
    }

    pub fn send(&self, signal: libc::c_int) {
        // SAFETY: the process is our own child, which has not been waited for.
        assert_eq!(unsafe { libc::kill(self.pid() as _, signal) }, 0);
    }

    /// Waits for it to end by itself, with its input still open. Gives its status and standard error.
    pub fn wait(mut self) -> (std::process::ExitStatus, String) {
        let _input = self.child.stdin.take();
        eventually(|| self.child.try_wait().unwrap().is_some());
        let (status, mut stderr) = (self.child.wait().unwrap(), String::new());
        self.child
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut stderr)
            .unwrap();
        (status, stderr)
    }

    /// Lets it exit, which must succeed, and gives its warnings.
    #[track_caller]
    pub fn finish(mut self) -> Vec<String> {
        drop(self.child.stdin.take());
        let mut stderr = String::new();
        let mut pipe = self.child.stderr.take().unwrap();
        pipe.read_to_string(&mut stderr).unwrap();
        let status = self.child.wait().unwrap();
        assert!(status.success(), "{status}: {stderr}");
        let warnings = stderr
            .lines()
            .filter_map(|it| it.strip_prefix("gpu-timed: "));
        warnings.map(String::from).collect()
    }
}

/// Dropping a program that has not finished kills it.
impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn step(step: &str) {
    let (verb, argument) = step.split_once('=').unwrap_or((step, ""));
    match verb {
        "calls" => (0..argument.parse().unwrap()).for_each(|_: u32| drop(scope!("work"))),
        "report" => drop(gpu_timed::report()),
        "out" => Config::new().out(argument).apply(),
        "rank" => Config::new().rank(argument.parse().unwrap()).apply(),
        "interval" => Config::new().interval(Duration::from_millis(5)).apply(),
        // SAFETY: the library is a copy of `tests/plugin`, and null is the default stream.
        "plugin" => unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(argument).unwrap()));
            library
                .get::<unsafe extern "C" fn(usize)>(b"plugin_call")
                .unwrap()(0);
        },
        // A child that lives until the file `argument` is removed, and has none of the pipes.
        "fork" => {
            let file = std::ffi::CString::new(argument).unwrap();
            // SAFETY: the child makes only calls that are safe after a fork.
            unsafe {
                if libc::fork() == 0 {
                    (0..3).for_each(|stream| _ = libc::close(stream));
                    while libc::access(file.as_ptr(), libc::F_OK) == 0 {
                        libc::usleep(20_000);
                    }
                    libc::_exit(0);
                }
            }
        }
        // As a daemon does, and then the numbers go to files of the program's own.
        "reuse-descriptors" => {
            let own = std::os::fd::IntoRawFd::into_raw_fd(fs::File::open("/dev/null").unwrap());
            // SAFETY: this program has nothing else open.
            (3..64).for_each(|number| _ = unsafe { libc::dup2(own, number) });
        }
        "check-descriptors" => {
            // SAFETY: it only asks whether each is open.
            assert!((3..64).all(|number| unsafe { libc::fcntl(number, libc::F_GETFD) } != -1));
        }
        "size-limit" => {
            let bytes = argument.parse().unwrap();
            let limit = libc::rlimit {
                rlim_cur: bytes,
                rlim_max: bytes,
            };
            // SAFETY: the pointer is to one `rlimit`.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        }
        "log" => {
            let log = fs::File::create(argument).unwrap();
            // SAFETY: both descriptors are open.
            unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&log), 2) };
        }
        // The user `nobody`, as a member of the group `argument`.
        "user" => {
            let group: libc::gid_t = argument.parse().unwrap();
            // SAFETY: the pointer is to one group.
            let failed =
                unsafe { libc::setgroups(1, &group) | libc::setgid(65_534) | libc::setuid(65_534) };
            assert_eq!(failed, 0);
        }
        // Many rows, so that a report takes a while to write.
        "rows" => (0..argument.parse().unwrap()).for_each(|row: u32| {
            let _outer = scope!("outer", label = row / 50);
            drop(scope!("inner", label = row % 50));
        }),
        _ => crate::ending::step(step),
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed().as_secs() < 120, "it never happened");
        thread::sleep(Duration::from_millis(2));
    }
}

/// There is one warning, and it has all of `words`.
#[track_caller]
pub fn warned(warnings: &[String], words: &[&str]) {
    let has_words = |warning: &String| words.iter().all(|word| warning.contains(word));
    assert!(
        warnings.len() == 1 && has_words(&warnings[0]),
        "{words:?} in {warnings:?}"
    );
}

pub const NO_WARNING: [&str; 0] = [];
