//! The page gives the figures that the table gives.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::browser::ask;
use crate::build::{File, MS, US, assert_has, file, labelled, row};
use crate::command::{Folder, succeed};

fn show(file: &Value, options: &str) -> String {
    let folder = Folder::new();
    folder.put("run.json", file);
    succeed(&mut folder.gpu_timed(&format!("show run.json {options}"))).stdout
}

fn page(file: &Value, options: &str) -> String {
    show(file, &format!("--format html {options}"))
}

/// A model of up to 40 lines: named and numbered labels, slow first calls, callees that outlast their
/// callers, estimates and failures, on one device or several.
fn model(rng: &mut Rng) -> Value {
    let (devices, mut rows) = (rng.u32(1..4), Vec::new());
    let mut add = |rng: &mut Rng, path: String, label: Option<String>| {
        let name = path
            .rsplit(" > ")
            .next()
            .unwrap()
            .split(' ')
            .next()
            .unwrap();
        let (typical, count) = (rng.u64(US..50 * MS), [0, 1, 3, 9, 9][rng.usize(..5)]);
        for device in 0..devices {
            let first = |at| if at == 0 { 20 } else { 1 };
            let calls =
                Vec::from_iter((0..count).map(|at| rng.u64(typical..2 * typical) * first(at)));
            let mut row = row(&path, &calls).with(json!({
                "function": format!("app::{name}"), "label": label, "device": device,
                "calls": count + 1, "untimed": { "error": 1 },
            }));
            if count > 1 {
                row["time"]["estimated"] = (typical % 4 == 0).into();
            }
            rows.push(row);
        }
    };
    for phase in ["prefill", "decode"] {
        let forward = format!("forward [{phase}]");
        add(rng, forward.clone(), Some(phase.into()));
        add(rng, format!("{forward} > norm"), None);
        for layer in 0..[2, 8][rng.usize(..2)] {
            let path = format!("{forward} > layer [{layer}]");
            add(rng, path.clone(), Some(layer.to_string()));
            add(rng, format!("{path} > norm"), None);
        }
    }
    file(rows)
}

/// The name, calls, total, share and self time of each line that has figures, sorted.
fn table(file: &Value, options: &str) -> Vec<String> {
    let text = show(file, &format!("--format markdown {options}"));
    let mut lines = text
        .lines()
        .filter(|it| it.starts_with("| "))
        .map(|it| Vec::from_iter(it.split(" | ")));
    let titles = Vec::from_iter(
        lines
            .next()
            .unwrap()
            .into_iter()
            .map(|it| it.trim_end_matches(" |")),
    );
    let (mut name, mut found) = (String::new(), Vec::new());
    for cells in lines.skip(1) {
        let cell = |title| {
            titles
                .iter()
                .position(|&it| it == title)
                .map_or("", |at| cells[at])
        };
        let figures =
            ["calls", "total", "share", "self"].map(|it| cell(it).replace(['\\', '|'], ""));
        let own = cells[0].split('`').nth(1).unwrap_or_default();
        let own = own.trim_matches(|c: char| " \u{a0}│├└─".contains(c));
        if !figures[0].trim().is_empty() {
            name = if own.starts_with("(also") {
                name
            } else {
                own.into()
            };
            found.push(format!(
                "{name}: {}",
                figures.map(|it| it.trim().to_owned()).join(", ")
            ));
        }
    }
    found.sort();
    found
}

const LINES: &str = r#"const figures = () => all(".name:enabled").map((name) => {
    const cell = (title) => name.closest("tr").cells[texts("th").indexOf(title)]?.textContent ?? "";
    return `${name.textContent}: ${["calls", "total", "share", "self"].map(cell).join(", ")}`;
}).sort();"#;

#[test]
#[ignore = "needs Chromium"]
fn in_random_reports_each_view_has_the_tables_lines() {
    let options = [
        "",
        "--flat",
        "--under layer",
        "--depth 2",
        "--merge-labels",
        "--flat --filter norm",
    ];
    for seed in 0..2 * options.len() {
        let (file, options) = (model(&mut Rng::with_seed(seed as u64)), options[seed / 2]);
        let script = r##"
            const tree = figures();
            click("#modes button", "Paths");
            const paths = figures();
            click("#modes button", "Functions");
            return [tree, paths, figures()];"##;
        let views = ask(&page(&file, options), &[], &format!("{LINES}{script}"));
        let expected = json!(table(&file, options));
        assert!(expected.as_array().is_some_and(|it| !it.is_empty()));
        assert_eq!([&views[0], &views[1]], [&expected; 2], "{seed} {options}");
        if !options.contains("--flat") && !options.contains("--merge-labels") {
            let functions = table(&file, &format!("{options} --flat --merge-labels"));
            assert_eq!(views[2], json!(functions), "{seed} {options}");
        }
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_bar_has_its_own_time_or_says_why_it_has_none() {
    let report = file([
        row("step", &[100 * MS]),
        row("step > own", &[100 * MS]),
        row("step > beside", &[90 * MS]),
        row("failed", &[]).with(json!({ "calls": 3, "untimed": { "error": 3 } })),
        row("elsewhere", &[MS]).with(json!({ "device": 1 })),
    ]);
    let answer = ask(
        &page(&report, ""),
        &[],
        r##"
        const zoom = (name) => (press("Escape"), click(".name", name), click(".detail .action", "Zoom"), click(".name", name), all("#flame button")[1].title);
        const bars = [zoom("step"), lines("share")[0], zoom("failed")];
        zoom("elsewhere");
        click("#clocks button", "cuda:0");
        return [...bars, all("#flame button")[1].title];"##,
    );
    let expected = [
        "step · 100 ms · 100%",
        "step 100%",
        "failed · no time · not timed: 3 error",
        "elsewhere · no time: it did not run on cuda:0",
    ];
    assert_eq!(answer, json!(expected));
    assert_has(&show(&report, "--under step"), "100 ms   100%");
}

#[test]
#[ignore = "needs Chromium"]
fn an_excerpts_bars_have_the_true_totals() {
    let report = file([
        row("step", &[194 * MS]),
        row("step > norm", &[66 * MS]),
        row("load", &[123 * MS]),
    ]);
    let bars = |options| {
        ask(
            &page(&report, options),
            &[],
            r##"return texts("#flame button");"##,
        )
    };
    assert_eq!(
        bars("--filter norm"),
        json!(["all · 317 ms", "step · 194 ms", "norm · 66.0 ms"])
    );
    assert_eq!(bars("--flat")[0], "all · 317 ms");
}

#[test]
#[ignore = "needs Chromium"]
fn the_slow_layer_is_named_and_found_whatever_the_first_call_took() {
    let layer = |at| match at {
        0 => vec![900 * MS, MS, MS],
        3 => vec![2 * MS; 3],
        _ => vec![MS; 3],
    };
    let compiling =
        labelled("layer", 0, &[900 * MS]).with(json!({ "path": ["warm up", "layer [0]"] }));
    let report = file(
        (0..30)
            .map(|at| labelled("layer", at, &layer(at)))
            .chain([compiling]),
    );
    let answer = ask(
        &page(&report, ""),
        &[],
        r##"
        click("#modes button", "Functions");
        const slowest = texts(".remark")[0];
        click("#modes button", "Tree");
        choose("#search", "3");
        return [slowest, texts("#matches")[0]];"##,
    );
    assert_has(answer[0].as_str().unwrap(), "slowest of 30: [3], 2.00 ms");
    assert_has(&show(&report, "--flat"), "slowest [3] +100%");
    assert_eq!(
        answer[1],
        "No match. A label matches: turn on “All labels”."
    );
}

#[test]
#[ignore = "needs Chromium"]
fn ranks_that_wait_have_a_line_for_each_function_and_name_the_slow_one() {
    let rank = |rank: u64| {
        let work = if rank == 5 { 8 * MS } else { 5 * MS };
        let rows = [
            ("step", 10 * MS),
            ("step > compute", work),
            ("step > all_reduce", 10 * MS - work),
        ];
        let rows = rows.map(|(path, ns)| row(path, &[ns; 9]).with(json!({ "device": rank })));
        file(rows).with(json!({ "rank": rank })).read()
    };
    let job = gpu_timed::Report::merge((0..8).map(rank)).unwrap();
    assert_has(
        &job.notes[0].text,
        "The slowest is rank 5 on node: 64.0 ms of device time in `step > compute`",
    );
    let answer = ask(
        &page(&json!(job), ""),
        &["--window-size=800,600"],
        r##"
        const before = [texts(".name"), all("#ranks .slowest").map((bar) => bar.title)];
        all("#all-columns")[0].click();
        const linesOfName = all("td.on").map((cell) => { const range = new Range(); range.selectNodeContents(cell); return range.getClientRects().length; });
        click("#clocks button", "cuda:2");
        const narrowed = lines("on");
        click("#clocks button", "All");
        return [...before, linesOfName, narrowed, lines("on")[1]];"##,
    );
    let expected = json!([
        ["step", "compute", "all_reduce"],
        ["rank 5: 64.0 ms (node)"],
        [1, 1, 1],
        ["step cuda:2", "compute cuda:2", "all_reduce cuda:2"],
        "compute cuda:5",
    ]);
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn back_and_a_reload_return_to_the_same_place_and_the_focus_stays_in_view() {
    let report = file((0..900).map(|at| labelled("layer", at, &[MS + at; 2])));
    let answer = ask(
        &page(&report, ""),
        &[],
        r##"
        const place = () => [all(".name").length, all("#all-labels")[0].checked, scrollY];
        if (history.state.state.allLabels) return [...JSON.parse(name), place()];
        all("#all-labels")[0].click();
        for (const _ of [1, 2]) click(".action", "Show more");
        scrollTo(0, 3000);
        const heading = size(all("th")[0]);
        const hidden = all(".name").findLast((it) => size(it).top < heading.bottom - 8);
        hidden.focus({ preventScroll: true, focusVisible: true });
        const isInView = size(hidden).top >= heading.bottom;
        scrollTo(0, 3000);
        zoomTo(tree().nodes[5]);
        await new Promise((done) => (addEventListener("popstate", done), history.back()));
        name = JSON.stringify([isInView, place()]);
        location.reload();
        await new Promise(() => {});"##,
    );
    assert_eq!(answer, json!([true, [460, true, 3000], [460, true, 3000]]));
}
