//! The report file: what is read, and what is refused.

use std::io::{self, Read};

use fastrand::Rng;
use gpu_timed::ErrorKind;
use gpu_timed::report::{Backend, Format, Reason, Report, StreamSource};
use serde_json::{Value, json};

use crate::build::{AWKWARD_NAMES, File, MS, assert_has, file, find, model, named, row, written};
use crate::random;
use crate::table::line;

const FORMATS: [Format; 6] = [
    Format::Text,
    Format::Json,
    Format::Csv,
    Format::Markdown,
    Format::Prometheus,
    Format::Html,
];

fn reread(report: &Report) -> Report {
    Report::read(written(report, Format::Json).as_bytes()).unwrap()
}

#[track_caller]
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    let error = Report::read(bytes.as_ref()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Format, "{error}");
    error.to_string()
}

#[test]
fn writing_then_reading_changes_nothing() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let source = random::report(rng);
        let report = source.read();
        assert_eq!(reread(&report), report, "seed {seed}");

        let copy: Value = serde_json::from_str(&written(&report, Format::Json)).unwrap();
        let rows = |file: &Value| file["rows"].as_array().unwrap().clone();
        for (copy, source) in rows(&copy).into_iter().zip(rows(&source)) {
            assert_eq!(copy.clone().with(source), copy, "seed {seed}");
        }

        let merged = Report::merge([report, random::report(rng).read()]).unwrap();
        assert_eq!(reread(&merged), merged, "seed {seed}");
    }
}

#[test]
fn names_are_stored_exactly() {
    for (name, _) in AWKWARD_NAMES {
        assert_eq!(reread(&named(name).read()).rows[0].path, [name]);
    }
}

#[test]
fn only_the_fields_of_version_1_are_needed() {
    let text = r#"{ "format": "gpu-timed", "version": 1,
      "rows": [{
        "path": ["forward [decode]", "attend"], "function": "model::attend",
        "file": "src/model.rs", "line": 41, "label": null,
        "backend": "cuda", "device": 0, "stream_source": "argument",
        "calls": 1000, "timed": 990, "untimed": { "capture": 10 },
        "time": { "total_ns": 9900, "self_ns": 1, "first_ns": 2, "mean_ns": 3, "stddev_ns": 4,
                  "min_ns": 5, "p50_ns": 6, "p90_ns": 7, "p99_ns": 8, "max_ns": 9,
                  "estimated": false },
        "host": { "total_ns": 70 }, "host_bound": 0.02 }],
      "notes": [{ "kind": "assumed_stream", "text": "..." }] }"#;
    let report = Report::read(text.as_bytes()).unwrap();
    let row = &report.rows[0];
    assert_eq!(row.backend, Backend::Cuda);
    assert_eq!(row.stream_source, StreamSource::Argument);
    assert_eq!(row.untimed[&Reason::Capture], 10);
    assert_eq!(row.time.as_ref().unwrap().p90_ns, 7);
    for format in FORMATS {
        assert_has(&written(&report, format), "attend");
    }
    let table = written(&report, Format::Text);
    assert!(!table.contains("host p50"), "absent, not zero:\n{table}");
}

/// The file was written by release 0.1.0, on mock streams. Never regenerate it.
#[test]
fn a_saved_version_1_file_keeps_its_meaning() {
    let text = include_str!("version-1.json");
    let report = Report::read(text.as_bytes()).unwrap();
    let saved: Value = serde_json::from_str(text).unwrap();
    let copy: Value = serde_json::from_str(&written(&report, Format::Json)).unwrap();
    let rows = |file: &Value| file["rows"].as_array().unwrap().clone();
    for (copy, saved) in rows(&copy).into_iter().zip(rows(&saved)) {
        assert_eq!(copy.clone().with(saved), copy);
    }

    let table = written(&report, Format::Text);
    for (name, cells) in [
        ("attention", "mock:0 21 4.50 ms 60% 4.50 ms 210 µs"),
        ("attention", "9.30 TFLOP/s"),
        ("mlp", "~2.10 ms"),
        ("upload", "2.62 GB/s"),
        ("not timed", "1 error"),
    ] {
        assert_has(&line(&table, name), cells);
    }
    assert_eq!((report.rank, report.notes.len()), (Some(0), 2));
    assert_eq!(report.never_called, ["decoder::backward"]);

    let mut other = report.clone();
    other.rank = Some(1);
    let merged = Report::merge([report, other]).unwrap();
    let time = find(&merged, "forward [decode]").time.as_ref().unwrap();
    assert_eq!((time.total_ns, time.p50_ns), (13_200_000, 310_272));
}

#[test]
fn unknown_fields_are_ignored() {
    let extra = json!({ "added_later": { "a": [1, 2] } });
    let row = row("step", &[MS]);
    let longer = file([row.clone().with(extra.clone())]).with(extra);
    assert_eq!(longer.read(), file([row]).read());
}

#[test]
fn an_unknown_backend_reason_or_note_kind_keeps_its_name() {
    let names = [("metal", "metal")].into_iter().chain(AWKWARD_NAMES);
    for (name, shown) in names {
        let step = row("step", &[MS; 3]);
        let step = step.with(json!({ "backend": name, "calls": 5, "untimed": { name: 2 } }));
        let source = file([step, row("known", &[MS; 3])]).with(json!({
            "devices": [{ "backend": name, "device": 0, "name": "Model M" }],
            "notes": [{ "kind": name, "text": "A later release wrote this." }],
        }));
        let rank = |rank: u32| source.clone().with(json!({ "rank": rank })).read();
        let merged = Report::merge([rank(0), rank(1)]).unwrap();
        for (report, untimed) in [(rank(0), 2), (merged, 4)] {
            assert!(
                matches!(find(&report, "step").backend, Backend::Other(it) if it.as_str() == name)
            );
            let copy: Value = serde_json::from_str(&written(&report, Format::Json)).unwrap();
            let any = |list: &str, field: &str, value: Value| {
                let mut items = copy[list].as_array().unwrap().iter();
                assert!(items.any(|item| item[field] == value), "{list}: {copy}");
            };
            any("rows", "backend", json!(name));
            any("rows", "untimed", json!({ name: untimed }));
            any("devices", "backend", json!(name));
            any("notes", "kind", json!(name));
            assert_eq!(reread(&report), report);

            let table = written(&report, Format::Text);
            assert_has(&table, &format!("{shown}:0"));
            assert_has(&table, &format!("{untimed} {shown}"));
            assert_has(&table, "A later release wrote this.");
            let metrics = written(&report, Format::Prometheus);
            for label in ["backend", "reason", "kind"] {
                assert_has(&metrics, &format!(",{label}={}", json!(shown)));
            }
            for format in [Format::Text, Format::Csv, Format::Markdown, Format::Html] {
                let text = written(&report, format);
                assert!(
                    !text.contains(['\x1b', '\0', '\u{202e}']),
                    "{format:?}: {text}"
                );
            }
        }
    }
}

#[test]
fn a_file_saved_again_reads_the_same() {
    let report = named(AWKWARD_NAMES[0].0).read();
    let sorted: Value = serde_json::from_str(&written(&report, Format::Json)).unwrap();
    let windows = format!("\u{feff}{sorted:#}\n\n").replace('\n', "\r\n");
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(ascii @ ..0x80) => char::from(ascii).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let ascii: String = sorted.to_string().encode_utf16().map(escaped).collect();
    let copies: [Vec<u8>; 5] = [
        sorted.to_string().into(),
        ascii.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ];
    for copy in copies {
        assert_eq!(Report::read(copy.as_slice()).unwrap(), report);
    }
}

#[test]
fn a_legacy_code_page_is_named_as_the_cause() {
    let text = named("naïve").to_string();
    let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
    assert_eq!(refusal(latin1), "it is not UTF-8 text; save it as UTF-8");
}

#[test]
fn a_file_cut_at_any_byte_is_called_cut_off() {
    let row = row("层 \"a\"\x1b", &[MS; 3]).with(json!({ "bytes": 1.5e30, "host_bound": 0.25 }));
    let text = written(&file([row]).read(), Format::Json);
    let whole = text.trim_end().as_bytes();
    for length in 1..whole.len() {
        assert_has(&refusal(&whole[..length]), "cut off");
    }
}

#[test]
fn a_refusal_says_what_the_file_is() {
    let changed = |changes| model().with(changes).to_string();
    let with_row = |changes| file([row("a", &[1, 2, 3]).with(changes)]).to_string();
    let cases = [
        (" \n".into(), "it is empty"),
        (
            written(&model().read(), Format::Csv),
            "not a gpu-timed report",
        ),
        ("[1, 2]".into(), "not a gpu-timed report"),
        (r#"{"name": "a package"}"#.into(), "not a gpu-timed report"),
        (
            changed(json!({ "format": "other" })),
            "expected `gpu-timed`",
        ),
        (r#"{"traceEvents": []}"#.into(), "it is a timeline"),
        (r#"{"format": oops}"#.into(), "not valid JSON"),
        (format!("{0}\n{0}", model()), "not valid JSON"),
        (changed(json!({ "version": 2 })), "version 2 report"),
        (changed(json!({ "version": 2, "rows": 0 })), "upgrade"),
        (with_row(json!({ "calls": -1 })), "invalid value"),
        (with_row(json!({ "calls": 4 })), "row 1 has `calls`"),
        (with_row(json!({ "path": [] })), "row 1 has an empty path"),
        (
            with_row(json!({ "time": { "histogram": [[2, 1], [1, 1]] } })),
            "ascending",
        ),
        (
            with_row(json!({ "backend": "x".repeat(9999) })),
            "a name of at most 128 bytes",
        ),
    ];
    for (text, cause) in cases {
        let message = refusal(text);
        assert_has(&message, cause);
        assert!(message.len() < 400, "{message}");
    }
}

#[test]
fn depth_has_a_limit() {
    let deep = |depth| file([row(&vec!["f"; depth].join(" > "), &[MS])]);
    assert_eq!(deep(128).read().rows[0].path.len(), 128);
    assert_has(&refusal(deep(129).to_string()), "limit of 128");
    for start in [r#"{"rows":"#, r#"{"unknown":"#] {
        refusal(start.to_owned() + &"[".repeat(1_000_000));
    }
}

#[test]
fn an_endless_input_is_refused() {
    let error = Report::read(b"{".chain(io::repeat(b' '))).unwrap_err();
    assert_has(&error.to_string(), "limit of 256 MiB");
}

#[test]
#[ignore = "needs 1 GB of memory and some seconds"]
fn a_report_that_we_wrote_has_no_limit_on_its_size() {
    let (text, path) = (written(&model().read(), Format::Json), "f".repeat(65 << 20));
    let text = text.replace("src/app.rs", &path);
    assert!(text.len() > 256 << 20);
    assert!(Report::read(text.as_bytes()).unwrap().rows[3].file == path);
}

/// Tests are built with overflow checks, so any sum that could wrap panics here.
#[test]
fn no_number_in_a_file_causes_a_panic() {
    fn scramble(value: &mut Value, rng: &mut Rng) {
        match value {
            Value::Number(_) if rng.u8(..4) == 0 => {
                *value = [0, 1, u64::MAX / 2, u64::MAX][rng.usize(..4)].into();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| scramble(item, rng)),
            Value::Object(fields) => fields.values_mut().for_each(|item| scramble(item, rng)),
            _ => {}
        }
    }
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let mut source = random::report(rng);
        for row in source["rows"].as_array_mut().unwrap() {
            scramble(&mut row["time"], rng);
            if row["time"].is_object() {
                let weight = |rng: &mut Rng| [0, 1, u64::MAX][rng.usize(..3)];
                row["time"]["histogram"] = json!([[0, weight(rng)], [u64::MAX, weight(rng)]]);
                row["time"]["max_ns"] = u64::MAX.into();
            }
            if rng.bool() {
                row["untimed"] = json!({});
                (row["calls"], row["timed"]) = (u64::MAX.into(), u64::MAX.into());
            }
            row["flops"] = [-1.0, 0.0, f64::MAX][rng.usize(..3)].into();
        }
        let rank = |rank| source.clone().with(json!({ "rank": rank })).read();
        let merged = Report::merge([rank(0), rank(1)]).unwrap();
        for format in FORMATS {
            assert!(!written(&rank(0), format).is_empty());
            assert!(!written(&merged, format).is_empty());
        }
        if let Ok(diff) = rank(0).diff(&merged, 0.05) {
            diff.write(Format::Text, io::sink()).unwrap();
        }
    }
}

#[test]
fn a_writer_that_fails_gives_an_error() {
    for format in FORMATS {
        let error = model().read().write(format, &mut [0; 10][..]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io, "{format:?}");
    }
}

#[test]
fn a_small_file_cannot_name_millions_of_callers() {
    let deep = |top: u32| row(&format!("{top}{}", " > x".repeat(127)), &[]);
    let refusal = Report::read(file((0..600).map(deep)).to_string().as_bytes()).unwrap_err();
    assert_has(
        &refusal.to_string(),
        "more callers without a row than the limit of 65,536",
    );
}

#[test]
fn an_error_has_the_readers_writers_or_parsers_error_as_its_source() {
    use std::error::Error;

    struct Refusing;
    impl Read for Refusing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::PermissionDenied.into())
        }
    }
    let io_kind =
        |error: gpu_timed::Error| Some(error.source()?.downcast_ref::<io::Error>()?.kind());

    let unread = Report::read(Refusing).unwrap_err();
    assert_eq!(io_kind(unread), Some(io::ErrorKind::PermissionDenied));
    let unwritten = Report::default().write(Format::Json, &mut [0; 4][..]);
    assert_eq!(
        io_kind(unwritten.unwrap_err()),
        Some(io::ErrorKind::WriteZero)
    );
    let cut_off = Report::read(&b"{"[..]).unwrap_err();
    let parser = cut_off
        .source()
        .unwrap()
        .downcast_ref::<serde_json::Error>();
    assert!(parser.unwrap().is_eof());
}
