//! Kernels in each view of a report.

use gpu_timed::Report;
use gpu_timed::report::{Format, Verdict};
use serde_json::{Value, json};

use crate::browser::ask;
use crate::build::{AWKWARD_NAMES, File, MS, US, assert_has, file, find, host_row, row, written};
use crate::command::{Folder, run, succeed};

const GEMM: &str = "void cutlass::Kernel<cutlass::gemm::Tile<float, 128>>(cutlass::Params)";
const SMALL_GEMM: &str = "void cutlass::Kernel<cutlass::gemm::Tile<float, 64>>(cutlass::Params)";
const NORM: &str =
    "std::enable_if<((8)>(0)), void>::type (anonymous namespace)::rms_norm<half>(half*)";

fn kernel(name: &str, calls: u64, total_ns: u64) -> Value {
    json!({ "name": name, "kind": "kernel", "backend": "cuda", "device": 0, "calls": calls, "total_ns": total_ns })
}

/// Ten steps of 10 ms, each with a `mlp` that runs two kernels.
fn model(gemm_ms: u64) -> Value {
    let (gemm, small, norm) = (10 * gemm_ms * MS, 10 * MS, 5 * MS);
    file([
        row("step", &[10 * MS; 10]).with(json!({ "kernel_ns": gemm + small + norm, "kernels": [kernel(NORM, 10, norm)], "host_bound": 1.0 })),
        host_row("step > mlp", &[20 * US; 10]).with(json!({ "kernel_ns": gemm + small, "kernels": [kernel(GEMM, 10, gemm), kernel(SMALL_GEMM, 20, small)] })),
    ])
}

/// Each line's words, with one space between them.
fn show(arguments: &str) -> String {
    let folder = Folder::new();
    folder.put("run.json", model(3));
    let text = succeed(&mut folder.gpu_timed(&format!("show run.json {arguments}"))).stdout;
    text.lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n")
        .collect()
}

#[test]
fn the_table_has_kernel_time_in_place_of_by_host_and_lists_the_top_kernels() {
    let table = show("");
    assert_has(&table, "total kernels busy");
    assert_has(&table, "step cuda:0 10 100 ms 45.0 ms 45%");
    assert_has(
        &table,
        "kernel calls total mean share\nKernel<128> 10 30.0 ms 3.00 ms 67%\nKernel<64> 20 10.0 ms 500 µs 22%\nrms_norm 10",
    );
    assert!(!table.contains("by host"), "{table}");
    assert_has(
        &written(&model(3).read(), Format::Markdown),
        "| ` Kernel<128> ` | 10 | 30.0 ms |",
    );
}

#[test]
fn show_lists_them_by_function_or_all_together() {
    assert_has(
        &show("--kernels"),
        "• rms_norm cuda:0 10 5.00 ms\n└─ mlp host 10 200 µs 40.0 ms\n• Kernel<128> cuda:0 10 30.0 ms\n",
    );
    assert!(!show("--kernels --flat").contains("mlp"));
    assert_has(
        &show("--kernels --flat --under mlp"),
        "Kernel<128> 10 30.0 ms 3.00 ms 75%",
    );
    assert_has(
        &show("--kernels --depth 1"),
        "45.0 ms\n• Kernel<128> 10 30.0 ms",
    );
    assert_has(
        &show("--kernels --format csv"),
        &format!(r#""step > mlp","{GEMM}","kernel","cuda",0,10,30000000"#),
    );

    let folder = Folder::new();
    folder.put("run.json", crate::build::model());
    let refused = run(&mut folder.gpu_timed("show run.json --kernels"));
    assert_eq!(refused.code, Some(2));
    assert_has(&refused.stderr, "GPU_TIMED_KERNELS=1");
}

#[test]
fn kernels_that_differ_only_in_a_namespace_or_late_in_a_long_name_stay_apart() {
    let long = |end| format!("void f<{}{end}>(int)", "Same<int>, ".repeat(500));
    let names = [
        "a::fill(int*)".into(),
        "b::fill(int*)".into(),
        long("Relu"),
        long("Gelu"),
    ];
    let kernels = names.map(|name| kernel(&name, 1, MS));
    let table = written(
        &file([row("step", &[MS]).with(json!({ "kernels": kernels }))]).read(),
        Format::Text,
    );
    for name in ["\nfill  ", "\nfill #2 ", "\nf<Relu> ", "\nf<Gelu> "] {
        assert_has(&table, name);
    }
}

#[test]
fn a_kernels_name_stays_text() {
    for (name, _) in AWKWARD_NAMES {
        let report =
            file([row("step", &[MS]).with(json!({ "kernels": [kernel(name, 1, MS)] }))]).read();
        assert!(
            written(&report, Format::Text)
                .chars()
                .all(|c| c == '\n' || !c.is_control())
        );
        assert_eq!(
            written(&report, Format::Html).matches("</script>").count(),
            2
        );
    }
}

#[test]
fn merging_adds_them_and_prometheus_has_only_each_rows_sum() {
    let merged =
        Report::merge([0, 1].map(|rank| model(3 + rank).with(json!({ "rank": rank })).read()))
            .unwrap();
    let mlp = find(&merged, "step > mlp");
    assert_eq!(
        (mlp.kernel_ns, mlp.kernels[0].calls, mlp.kernels[0].total_ns),
        (Some(90 * MS), 20, 70 * MS)
    );
    assert_eq!(
        Report::read(written(&merged, Format::Json).as_bytes()).unwrap(),
        merged
    );

    let metrics = written(&merged, Format::Prometheus);
    let series = metrics
        .lines()
        .filter(|line| line.starts_with("gpu_timed_kernel_seconds_total"));
    assert_eq!(
        Vec::from_iter(series.map(|line| line.rsplit(' ').next().unwrap())),
        ["0.1", "0.09"]
    );
    assert!(!metrics.contains("cutlass"));
}

#[test]
fn diff_names_the_kernel_that_got_slower_even_if_no_total_shows_it() {
    let diff = model(3).read().diff(&model(4).read(), 0.05).unwrap();
    let slower = Vec::from_iter(
        diff.changes
            .iter()
            .filter(|it| it.verdict == Verdict::Slower)
            .map(|it| &*it.function),
    );
    assert_eq!(slower, [GEMM]);
    let mut text = Vec::new();
    diff.write(Format::Text, &mut text).unwrap();
    assert_has(
        &String::from_utf8(text).unwrap(),
        "Cause: step > mlp > kernel Kernel<128> on cuda:0 (mean 3.00 ms → 4.00 ms",
    );

    let mut without = model(3).read();
    without.rows.iter_mut().for_each(|row| row.kernels.clear());
    assert!(
        without
            .diff(&model(4).read(), 0.05)
            .unwrap()
            .changes
            .iter()
            .all(|it| it.function != GEMM)
    );
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_lists_the_kernels_of_the_zoom() {
    let script = r##"
        const listed = () => all("#kernels tr").slice(1).map((line) => [0, 3, 5].map((at) => line.cells[at].textContent).join(" "));
        const [whole, column] = [listed(), lines("kernels")];
        click(".name", "mlp");
        const own = all(".detail .kernels td:first-child").map((cell) => cell.title);
        click("button", "Zoom in");
        return { whole, column, own, zoomed: listed() };"##;
    let expected = json!({
        "whole": ["Kernel<128> 30.0 ms 67%", "Kernel<64> 10.0 ms 22%", "rms_norm 5.00 ms 11%"],
        "column": ["step 45.0 ms", "mlp 40.0 ms"],
        "own": [GEMM, SMALL_GEMM],
        "zoomed": ["Kernel<128> 30.0 ms 75%", "Kernel<64> 10.0 ms 25%"],
    });
    assert_eq!(
        ask(&written(&model(3).read(), Format::Html), &[], script),
        expected
    );
}
