//! The variables and `Config`.

use std::time::Duration;

use gpu_timed::{Config, Mode, gpu_timed, mock, report, scope, snapshot};

use crate::common::*;
use crate::program::succeed;
use crate::{stream, work};

fn one_call() {
    work(&stream(), 10);
}

#[test]
fn a_switch_is_read_as_people_type_it() {
    for (values, tables) in [
        (&["on", "1", " TRUE ", "Yes", "", "\"on\""][..], 1),
        (&["off", "0", "False\r", "'OFF'", " NVTX"], 0),
    ] {
        for value in values {
            let ended = succeed(&[("GPU_TIMED", value)], one_call);
            assert_eq!(
                (ended.tables(), ended.warnings().len()),
                (tables, 0),
                "{value:?}"
            );
        }
    }
}

#[test]
fn amounts_are_read_as_people_type_them() {
    let accepted = [
        ("GPU_TIMED_BUDGET", &["1%", " 0.5 % ", "none", "0"][..]),
        ("GPU_TIMED_TIMEOUT", &["10s", "1.5 S", "500ms", "2min", "0"]),
        ("GPU_TIMED_INTERVAL", &["30s", "1h 30m", "off"]),
    ];
    for (name, values) in accepted {
        for value in values {
            assert_eq!(
                succeed(&[(name, value), ("GPU_TIMED_OUT", "a.json")], one_call).warnings(),
                [""; 0],
                "{name}={value}"
            );
        }
    }
}

#[test]
fn a_bad_value_gets_one_warning_and_the_default() {
    let refused = [
        ("GPU_TIMED", "maybe", "on, off or nvtx"),
        ("GPU_TIMED_QUIET", "2", "1 or 0"),
        ("GPU_TIMED_BUDGET", "0.5", "1%"),
        ("GPU_TIMED_BUDGET", "150%", "below 100"),
        ("GPU_TIMED_BUDGET", "NaN%", "1%"),
        ("GPU_TIMED_TIMEOUT", "10", "unit"),
        ("GPU_TIMED_INTERVAL", "-1s", "10s"),
        ("GPU_TIMED_OUT", "report.xlsx", ".json"),
    ];
    for (name, value, accepted) in refused {
        let ended = succeed(&[(name, value)], || {
            one_call();
            Config::new().rank(0).apply();
            std::thread::spawn(one_call).join().unwrap();
        });
        let [warning] = ended.warnings()[..] else {
            panic!("{}", ended.stderr)
        };
        assert!(
            [name, value, accepted]
                .iter()
                .all(|part| warning.contains(part)),
            "{warning}"
        );
        assert_eq!(ended.tables(), 1);
    }
}

#[test]
fn a_timeout_of_centuries_is_no_overflow() {
    assert_eq!(
        succeed(
            &[
                ("GPU_TIMED_TIMEOUT", "500000000000y"),
                ("GPU_TIMED_INTERVAL", "500000000000y"),
                ("GPU_TIMED_OUT", "a.json")
            ],
            one_call
        )
        .tables(),
        1
    );
}

#[test]
fn the_environment_wins_over_code() {
    let main = || {
        Config::new()
            .quiet(true)
            .out("code.json")
            .rank(7)
            .mode(Mode::Off)
            .apply();
        Config::new().mode(Mode::On).apply();
        one_call();
    };
    let from_code = succeed(&[], main);
    assert_eq!(
        (from_code.tables(), from_code.report("code.rank7.json").rank),
        (0, Some(7))
    );

    let overridden = succeed(
        &[
            ("GPU_TIMED_QUIET", "0"),
            ("GPU_TIMED_OUT", "{rank}.json"),
            ("RANK", "3"),
        ],
        main,
    );
    assert_eq!(
        (overridden.tables(), overridden.report("3.json").rank),
        (1, Some(3))
    );
    assert_eq!(overridden.folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn set_enabled_always_pauses_and_never_overrides_off() {
    let main = || {
        gpu_timed::set_enabled(false);
        drop(scope!("paused"));
        gpu_timed::set_enabled(true);
        drop(scope!("resumed"));
    };
    assert_eq!(
        paths(&succeed(&[("GPU_TIMED", "on"), ("GPU_TIMED_OUT", "a.json")], main).report("a.json")),
        ["resumed"]
    );
    assert_eq!(succeed(&[("GPU_TIMED", "off")], main).stderr, "");
}

#[test]
fn switched_off_even_a_report_prints_and_writes_nothing() {
    let ended = succeed(&[("GPU_TIMED", "off"), ("GPU_TIMED_OUT", "a.json")], || {
        let _call = scope!(
            "call",
            label = {
                eprintln!("evaluated");
                1
            }
        );
        assert_eq!(report().rows, []);
    });
    assert_eq!(
        (
            ended.stderr.as_str(),
            ended.folder.path().read_dir().unwrap().count()
        ),
        ("", 0)
    );
}

#[test]
fn a_budget_from_code_that_is_no_share_gets_a_warning() {
    let ended = succeed(&[], || Config::new().budget(5.0).apply());
    assert!(
        ended.warnings()[0].contains("0.01 for 1%"),
        "{}",
        ended.stderr
    );
}

mod model {
    use super::*;

    #[gpu_timed]
    pub fn forward(stream: &mock::Stream) {
        attention();
        rope();
        stream.launch(micros(1));
    }

    #[gpu_timed]
    fn attention() {}

    #[gpu_timed]
    fn rope() {}
}

#[test]
fn the_filter_keeps_and_leaves_out_by_the_longest_prefix() {
    let (_registry, stream) = (exclusive(), stream());
    let cases = [
        (
            "runtime::settings::model, -runtime::settings::model::rope",
            &["forward", "forward/attention"][..],
        ),
        (" -Runtime::Settings ", &["work"]),
        (
            "-runtime,runtime::settings::model::attention,",
            &["attention"],
        ),
        (
            "",
            &["forward", "forward/attention", "forward/rope", "work"],
        ),
    ];
    let reports = cases.map(|(filter, _)| {
        Config::new().filter(filter).apply();
        gpu_timed::reset();
        model::forward(&stream);
        work(&stream, 1);
        report()
    });
    for (report, (filter, expected)) in reports.iter().zip(cases) {
        assert_eq!(paths(report), expected, "{filter}");
    }
    // A caller that is left out still hands its stream on.
    assert_eq!(row(&reports[2], "attention").device, Some(0));
}

#[test]
fn a_filter_that_matches_nothing_says_so_at_exit() {
    let ended = succeed(&[("GPU_TIMED_FILTER", "model")], one_call);
    assert!(
        ended
            .stderr
            .contains("GPU_TIMED_FILTER matches no function"),
        "{}",
        ended.stderr
    );
}

#[test]
fn an_interval_rewrites_the_files_and_prints_nothing() {
    let ended = succeed(&[], || {
        Config::new()
            .out("a.json")
            .interval(Duration::from_millis(5))
            .apply();
        let saved = || {
            gpu_timed::Report::read(std::fs::File::open("a.json").ok()?)
                .unwrap()
                .rows
                .pop()
        };
        for calls in 1..=3 {
            drop(scope!("call"));
            while saved().is_none_or(|row| row.timed < calls) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        assert_eq!(row(&snapshot(), "call").calls, 3);
    });
    assert_eq!(ended.tables(), 1);
}
