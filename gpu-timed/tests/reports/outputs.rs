//! The files that a real program writes through `GPU_TIMED_OUT`.

use std::time::Duration;

use gpu_timed::report::Format;
use gpu_timed::{gpu_timed, mock};

use crate::build::{AWKWARD_NAMES, MS, assert_has, find, written};
use crate::command::{Folder, play, succeed};
use crate::table::line;

#[gpu_timed]
fn step(stream: &mock::Stream, millis: u64) {
    stream.launch(Duration::from_millis(millis));
}

fn ten_steps(millis: u64) {
    let stream = mock::Clock::new().stream(0);
    (0..10).for_each(|_| step(&stream, millis));
}

#[test]
fn every_file_is_written_from_the_one_report() {
    play(|| {
        let stream = mock::Clock::new().stream(0);
        for (name, _) in AWKWARD_NAMES {
            let _scope = gpu_timed::scope!("named", stream = &stream, label = name);
            step(&stream, 2);
        }
    });
    let folder = Folder::new();
    let out = "a.json,a.txt,a.md,new/folder/a.csv,a.PROM,a.html";
    let outcome = succeed(&mut folder.program("", out));
    let report = folder.report("a.json");
    for (name, _) in AWKWARD_NAMES {
        assert_eq!(find(&report, &format!("named [{name}] > step")).calls, 1);
    }
    assert_eq!(outcome.stderr.trim(), folder.text("a.txt").trim());
    for (name, format) in [
        ("a.txt", Format::Text),
        ("a.md", Format::Markdown),
        ("new/folder/a.csv", Format::Csv),
        ("a.PROM", Format::Prometheus),
        ("a.html", Format::Html),
    ] {
        assert_eq!(folder.text(name), written(&report, format), "{name}");
    }
}

#[test]
fn a_file_that_cannot_be_written_is_named_and_the_rest_appear() {
    play(|| ten_steps(2));
    let folder = Folder::new();
    folder.put("file", "");
    std::fs::create_dir(folder.path("folder.md")).unwrap();
    let stderr = succeed(&mut folder.program("", "file/a.csv,a.xlsx,folder.md,a.json")).stderr;
    for message in [
        "a.csv: cannot make its folder",
        "a.xlsx: the name must end in",
        "folder.md: it is not a regular file",
    ] {
        assert_eq!(stderr.matches(message).count(), 1, "{stderr}");
    }
    assert_has(&line(&stderr, "step"), "step 10 20.0 ms");
    assert_eq!(folder.names(), ["a.json", "file", "folder.md"]);
}

#[test]
fn placeholders_are_filled_and_ranks_never_share_a_file() {
    play(|| ten_steps(2));
    let alone = Folder::new();
    succeed(
        alone
            .program("", "a.json,{host}-{pid}-{rank}.md,~/b.csv")
            .env("HOME", alone.path("")),
    );
    let gpu_timed::Report { host, pid, .. } = alone.report("a.json");
    let mut expected = [
        "a.json".into(),
        "b.csv".into(),
        format!("{host}-{pid}-{pid}.md"),
    ];
    expected.sort();
    assert_eq!(alone.names(), expected);

    let ranked = Folder::new();
    succeed(
        ranked
            .program("", "a.json,a.trace.json,b-{rank}.md,c{rank}/d.csv")
            .env("RANK", "3"),
    );
    assert_eq!(
        ranked.names(),
        ["a.rank3.json", "a.rank3.trace.json", "b-3.md", "c3"]
    );
    assert_has(&ranked.text("c3/d.csv"), "step");
}

#[test]
fn diff_tells_two_real_runs_apart() {
    play(|| ten_steps(std::env::var("MILLIS").unwrap().parse().unwrap()));
    let folder = Folder::new();
    for millis in ["10", "11"] {
        succeed(
            folder
                .program("", &format!("{millis}.json"))
                .env("MILLIS", millis),
        );
    }
    succeed(&mut folder.gpu_timed("diff 11.json 10.json"));
    let slower = crate::command::run(&mut folder.gpu_timed("diff 10.json 11.json"));
    assert_eq!(slower.code, Some(1));
    assert_has(
        &line(&slower.stdout, "step  "),
        "slower mock:0 10.0 ms 11.0 ms +10.0%",
    );
}

#[test]
#[ignore = "needs mpich"]
fn the_slow_one_of_four_mpi_ranks_is_named() {
    play(|| {
        ten_steps(if gpu_timed::snapshot().rank == Some(2) {
            15
        } else {
            10
        })
    });
    let folder = Folder::new();
    let launcher = "mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo -n 4";
    succeed(&mut folder.program(launcher, "run.json"));
    let files = folder.names();
    assert_eq!(
        files,
        [0, 1, 2, 3].map(|rank| format!("run.rank{rank}.json"))
    );

    let table = succeed(folder.gpu_timed("merge -o job.json").args(files)).stdout;
    assert_has(&line(&table, "step"), "#2 +50%");
    let job = folder.report("job.json");
    assert_has(&job.notes[0].text, "The slowest is rank 2");
    assert_has(
        &job.notes[0].text,
        "135 ms of device time in `step`, 45.0 ms (50%) above",
    );
    let step = find(&job, "step");
    assert_eq!(step.calls, 40);
    let totals = step.rank_totals_ns.values().map(|ns| ns / MS);
    assert_eq!(Vec::from_iter(totals), [100, 100, 150, 100]);
}
