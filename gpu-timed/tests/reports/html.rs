//! The HTML page.

use fastrand::Rng;
use gpu_timed::report::{Format, Report};
use serde_json::{Value, json};

use crate::browser::ask;
use crate::build::{
    AWKWARD_NAMES, File, MS, US, assert_has, file, host_row, model, named, row, written,
};
use crate::random;

fn page(file: &Value) -> String {
    written(&file.read(), Format::Html)
}

#[test]
fn it_names_no_other_file_and_no_name_adds_a_tag() {
    let plain = page(&model());
    assert_has(&plain, "default-src 'none'");
    for reference in ["://", "src=", "url(", "@import"] {
        assert!(!plain.contains(reference), "{reference}");
    }
    for (name, _) in AWKWARD_NAMES {
        assert_eq!(
            page(&named(name)).matches('<').count(),
            plain.matches('<').count()
        );
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_flame_graph_is_to_scale_and_zooms() {
    let answer = ask(
        &page(&model()),
        &[],
        r##"
        const whole = size(all("#flame")[0]);
        const percent = (pixels) => Math.round((100 * pixels) / whole.width);
        const flame = () => all("#flame button").map((bar) =>
          [bar.textContent, percent(size(bar).left - whole.left), percent(size(bar).width)]);
        const before = flame();
        click("#flame button", "mlp");
        const zoomed = flame().at(-1);
        click("#flame button", "all");
        return [before, zoomed, flame()];"##,
    );
    let expected = json!([
        ["all · 1.00 s", 0, 100],
        ["forward [decode] · 1.00 s", 0, 100],
        ["block · 900 ms", 0, 90],
        ["attention · 520 ms", 0, 52],
        ["mlp · ~320 ms", 52, 32],
    ]);
    assert_eq!(
        answer,
        json!([expected, ["mlp · ~320 ms", 0, 100], expected])
    );
}

#[test]
#[ignore = "needs Chromium"]
fn the_tree_sorts_folds_and_searches() {
    let report = file([
        host_row("main", &[50 * MS]),
        row("main > rare", &[20 * MS]),
        row("main > often", &[900 * US; 10]),
    ]);
    let answer = ask(
        &page(&report),
        &[],
        r##"
        const steps = [
          () => {},
          () => click("th button", "calls"),
          () => click("th button", "calls"),
          () => click(".toggle", "▾"),
          () => {
            all("#search")[0].value = "OFT";
            all("#search")[0].dispatchEvent(new Event("input"));
          },
        ];
        return [...steps.map((step) => (step(), texts(".name").join())), texts("#clocks button")];"##,
    );
    let expected = json!([
        "main,rare,often",
        "main,often,rare",
        "main,rare,often",
        "main",
        "main,often",
        ["cuda:0", "host"],
    ]);
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn each_row_has_a_histogram_and_the_ranks_stand_side_by_side() {
    let rank = |(rank, ms): (usize, u64)| {
        let calls = [vec![ms * MS; 31], vec![10 * MS; 10]].concat();
        let step = row("step", &calls).with(json!({ "device": rank }));
        file([step]).with(json!({ "rank": rank })).read()
    };
    let merged = Report::merge([1, 1, 2].into_iter().enumerate().map(rank)).unwrap();
    let answer = ask(
        &written(&merged, Format::Html),
        &[],
        r##"
        const heights = (bars) => bars.map((bar) => Math.round((100 * size(bar).height) / bar.parentNode.clientHeight));
        const small = all(".sparkline").length;
        click(".name", "step");
        return {
          small,
          calls: heights([...all(".detail .bars")[0].children]).filter((height) => height > 0),
          ranks: heights(all("#ranks i")),
          labels: texts("#ranks .axis span"),
          slowest: all(".slowest").map((bar) => bar.title),
          notes: texts("#notes li").length,
        };"##,
    );
    let expected = json!({
        "small": 1, "calls": [100, 33], "ranks": [81, 81, 100], "notes": 1,
        "labels": ["rank 0: 130 ms", "rank 1: 130 ms", "rank 2: 160 ms"],
        "slowest": ["rank 2: 160 ms (node)", "rank 2: 160 ms (node)"],
    });
    assert_eq!(answer, expected);
}

#[test]
#[ignore = "needs Chromium"]
fn names_stay_text() {
    let rank = |(rank, (name, _))| named(name).with(json!({ "rank": rank })).read();
    let mut report = Report::merge(AWKWARD_NAMES.into_iter().enumerate().map(rank)).unwrap();
    report.never_called = AWKWARD_NAMES.map(|(name, _)| name.into()).into();
    let answer = ask(
        &written(&report, Format::Html),
        &[],
        r##"
        all(".name").forEach((_, index) => all(".name")[index].click());
        return [".name", ".detail p", "#notes li", "#never-called li", "#flame button", "#heading"]
          .map((selector) => texts(selector).join("\n"));"##,
    );
    for place in answer.as_array().unwrap() {
        for (_, shown) in AWKWARD_NAMES {
            assert_has(place.as_str().unwrap(), shown);
        }
    }
}

#[test]
#[ignore = "needs Chromium"]
fn reports_of_any_shape_and_size_are_drawn() {
    let open_all = r##"
        const faulty = () => /NaN|undefined|Infinity/.test(["#tree", "#flame", "#matches"].map((it) => all(it)[0].outerHTML).join());
        all('[data-key="more"]')[0]?.click();
        for (let index = 0; index < Math.min(30, all(".name").length); index++) all(".name")[index].click();
        const [drawn, faults] = [all(".name:enabled").length, [faulty()]];
        all("#clocks button").forEach((button) => button.click());
        all("#flame button")[1]?.click();
        choose("#search", "e");
        for (const mode of all("#modes button")) faults.push((mode.click(), faulty()));
        return [drawn, faults.includes(true)];"##;
    let random = (0..3).map(|seed| random::report(&mut Rng::with_seed(seed)).read());
    let merged = Report::merge(random).unwrap();
    assert_eq!(
        ask(&written(&merged, Format::Html), &[], open_all),
        json!([merged.rows.len(), false])
    );
    assert_eq!(ask(&page(&file([])), &[], open_all), json!([0, false]));

    let large = file((0..1200).map(|n| row(&format!("op{n}"), &[n, n])));
    let more = r#"return [0, 1, 2].map((step) => (step && click("td button", "Show more"), all(".name").length));"#;
    assert_eq!(ask(&page(&large), &[], more), json!([60, 260, 460]));
}

#[test]
#[ignore = "needs Chromium"]
fn all_text_is_legible_in_light_and_dark() {
    let contrasts = r##"
        const luminance = (color) => color.match(/[\d.]+/g).slice(0, 3)
          .map((channel) => (channel / 255) ** 2.2)
          .reduce((sum, channel, index) => sum + channel * [0.2126, 0.7152, 0.0722][index], 0.05);
        const behind = (node) => {
          const color = getComputedStyle(node).backgroundColor;
          return color === "rgba(0, 0, 0, 0)" ? behind(node.parentNode) : luminance(color);
        };
        const contrast = (node) => luminance(getComputedStyle(node).color) / behind(node);
        const ratios = all("body *").filter((node) => node.textContent).map(contrast);
        return [behind(document.body) < 0.5, Math.min(...ratios.map((it) => Math.max(it, 1 / it)))];"##;
    for (scheme, dark) in [(1, false), (0, true)] {
        let flag = format!("--blink-settings=preferredColorScheme={scheme}");
        let answer = ask(&page(&model()), &[&flag], contrasts);
        assert_eq!(answer[0], dark);
        assert!(answer[1].as_f64().unwrap() >= 4.5, "{answer}");
    }
}
