//! `Report::merge`.

use fastrand::Rng;
use gpu_timed::ErrorKind;
use gpu_timed::report::{Format, Reason, Report};
use serde_json::{Value, json};

use crate::build::{File, MS, assert_has, file, find, host_row, row, time, written};
use crate::random;

fn ranks(files: impl IntoIterator<Item = Value>) -> Vec<Report> {
    let ranked = |(rank, file): (_, Value)| file.with(json!({ "rank": rank })).read();
    files.into_iter().enumerate().map(ranked).collect()
}

fn merged(files: impl IntoIterator<Item = Value>) -> Report {
    Report::merge(ranks(files)).unwrap()
}

fn notes(report: &Report, kind: &str) -> Vec<String> {
    let notes = report.notes.iter().filter(|note| note.kind == kind);
    notes.map(|note| note.text.clone()).collect()
}

#[test]
fn order_makes_no_difference() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut reports = ranks((0..rng.usize(2..7)).map(|_| random::report(rng)));
        let in_order = Report::merge(reports.clone()).unwrap();
        rng.shuffle(&mut reports);
        assert_eq!(Report::merge(reports).unwrap(), in_order, "seed {seed}");
    }
}

#[test]
fn statistics_are_those_of_all_the_calls() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let mut calls: Vec<_> = (0..5).map(|_| random::calls(rng)).collect();
        calls.push(vec![9 * MS, MS]);
        let report = merged(calls.iter().map(|calls| file([row("step", calls)])));
        let time_of_all = serde_json::to_value(&find(&report, "step").time).unwrap();

        let slowest_first = calls.iter().filter_map(|calls| calls.first()).max();
        let warm = calls.iter().flat_map(|calls| calls.iter().skip(1));
        let total: u64 = calls.iter().flatten().sum();
        let expected = time(&Vec::from_iter(
            slowest_first.into_iter().chain(warm).copied(),
        ));
        let mut expected = expected.with(json!({ "total_ns": total, "self_ns": total }));
        let firsts: u64 = calls.iter().filter_map(|calls| calls.first()).sum();
        if Some(&firsts) != slowest_first {
            expected["first_sum_ns"] = firsts.into();
        }
        expected["margin_ns"] = Value::Null;
        expected["self_estimated"] = false.into();
        for rounded in ["mean_ns", "stddev_ns"] {
            let [a, b] = [&expected, &time_of_all].map(|time| time[rounded].as_u64().unwrap());
            assert!(a.abs_diff(b) <= 2, "seed {seed}: {rounded} {a} {b}");
            expected[rounded] = b.into();
        }
        assert_eq!(time_of_all, expected, "seed {seed}");
    }
}

#[test]
fn calls_made_once_on_each_rank_have_percentiles() {
    let report = merged([3, 1, 2].map(|ms| file([row("load", &[ms * MS])])));
    let time = find(&report, "load").time.as_ref().unwrap();
    assert_eq!(
        [time.min_ns, time.p50_ns, time.max_ns],
        [MS, 2 * MS, 3 * MS]
    );
}

#[test]
fn counts_and_work_add_up_and_each_rank_keeps_its_total() {
    let untimed = |count: u64, calls: &[u64]| {
        let all = count + calls.len() as u64;
        row("step", calls).with(json!({ "calls": all, "untimed": { "capture": count } }))
    };
    let report = merged([
        file([untimed(2, &[MS; 3]).with(json!({ "bytes": 30.0, "host_bound": 1.0 }))]),
        file([untimed(5, &[])]),
        file([untimed(1, &[2 * MS]).with(json!({ "bytes": 10.0, "host_bound": 0.0 }))]),
    ]);
    let step = find(&report, "step");
    assert_eq!((step.calls, step.timed), (12, 4));
    assert_eq!(step.untimed, [(Reason::Capture, 8)].into());
    assert_eq!((step.bytes, step.host_bound), (Some(40.0), Some(0.75)));
    assert_eq!(step.rank_totals_ns, [(0, 3 * MS), (2, 2 * MS)].into());
}

#[test]
fn running_sums_and_first_calls_add_up_and_margins_add_in_quadrature() {
    let sampled = |margin: Option<u64>, self_estimated: bool| {
        file([row("step", &[5 * MS, MS]).with(json!({
            "calls": 11, "untimed": { "sampling": 9 }, "items": 22.0, "first_work": [null, null, 2.0],
            "time": { "estimated": true, "margin_ns": margin, "self_estimated": self_estimated },
            "running": { "calls": 9, "time_ns": 13 * MS, "host_ns": 7, "items": 18.0 },
        }))])
    };
    let of_old_release = file([row("step", &[MS; 2])]);
    let report = merged([
        sampled(Some(30), false),
        sampled(Some(40), true),
        of_old_release,
    ]);
    let step = serde_json::to_value(find(&report, "step")).unwrap();
    let expected = json!({
        "first_work": [null, null, 4.0],
        "time": { "first_ns": 5 * MS, "first_sum_ns": 11 * MS, "margin_ns": 50, "self_estimated": true },
        "running": { "calls": 20, "time_ns": 28 * MS, "host_ns": 14, "items": 36.0, "bytes": null },
    });
    assert_eq!(step.clone().with(expected), step);

    let report = merged([sampled(Some(30), false), sampled(None, false)]);
    assert_eq!(find(&report, "step").time.as_ref().unwrap().margin_ns, None);
}

#[test]
fn the_slowest_rank_is_named_whichever_device_it_used() {
    let rank = |(device, ms): (usize, u64)| {
        file([row("step", &[ms * MS; 10]).with(json!({ "device": device }))])
            .with(json!({ "host": format!("node{device}") }))
    };
    let report = merged([10, 10, 15, 10].into_iter().enumerate().map(rank));
    assert_eq!(
        notes(&report, "slowest_rank"),
        [
            "The slowest is rank 2 on node2: 135 ms of device time in `step`, 45.0 ms (50%) above the median rank. First calls are left out."
        ]
    );
    assert_has(&written(&report, Format::Text), "#2 +50%");
}

#[test]
fn a_job_with_no_device_is_ranked_by_host_time() {
    let report = merged([1, 3, 1].map(|ms| file([host_row("step", &[ms * MS])])));
    assert_has(
        &notes(&report, "slowest_rank")[0],
        "rank 1 on node: 3.00 ms of host time",
    );
}

#[test]
fn merged_reports_merge_again() {
    let all = ranks((1..=4).map(|ms| file([row("step", &[ms * MS; 5])])));
    let halves = all
        .chunks(2)
        .map(|half| Report::merge(half.to_vec()).unwrap());
    assert_eq!(Report::merge(halves).unwrap(), Report::merge(all).unwrap());
}

#[test]
fn functions_of_one_name_stay_apart() {
    let namesake = |module: &str| row("new", &[MS]).with(json!({ "function": module }));
    let report = merged([0, 1].map(|_| file([namesake("a::new"), namesake("b::new")])));
    let rows = report.rows.iter().map(|row| (&*row.function, row.calls));
    assert_eq!(Vec::from_iter(rows), [("a::new", 2), ("b::new", 2)]);
}

#[test]
fn notes_say_which_ranks_made_them_and_stay_few() {
    let report = merged((0..100).map(|rank| {
        let mut notes = vec![
            json!({ "kind": "floor", "text": "everywhere" }),
            json!({ "kind": "budget", "text": format!("figure {rank:02}") }),
        ];
        notes.extend((rank >= 97).then(|| json!({ "kind": "capture", "text": "some" })));
        file([]).with(json!({ "notes": notes }))
    }));
    assert_eq!(notes(&report, "floor"), ["everywhere"]);
    assert_eq!(notes(&report, "capture"), ["Rank 97 and 2 more: some"]);
    let budget = notes(&report, "budget");
    assert_eq!((budget.len(), &*budget[0]), (6, "Rank 0: figure 00"));
    assert_has(&budget[5], "95 more");
}

#[test]
fn a_function_is_never_called_only_if_no_rank_called_it() {
    let uncalled = |names| file([]).with(json!({ "never_called": names }));
    let report = merged([uncalled(["a", "b"]), uncalled(["b", "c"])]);
    assert_eq!(report.never_called, ["b"]);
}

#[test]
fn files_without_histograms_are_noted() {
    let bare = row("step", &[MS; 9]).with(json!({ "time": { "histogram": [] } }));
    let report = merged([file([bare.clone()]), file([bare])]);
    assert_eq!(find(&report, "step").time.as_ref().unwrap().p50_ns, MS);
    assert_eq!(notes(&report, "no_histogram").len(), 1);
    assert_eq!(
        notes(&Report::merge([report]).unwrap(), "no_histogram").len(),
        1
    );
}

#[test]
fn the_same_rank_twice_is_refused() {
    let reports = ranks([file([]), file([])]);
    let again = reports[1].clone();
    let error = Report::merge([again.clone(), again.clone()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch);
    assert_eq!(
        error.to_string(),
        "cannot merge report 2: rank 1 is also in report 1"
    );
    assert!(Report::merge([Report::merge(reports).unwrap(), again]).is_err());

    let unranked = Report::merge([file([]).read(), file([]).read()]).unwrap_err();
    assert_has(&unranked.to_string(), "same process id, 4242");
    assert_eq!(Report::merge([]).unwrap_err().kind(), ErrorKind::Usage);
}

#[test]
fn workers_that_share_a_rank_or_a_process_id_are_added_up_but_each_only_once() {
    for rank in [json!(0), Value::Null] {
        let worker = |instance: u64| {
            let process =
                json!({ "rank": rank, "instance": instance, "host": format!("node{instance}") });
            file([row("step", &[instance * MS; 2])])
                .with(process)
                .read()
        };
        let other = file([row("step", &[MS])])
            .with(json!({ "rank": 9999 }))
            .read();
        let all = [worker(1), worker(2), other, worker(3)];
        let report = Report::merge(all.clone()).unwrap();
        let shared = &report.ranks[0];
        assert_eq!((report.ranks.len(), shared.device_ns), (2, Some(12 * MS)));
        assert_eq!(shared.host, "node1 | node2 | node3");
        let step = find(&report, "step");
        assert_eq!(
            (step.calls, step.rank_totals_ns[&shared.rank]),
            (7, 12 * MS)
        );
        assert_has(&notes(&report, "shared_rank")[0], "is the sum of 3 reports");

        let saved = |half: &[Report]| {
            let json = written(&Report::merge(half.to_vec()).unwrap(), Format::Json);
            Report::read(json.as_bytes()).unwrap()
        };
        assert_eq!(
            Report::merge(all.chunks(2).rev().map(saved)).unwrap(),
            report
        );
        for holder in [worker(2), saved(&all)] {
            assert_eq!(
                Report::merge([holder, worker(2)]).unwrap_err().to_string(),
                "cannot merge report 2: it holds the same process as report 1"
            );
        }
        let of_old_release = file([]).with(json!({ "rank": rank })).read();
        assert!(Report::merge([of_old_release.clone(), worker(1)]).is_err());
        assert!(Report::merge([worker(1), of_old_release]).is_err());
    }
}

#[test]
fn a_report_that_ended_before_the_others_began_is_pointed_out() {
    let at = |pid: u32, ended_s: u64| {
        file([row("step", &[MS])])
            .with(json!({ "pid": pid, "unix_ms": ended_s * 1000 }))
            .read()
    };
    let together = Report::merge([at(1, 100), at(2, 103), at(3, 106)]).unwrap();
    assert!(notes(&together, "separate_runs").is_empty());
    let with_old = Report::merge([at(1, 100), at(7, 40), at(2, 103)]).unwrap();
    assert_has(
        &notes(&with_old, "separate_runs")[0],
        "1 of the 3 reports, such as that of rank or process 7, ended 55.9 s before",
    );
}
