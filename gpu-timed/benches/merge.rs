//! Times `gpu-timed merge` on 1,000 ranks of 500 rows: `cargo bench -p gpu-timed --bench merge`.
//!
//! The files come from real timed calls on mock streams, so their histograms have a real size.
//! They take about 2 GB in the temporary folder.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use gpu_timed::report::{Format, Report};
use gpu_timed::{Config, mock, scope};

const RANKS: u32 = 1000;
const LAYERS: u64 = 50;
const OPS_PER_LAYER: u64 = 9;
const STEPS: u32 = 1000;
/// Ranks share these many runs, which saves making half a billion calls.
const RUNS: usize = 8;
const ROUNDS: usize = 5;

/// Each call takes up to 30% more or less than is typical for its row.
fn run(rng: &mut fastrand::Rng) -> Report {
    gpu_timed::reset();
    let stream = mock::Clock::new().stream(0);
    for _ in 0..STEPS {
        for layer in 0..LAYERS {
            let _layer = scope!("Block::forward", stream = &stream, label = layer);
            for op in 1..=OPS_PER_LAYER {
                let _op = scope!("op", label = op, bytes = 1 << 20);
                stream.launch(Duration::from_nanos(op * rng.u64(70_000..130_000)));
            }
        }
        gpu_timed::flush();
    }
    gpu_timed::report()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    Config::new().quiet(true).apply();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut runs = Vec::from_iter((0..RUNS).map(|_| run(&mut rng)));

    let folder = tempfile::tempdir()?;
    let mut merge = Command::new(env!("CARGO_BIN_EXE_gpu-timed"));
    merge.current_dir(&folder).stdout(Stdio::null());
    merge.args(["merge", "-o", "job.json"]);
    let mut bytes = 0;
    for rank in 0..RANKS {
        let (report, name) = (&mut runs[rank as usize % RUNS], format!("{rank}.json"));
        report.rank = Some(rank);
        let file = File::create(folder.path().join(&name))?;
        report.write(Format::Json, &file)?;
        bytes += file.metadata()?.len();
        merge.arg(name);
    }

    let mut seconds = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        assert!(merge.status()?.success());
        seconds.push(began.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);

    let job = Report::read(File::open(folder.path().join("job.json"))?)?;
    assert!(
        job.rows
            .iter()
            .all(|row| row.timed == u64::from(RANKS * STEPS))
    );
    println!(
        "{} ranks of {} rows, {} MB",
        job.ranks.len(),
        job.rows.len(),
        bytes / 1_000_000
    );
    let [fastest, median, slowest] = [0, ROUNDS / 2, ROUNDS - 1].map(|round| seconds[round]);
    println!("median {median:.1} s ({fastest:.1} to {slowest:.1} s in {ROUNDS} rounds)");
    #[cfg(target_os = "linux")]
    print_usage();
    Ok(())
}

#[cfg(target_os = "linux")]
fn print_usage() {
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a whole `rusage`, for which zero bytes are a valid value.
    let usage = unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let cpu = (seconds(usage.ru_utime) + seconds(usage.ru_stime)) / ROUNDS as f64;
    println!(
        "{cpu:.1} CPU seconds a round, peak memory {} MiB",
        usage.ru_maxrss / 1024
    );
}
