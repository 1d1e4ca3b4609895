//! What a reader does on the HTML page: choosing a view, searching, zooming and using the keyboard.

use gpu_timed::report::Format;
use serde_json::{Value, json};

use crate::browser::ask;
use crate::build::{File, MS, US, assert_has, file, labelled, model, row, time, written};
use crate::language_model;

fn page(file: &Value) -> String {
    written(&file.read(), Format::Html)
}

fn model_page() -> String {
    written(&language_model::run().0.report("run.json"), Format::Html)
}

#[test]
#[ignore = "needs Chromium"]
fn labels_fold_and_the_flat_views_sort_across_the_tree() {
    let answer = ask(
        &model_page(),
        &[],
        r##"
        const folded = [texts(".name").slice(0, 5), texts(".remark")[0]];
        choose("#depth", 1);
        const shallow = [texts(".name"), all("#flame button").length];
        choose("#depth", Infinity);
        click("#modes button", "Functions");
        click("th button", "self");
        const functions = lines("self").slice(0, 3);
        click("#modes button", "Paths");
        const paths = lines("self").slice(0, 3);
        all("#all-labels")[0].click();
        const slowest = [lines("self")[0], texts(".remark")[0]];
        return { folded, shallow, functions, paths, slowest };"##,
    );
    let expected = json!({
        "folded": [
            ["forward [decode]", "block [48 labels]", "mlp", "attention", "head"],
            "slowest of 48: [21], 500 µs a call (+67% from the median)",
        ],
        "shallow": [["forward [decode]", "forward [prefill]"], 3],
        "functions": ["mlp 173 ms", "attention 90.0 ms", "head 4.40 ms"],
        "paths": ["mlp 96.0 ms", "mlp 76.8 ms", "attention 50.0 ms"],
        "slowest": ["head 4.00 ms", "in forward [decode]"],
    });
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn zoom_narrows_the_table_and_escape_and_back_undo_it() {
    let answer = ask(
        &model_page(),
        &[],
        r##"
        const back = () => new Promise((done) => (addEventListener("popstate", done), history.back()));
        click("#flame button", "forward [decode]");
        const zoomed = lines("share");
        click("#modes button", "Functions");
        const functions = lines("share");
        all("#all-labels")[0].click();
        const summed = lines("share").slice(0, 3);
        all("#all-labels")[0].click();
        click("#modes button", "Tree");
        click("#flame button", "block");
        const counts = [all(".name").length];
        await back();
        counts.push(all(".name").length);
        press("Escape");
        counts.push(all(".name").length);
        return { zoomed, functions, summed, counts };"##,
    );
    let expected = json!({
        "zoomed": ["forward [decode] 100%", "block [48 labels] 97%", "mlp 64%", "attention 33%", "head 2.7%"],
        "functions": ["forward 100%", "block 97%", "mlp 64%", "attention 33%", "head 2.7%"],
        "summed": ["forward [decode] 100%", "mlp 64%", "attention 33%"],
        "counts": [3, 5, 10],
    });
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn search_counts_sums_and_marks_its_matches() {
    let answer = ask(
        &model_page(),
        &[],
        r##"
        const said = (text) => (choose("#search", text), texts("#matches")[0]);
        const answers = ["  Attention ", "o", "[21]"].map(said);
        said("attention");
        const marked = texts("#flame .match");
        click(".toggle", "▾");
        const folded = texts(".name");
        press("Escape");
        const cleared = all(".name").length;
        all("#all-labels")[0].click();
        const narrow = all("#flame button").filter((bar) => bar.title.startsWith("block")).slice(19, 21);
        return { answers, marked, folded, cleared, all: said("attention"), narrow: narrow.map((bar) => bar.textContent) };"##,
    );
    let expected = json!({
        "answers": [
            "2 matches: 90.0 ms (34%) on mock:0",
            "6 matches: 267 ms (100%) on mock:0",
            "No match. A label matches: turn on “All labels”.",
        ],
        "marked": ["attention · 50.0 ms", "attention · 40.0 ms"],
        "folded": ["forward [decode]", "forward [prefill]", "block [48 labels]", "attention"],
        "cleared": 10,
        "all": "96 matches: 90.0 ms (34%) on mock:0",
        "narrow": ["19", "20"],
    });
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn a_figure_never_appears_without_its_caveats() {
    let calls = [vec![90 * MS], vec![MS; 10]].concat();
    let report = file([
        row("exact", &calls),
        row("sampled", &[MS; 10]).with(json!({
            "calls": 103, "untimed": { "sampling": 90, "error": 3 },
            "time": { "total_ns": 100 * MS, "estimated": true, "margin_ns": 7 * MS, "histogram": [[MS, 99]] },
        })),
    ]);
    let answer = ask(
        &page(&report),
        &[],
        r##"
        ["exact", "sampled"].forEach((name) => click(".name", name));
        const shown = { captions: texts(".caption"), counts: texts(".counts span"), bars: texts("#flame button") };
        const cells = ["margin", "share", "self"].map((title) => lines(title)[1]);
        choose("#search", "sampled");
        return { ...shown, cells, ticks: all(".times span").length, matches: texts("#matches")[0] };"##,
    );
    let lacks = "not timed: 90 sampling, 3 error";
    let expected = json!({
        "captions": [
            "10 of 11 calls. The first call (90.0 ms) is left out.",
            format!("Estimated from the 10 timed of 103 calls. The first call (1.00 ms) is left out. {lacks}"),
        ],
        "counts": ["10", "calls", "0", "~99", "calls", "0"],
        "ticks": 5,
        "bars": ["all · ~200 ms", "exact · 100 ms", format!("sampled · ~100 ms · {lacks}")],
        "cells": ["sampled ±7.00 ms", "sampled ~50%", "sampled ~10.0 ms"],
        "matches": format!("1 match: ~100 ms (~50%) on cuda:0, {lacks}"),
    });
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn at_800_pixels_nothing_is_clipped_and_headings_and_names_stay_in_view() {
    let wide = |n| {
        let name = format!("Decoder{n}::{}forward", "self_attention_".repeat(5));
        labelled(&name, "decode", &[MS, 2 * MS, 118 * MS]).with(json!({
            "host": time(&[US; 3]), "host_bound": 0.5, "flops": 1e12, "bytes": 1e9,
            "calls": 4, "untimed": { "error": 1 }, "device": n % 2,
        }))
    };
    let answer = ask(
        &page(&file((0..60).map(wide))),
        &["--window-size=800,600"],
        r##"
        all(".name")[0].click();
        const { clientWidth } = document.documentElement;
        const clipped = all("body *").filter((it) => size(it).left < 0 || size(it).right > clientWidth
          || (it.matches("td, th") && it.scrollWidth > it.clientWidth + 1));
        const figures = texts(".figures span");
        all("#all-columns")[0].click();
        scrollTo(1000, 1500);
        const isOnTop = (it) => it.contains(document.elementFromPoint(size(it).left + 5, size(it).top + size(it).height / 2));
        const names = all(".name").filter((it) => size(it).top > 150 && size(it).bottom < innerHeight);
        return {
          clipped: clipped.map((it) => it.outerHTML), figures: figures.join(), scrolled: scrollX > 0 && scrollY > 0,
          inView: [all("th")[0], all("th").at(-1), names[0]].map(isOnTop),
        };"##,
    );
    let expected = json!({
        "clipped": [], "scrolled": true, "inView": [true, true, true],
        "figures": "on,calls,timed,total,share,self,p50,p99,first,host p50,by host,rate",
    });
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn search_is_the_first_stop_for_tab_and_focus_survives_each_action() {
    let answer = ask(
        &page(&model()),
        &[],
        r##"
        const stops = all("body *").filter((it) => it.tabIndex >= 0 && it.checkVisibility());
        const focused = () => document.activeElement.textContent;
        const use = (selector, text) => {
          const found = all(selector).find((it) => it.textContent.startsWith(text));
          found.focus();
          found.click();
          return focused();
        };
        const order = [stops[0].id, stops.filter((it) => it.closest("#flame")).length];
        const after = [use(".name", "mlp"), use("th button", "calls"), use(".toggle", "▾"), use("#clocks button", "cuda"), use("#flame button", "block")];
        const arrows = ["ArrowDown", "ArrowRight", "ArrowUp"].map((key) => (press(key), focused()));
        after.push(use("#zoom-out", "Show all"));
        press("/");
        return { order, after, arrows, slash: document.activeElement.id };"##,
    );
    let expected = json!({
        "order": ["search", 1],
        "after": ["mlp", "calls", "▸", "cuda:0", "block · 900 ms", "all · 1.00 s"],
        "arrows": ["attention · 520 ms", "mlp · ~320 ms", "block · 900 ms"],
        "slash": "search",
    });
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn a_clock_or_a_reason_may_have_any_name() {
    let on = |backend| {
        let untimed = json!({ "<i>\n": 1, "__proto__": 2 });
        row("step", &[MS])
            .with(json!({ "backend": backend, "device": null, "calls": 4, "untimed": untimed }))
    };
    let answer = ask(
        &page(&file(["<b>\t", "__proto__"].map(on))),
        &[],
        r##"return [texts("#clocks button"), texts(".remark")[1], texts("#flame button")[1]];"##,
    );
    assert_eq!(answer[0], json!([r"<b>\t", "__proto__"]));
    assert_eq!(answer[1], r"not timed: 2 <i>\n, 4 __proto__");
    assert_has(answer[2].as_str().unwrap(), "step · 1.00 ms");
}
