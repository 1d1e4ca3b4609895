//! Ranks, and settings that would otherwise do nothing without a word.

use crate::program::{Folder, NO_WARNING, warned};

#[test]
fn the_rank_is_the_innermost_launchers() {
    let folder = Folder::new();
    let srun = "SLURM_PROCID=1 SLURM_STEP_ID=0";
    let mut cases = vec![
        ("SLURM_PROCID=0".to_owned(), "", 0),
        ("SLURM_PROCID=0".into(), "rank=7", 7),
        (
            "SLURM_PROCID=0 SLURM_STEP_ID=4294967290".into(),
            "rank=7",
            7,
        ),
        ("SLURM_PROCID=1 SLURM_STEPID=2".into(), "rank=7", 1),
        (srun.into(), "rank=7", 1),
    ];
    for launcher in [
        "RANK",
        "OMPI_COMM_WORLD_RANK",
        "PMI_RANK",
        "PMIX_RANK",
        "MV2_COMM_WORLD_RANK",
        "PALS_RANKID",
        "FLUX_TASK_RANK",
        "JSM_NAMESPACE_RANK",
    ] {
        cases.push((format!("{srun} {launcher}=3"), "rank=7", 3));
    }
    for (variables, steps, rank) in cases {
        folder.run(&variables, &format!("out=run.json {steps} calls=1"));
        let file = format!("run.rank{rank}.json");
        assert_eq!(folder.names(), [&file[..]], "{variables}");
        assert_eq!(folder.report(&file).unwrap().rank, Some(rank));
        std::fs::remove_file(folder.path(&file)).unwrap();
    }
}

#[test]
fn an_unknown_variable_is_told_the_nearest_name() {
    let folder = Folder::new();
    for (typed, nearest) in [
        ("GPU_TIMED_OUTPUT", "GPU_TIMED_OUT"),
        ("GPU_TIMED_OUT_FILE", "GPU_TIMED_OUT"),
        ("gpu_timed_out", "GPU_TIMED_OUT"),
        ("GPU_TIMED_TIME_OUT", "GPU_TIMED_TIMEOUT"),
        ("GPU_TIMED_QUITE", "GPU_TIMED_QUIET"),
        ("GPU_TIMED_INTERVALL", "GPU_TIMED_INTERVAL"),
        ("GPU_TIMED_MODE", "GPU_TIMED"),
    ] {
        let warnings = folder.run(&format!("{typed}=1"), "calls=2 rank=0 report");
        warned(&warnings, &[&format!("{typed} is ignored")]);
        assert!(
            warnings[0].ends_with(&format!(" {nearest}")),
            "{warnings:?}"
        );
    }
    let others = "GPU_TIMEDELTA=1 GPU_TIMED_CI_TOOLS=tools GPU_TIMED_UNSET=";
    assert_eq!(folder.run(others, "calls=1"), NO_WARNING);
}

#[test]
fn an_interval_with_no_file_gets_one_warning() {
    let folder = Folder::new();
    let words = ["GPU_TIMED_INTERVAL", "GPU_TIMED_OUT"];
    warned(
        &folder.run("GPU_TIMED_INTERVAL=1s", "calls=1 rank=0 calls=1"),
        &words,
    );
    warned(&folder.run("", "calls=1 interval"), &words);
    // The file may come from a later `Config`.
    let steps = "rank=0 out=run.json calls=1";
    assert_eq!(folder.run("GPU_TIMED_INTERVAL=1s", steps), NO_WARNING);
    assert_eq!(folder.run("", "interval out=run.json calls=1"), NO_WARNING);
}
