//! The runtimes that the tests run on. A process can load only one, so each test is a process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use gpu_timed::{Config, Report};

use crate::rig::Runtime;

const IN_CHILD: &str = "OPENCL_TEST_CHILD";

/// Makes a test of each function on each runtime listed after it. The function gets a
/// [`Rig`](crate::rig::Rig). One named after `=>` then gets the report that was written at exit.
macro_rules! tests {
    ($($name:ident $(=> $check:ident)?: $($runtime:ident)*;)*) => {$(
        mod $name {
            fn test(runtime: $crate::rig::Runtime) {
                let _report = runtime.run(|| super::$name(&$crate::rig::Rig::new(runtime)));
                $(super::$check(&_report);)?
            }

            $(on!($runtime);)*
        }
    )*};
}

/// Defines the tests that call `test` with one runtime, or with each of a group.
#[rustfmt::skip]
macro_rules! on {
    (all) => { on!(with_times); on!(rusticl); };
    (with_times) => { on!(concurrent); on!(oclgrind); };
    // Their devices work while the host does something else.
    (concurrent) => { on!(pocl); on!(intel_cpu); on!(fakes); };
    (fakes) => { on!(fake_amd); on!(fake_intel_gpu); };
    (two_devices) => { on!(pocl); on!(fake_amd); };
    (pocl) => { on!(pocl, Pocl, "needs PoCL"); };
    (pocl_among_others) => { on!(pocl_among_others, PoclAmongOthers, "needs PoCL and rusticl"); };
    (intel_cpu) => { on!(intel_cpu, IntelCpu, "needs Intel's CPU runtime in INTEL_OPENCL"); };
    (rusticl) => { on!(rusticl, Rusticl, "needs Mesa 22's rusticl"); };
    (oclgrind) => { on!(oclgrind, Oclgrind, "needs Oclgrind"); };
    (fake_amd) => { on!(fake_amd, FakeAmd); };
    (fake_intel_gpu) => { on!(fake_intel_gpu, FakeIntelGpu); };
    (fake_apple) => { on!(fake_apple, FakeApple); };
    (fake_stopped) => { on!(fake_stopped, FakeStopped); };
    ($name:ident, $runtime:ident $(, $needs:literal)?) => {
        #[test]
        $(#[ignore = $needs])?
        fn $name() {
            test($crate::rig::Runtime::$runtime);
        }
    };
}

/// The runtime in `fake/`, built once.
static FAKE: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Built aside and renamed, since a runner may give each test a process of its own.
    let aside = tempfile::tempdir_in(folder).unwrap();
    let [built, library] = [aside.path(), folder].map(|at| at.join("libfake_opencl.so"));
    let rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=cdylib", "-Dwarnings"])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("opencl/fake/library.rs"))
        .arg("-o")
        .arg(&built)
        .status();
    assert!(rustc.unwrap().success());
    fs::rename(built, &library).unwrap();
    library
});

impl Runtime {
    /// Runs `main` on this runtime in a new process, which must succeed, and gives the report that
    /// the process wrote at exit.
    pub fn run(self, main: impl FnOnce()) -> Report {
        if env::var_os(IN_CHILD).is_some() {
            // SAFETY: this only sets a timer, which ends a process that hangs.
            unsafe { libc::alarm(150) };
            Config::new().out("report.json").apply();
            main();
            std::process::exit(0);
        }
        let folder = tempfile::tempdir().unwrap();
        let test = std::thread::current().name().unwrap().to_owned();
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", &test, "--include-ignored", "--nocapture"])
            // The test then exits from a thread of its own, however many cores there are.
            .arg("--test-threads=2")
            .envs(self.variables())
            .env(IN_CHILD, "1")
            .env("CUDA_VISIBLE_DEVICES", "")
            .current_dir(&folder)
            .output()
            .unwrap();
        print!("{}", String::from_utf8_lossy(&output.stdout));
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success(), "{}", output.status);
        match fs::File::open(folder.path().join("report.json")) {
            Ok(file) => Report::read(file).unwrap(),
            // A program without a timed call writes none.
            Err(_) => Report::default(),
        }
    }

    fn variables(self) -> Vec<(&'static str, OsString)> {
        let only = |vendor: &str| ("OCL_ICD_VENDORS", vendor.into());
        let fake = |stamping: &str| {
            let library = ("OPENCL_DYLIB_PATH", FAKE.clone().into());
            vec![library, ("FAKE_OPENCL", stamping.into())]
        };
        match self {
            Self::Pocl => vec![only("pocl.icd"), ("POCL_DEVICES", "pthread pthread".into())],
            Self::PoclAmongOthers => vec![("POCL_DEVICES", "pthread pthread".into())],
            Self::IntelCpu => vec![only(&env::var("INTEL_OPENCL").expect("INTEL_OPENCL"))],
            Self::Rusticl => vec![
                only("rusticl.icd"),
                ("RUSTICL_ENABLE", "llvmpipe".into()),
                ("LP_CL", "1".into()),
            ],
            Self::Oclgrind => vec![only("/usr/lib/oclgrind/liboclgrind-rt-icd.so")],
            Self::FakeAmd => fake("amd"),
            Self::FakeIntelGpu => fake("intel"),
            Self::FakeApple => fake("ticks"),
            Self::FakeStopped => fake("stopped"),
        }
    }

    /// Its times are computed, and so are exact however busy the machine is.
    pub fn is_fake(self) -> bool {
        matches!(
            self,
            Self::FakeAmd | Self::FakeIntelGpu | Self::FakeStopped | Self::FakeApple
        )
    }
}

/// Reads a counter of the fake runtime: `fake_calls` or `fake_live_objects`.
pub fn count(name: &str) -> u64 {
    // SAFETY: the library is loaded already, and both functions have this type.
    unsafe {
        let library = libloading::Library::new(env::var("OPENCL_DYLIB_PATH").unwrap()).unwrap();
        library.get::<extern "C" fn() -> u64>(name).unwrap()()
    }
}
