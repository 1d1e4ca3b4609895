//! Who keeps a file's name.

use std::fs;

use crate::program::{Folder, NO_WARNING, eventually, warned};

const OUT: &str = "GPU_TIMED_OUT=run.json";

#[test]
fn workers_write_beside_the_first_process_and_say_so() {
    let folder = Folder::new();
    let first = folder.start(OUT, "calls=1");
    let mut expected = vec!["run.json".to_owned()];
    for _ in 0..2 {
        let worker = folder.start(OUT, "calls=100");
        let side = worker.side_file();
        warned(&worker.finish(), &["run.json was in use", &side, "merge"]);
        assert_eq!(folder.calls(&side), Some(100));
        expected.push(side);
    }
    assert_eq!(first.finish(), NO_WARNING);
    assert_eq!(folder.calls("run.json"), Some(1));
    expected.sort();
    assert_eq!(folder.names(), expected);
}

#[test]
fn a_worker_that_outlives_the_first_process_leaves_its_report_alone() {
    let folder = Folder::new();
    let first = folder.start(OUT, "calls=1");
    let mut worker = folder.start(OUT, "calls=2");
    first.finish();
    worker.take("report calls=1 report calls=1");
    let side = worker.side_file();
    warned(&worker.finish(), &[&side]);
    assert_eq!(
        [folder.calls("run.json"), folder.calls(&side)],
        [Some(1), Some(4)]
    );
}

#[test]
fn of_processes_that_begin_together_exactly_one_gets_the_name() {
    let folder = Folder::new();
    let mut programs: Vec<_> = (0..8).map(|_| folder.start(OUT, "")).collect();
    programs.iter_mut().for_each(|it| it.tell("calls=1"));
    programs.iter_mut().for_each(|it| it.hear());
    let warnings = programs.into_iter().flat_map(|it| it.finish()).count();
    assert_eq!((warnings, folder.names().len()), (7, 8));
    assert_eq!(folder.calls("run.json"), Some(1));
}

#[test]
fn a_later_run_replaces_the_file_even_of_one_that_was_killed() {
    let folder = Folder::new();
    folder.run(OUT, "calls=1");
    drop(folder.start(OUT, "calls=2 report"));
    assert_eq!(folder.run(OUT, "calls=3"), NO_WARNING);
    assert_eq!(folder.names(), ["run.json"]);
    assert_eq!(folder.calls("run.json"), Some(3));
}

#[test]
fn settings_alone_claim_nothing_and_other_names_are_free() {
    let folder = Folder::new();
    let _configured = folder.start("", "out=run.json");
    let _other = folder.start("GPU_TIMED_OUT=other.json", "calls=1");
    let _ranges_only = folder.start("GPU_TIMED=nvtx GPU_TIMED_OUT=run.json", "calls=1");
    assert_eq!(folder.run(OUT, "calls=2"), NO_WARNING);
    assert_eq!(folder.names(), [".other.json.lock", "run.json"]);
}

#[test]
fn a_name_given_after_the_first_call_is_kept_until_another_replaces_it() {
    let folder = Folder::new();
    let mut first = folder.start("", "calls=1 out=run.json");
    warned(&folder.run(OUT, "calls=2"), &["was in use"]);
    first.take("out=other.json");
    assert_eq!(folder.run(OUT, "calls=3"), NO_WARNING);
}

#[test]
fn a_name_is_kept_however_it_is_reached() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("deep/er/run.json", folder.path("link.json")).unwrap();
    let _first = folder.start("GPU_TIMED_OUT=link.json", "calls=1");
    let warnings = folder.run("GPU_TIMED_OUT=deep/../deep/er/run.json", "calls=1");
    warned(&warnings, &["was in use"]);
}

#[test]
fn a_folder_that_is_made_anew_is_claimed_anew() {
    let folder = Folder::new();
    let out = "GPU_TIMED_OUT=out/run.json";
    let old = folder.start(out, "calls=1");
    fs::remove_dir_all(folder.path("out")).unwrap();
    let new = folder.start(out, "calls=2 report");
    warned(&old.finish(), &["was in use"]);
    assert_eq!(folder.calls("out/run.json"), Some(2));
    assert_eq!(new.finish(), NO_WARNING);
}

#[test]
fn a_forked_child_neither_frees_the_name_nor_keeps_it() {
    let folder = Folder::new();
    fs::write(folder.path("alive"), "").unwrap();
    let parent = folder.start(OUT, "calls=1 fork=alive");
    warned(&folder.run(OUT, "calls=2"), &["was in use"]);
    // This also waits for the child to have begun, since until then it has the pipes.
    parent.finish();
    assert_eq!(folder.run(OUT, "calls=3"), NO_WARNING);
    assert_eq!(folder.calls("run.json"), Some(3));
}

#[test]
fn a_descriptor_that_the_program_has_reused_is_left_open() {
    let folder = Folder::new();
    let steps = "calls=1 reuse-descriptors report check-descriptors";
    let _first = folder.start(OUT, steps);
    assert_eq!(folder.calls("run.json"), Some(1));
    warned(&folder.run(OUT, "calls=2"), &["was in use"]);
}

#[test]
fn a_restarted_server_takes_the_name_and_keeps_its_predecessors_report() {
    let folder = Folder::new();
    let old = folder.start(OUT, "interval calls=1");
    let new = folder.start(OUT, "interval calls=3");
    let (side, before) = (new.side_file(), format!("run.before-pid{}.json", new.pid()));
    eventually(|| folder.calls(&side) == Some(3));

    old.finish();
    eventually(|| folder.calls("run.json") == Some(3) && !folder.path(&side).exists());
    warned(&new.finish(), &[&side]);
    assert_eq!(folder.names(), [&before, "run.json"]);
    assert_eq!(folder.calls(&before), Some(1));
}

/// Two lanes, in which each worker may end before, after or together with the other lane's.
#[test]
fn a_pool_of_workers_keeps_every_report_and_later_runs_replace_each_other() {
    for seed in 0..12 {
        let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(seed));
        let (mut running, mut calls) = (Vec::new(), 1..=8);
        let steps = if seed % 3 == 0 { "interval" } else { "" };
        while !calls.is_empty() || !running.is_empty() {
            let starting = calls.by_ref().take(2 - running.len());
            running
                .extend(starting.map(|calls| folder.start(OUT, &format!("calls={calls} {steps}"))));
            for _ in 0..rng.usize(1..=running.len()) {
                running.swap_remove(rng.usize(..running.len())).finish();
            }
        }
        let all = || {
            let mut all = Vec::from_iter(
                folder
                    .names()
                    .iter()
                    .map(|name| folder.calls(name).unwrap()),
            );
            all.sort();
            all
        };
        assert_eq!(all(), [1, 2, 3, 4, 5, 6, 7, 8], "{seed}");
        // Files that are written within one tick of the system's clock look equally new.
        std::thread::sleep(std::time::Duration::from_millis(20));
        (9..12).for_each(|calls| _ = folder.run(OUT, &format!("calls={calls}")));
        // The last worker may have run alone, which makes it a run like these.
        let kept = Vec::from_iter(all().into_iter().filter(|&calls| calls != 8));
        assert_eq!(kept, [1, 2, 3, 4, 5, 6, 7, 11], "{seed}");
    }
}

#[test]
fn under_nextest_every_process_has_a_file_of_its_own() {
    let folder = Folder::new();
    for calls in 1..=2 {
        let variables = "NEXTEST=1 GPU_TIMED_OUT=run.json,run.trace.json,own-{pid}.json";
        let test = folder.start(variables, &format!("interval calls={calls}"));
        let (pid, side) = (test.pid(), test.side_file());
        eventually(|| folder.calls(&side) == Some(calls));
        let warnings = test.finish();
        warned(&warnings[..1], &["nextest", &side]);
        warned(&warnings[1..], &[&format!("run.pid{pid}.trace.json")]);
        assert_eq!(folder.calls(&format!("own-{pid}.json")), Some(calls));
    }
    assert_eq!(folder.names().len(), 6);
}

#[test]
fn a_side_file_of_an_earlier_process_with_the_same_id_stays() {
    let folder = Folder::new();
    let mut test = folder.start("NEXTEST=1 GPU_TIMED_OUT=run.json", "");
    let (pid, earlier) = (test.pid(), folder.path(&test.side_file()));
    fs::write(&earlier, "earlier").unwrap();
    test.take("calls=1");
    test.finish();
    assert_eq!(fs::read_to_string(earlier).unwrap(), "earlier");
    assert_eq!(folder.calls(&format!("run.pid{pid}-2.json")), Some(1));
}

#[test]
fn each_copy_of_the_crate_in_a_process_has_its_own_file() {
    let folder = Folder::new();
    for copy in ["a.so", "b.so"] {
        fs::copy(
            stand_in::built_library("plugin").unwrap(),
            folder.path(copy),
        )
        .unwrap();
    }
    let program = folder.start(OUT, "calls=3 plugin=./a.so plugin=./b.so plugin=./b.so");
    let files = [
        "run.json".into(),
        program.side_file(),
        format!("run.pid{}-2.json", program.pid()),
    ];
    assert_eq!(program.finish().len(), 2);
    assert_eq!(files.map(|file| folder.calls(&file)), [3, 1, 2].map(Some));
}

#[test]
fn the_workers_of_a_batch_script_share_a_rank_and_not_a_file() {
    let folder = Folder::new();
    let variables = "SLURM_PROCID=0 GPU_TIMED_OUT=run.json";
    let workers = ["calls=1", "calls=2"].map(|steps| folder.start(variables, steps));
    let side = format!("run.rank0.pid{}.json", workers[1].pid());
    workers.into_iter().for_each(|worker| drop(worker.finish()));
    assert_eq!(
        [folder.calls("run.rank0.json"), folder.calls(&side)],
        [Some(1), Some(2)]
    );
}
