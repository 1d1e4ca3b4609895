//! `GraphTimers` round a program's own capture and launches.

use std::sync::Arc;

use cudarc::driver::{CudaGraph, CudaStream};
use gpu_timed::cuda::GraphTimers;
use gpu_timed::report::Reason::{Backlog, Pending};
use gpu_timed::{Op, Report, scope};
use stand_in::{Control, Count, Install};

use super::work;
use crate::common::untimed;
use crate::expect::*;
use crate::gpu::{Gpu, capture, ms, node_count};
use crate::scenario::{Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    let fresh = || Install::cuda().fresh_handles();
    vec![
        anywhere(each_function_gets_a_time_per_replay).also_under_valgrind(),
        stand_in(each_function_gets_a_time_per_replay)
            .case("cuda_11_4")
            .driver(Install::cuda_version(11_040)),
        anywhere(a_replay_never_waits_and_overlapping_ones_give_no_total),
        anywhere(every_launch_is_timed_however_many_are_ahead)
            .driver(fresh())
            .also_under_valgrind(),
        stand_in(launches_one_ahead_take_turns_with_two_sets_of_events),
        anywhere(a_launch_of_another_graph_has_no_time).driver(fresh()),
        anywhere(the_graph_may_outlive_the_timers)
            .driver(fresh())
            .also_under_valgrind(),
        anywhere(the_last_replay_is_read_after_graph_and_timers_are_gone).driver(fresh()),
        anywhere(a_call_on_two_streams_counts_once_per_replay),
        anywhere(two_replayed_calls_on_two_streams_each_take_their_longest),
        anywhere(a_graph_that_is_launched_past_its_timers_gets_a_note),
        anywhere(a_failed_launch_is_not_given_the_previous_time),
        anywhere(switched_off_the_graph_still_runs_and_has_no_extra_node).env("GPU_TIMED", "off"),
        stand_in(events_do_not_pile_up_when_the_graph_is_captured_again_and_again),
        stand_in(events_and_context_are_released_after_the_graph).driver(fresh()),
    ]
}

struct Step {
    gpu: Gpu,
    stream: Arc<CudaStream>,
    timers: GraphTimers,
    graph: CudaGraph,
}

impl Step {
    /// A graph of `step` (20 ms), which calls `work` twice (5 ms each).
    fn new() -> Self {
        let (gpu, timers) = (Gpu::new(0), GraphTimers::new());
        let stream = gpu.stream();
        let step = || {
            let _call = scope!("step", stream = stream, items = 8);
            gpu.work(&stream, ms(10));
            (0..2).for_each(|_| work(&gpu, &stream, ms(5)));
        };
        let graph = capture(&stream, || timers.capture(step));
        Self {
            gpu,
            stream,
            timers,
            graph,
        }
    }

    fn replay(&self) {
        self.timers
            .replay(&self.stream, || self.graph.launch())
            .unwrap();
    }
}

#[track_caller]
fn replays_timed(report: &Report, replays: u64) {
    assert_eq!(
        (row(report, "step").timed, row(report, "step/work").timed),
        (replays, 2 * replays)
    );
    within_one_percent(time(report, "step").p50_ns, 20_000_000);
    within_one_percent(time(report, "step/work").p50_ns, 5_000_000);
}

fn each_function_gets_a_time_per_replay() {
    let step = Step::new();
    for _ in 0..5 {
        let hold = step.gpu.hold(&step.stream);
        step.replay();
        drop(hold);
        step.stream.synchronize().unwrap();
    }
    let report = report();
    replays_timed(&report, 5);
    within_one_percent(time(&report, "step").total_ns, 100_000_000);
    assert_eq!(
        (
            untimed(row(&report, "step"), Backlog),
            row(&report, "step").items
        ),
        (0, Some(40.0))
    );
}

fn a_replay_never_waits_and_overlapping_ones_give_no_total() {
    let step = Step::new();
    let hold = step.gpu.hold(&step.stream);
    (0..4).for_each(|_| step.replay());
    assert_eq!(untimed(row(&snapshot(), "step"), Pending), 1);
    drop(hold);

    let report = report();
    counts(&report, "step", 0, &[(Backlog, 4)]);
    counts(&report, "step/work", 0, &[(Backlog, 8)]);
    noted(&report, "backlog", &["GraphTimers::launch"]);
}

fn the_graph_may_outlive_the_timers() {
    let step = Step::new();
    step.replay();
    drop(step.timers);
    report();
    for _ in 0..3 {
        step.graph.launch().unwrap();
        step.stream.synchronize().unwrap();
    }
    assert_eq!(row(&report(), "step").timed, 1);
}

fn the_last_replay_is_read_after_graph_and_timers_are_gone() {
    let step = Step::new();
    let hold = step.gpu.hold(&step.stream);
    step.replay();
    drop(hold);
    drop(step);
    replays_timed(&report(), 1);
}

fn a_call_on_two_streams_counts_once_per_replay() {
    let (gpu, timers) = (Gpu::new(0), GraphTimers::new());
    let (main, side) = (gpu.stream(), gpu.stream());
    let fork = Op::new("fork", [&main]);
    let both = Op::new("both", [&main, &side]).after(&fork);
    let step = || {
        fork.run(|| ()).unwrap();
        for _ in 0..2 {
            both.run(|| work(&gpu, &main, ms(10))).unwrap();
            both.make_wait(&main).unwrap();
        }
    };
    let graph = capture(&main, || timers.capture(step));
    for _ in 0..3 {
        timers.replay(&main, || graph.launch()).unwrap();
        main.synchronize().unwrap();
    }
    let report = report();
    counts(&report, "both", 6, &[]);
    let time = time(&report, "both");
    assert!(
        time.min_ns >= 10_000_000 && time.self_ns < time.total_ns / 2,
        "{time:?}"
    );
}

fn two_replayed_calls_on_two_streams_each_take_their_longest() {
    let (gpu, timers) = (Gpu::new(0), GraphTimers::new());
    let (main, side) = (gpu.stream(), gpu.stream());
    let fork = Op::new("fork", [&main]);
    let both = Op::new("both", [&main, &side]).after(&fork);
    let step = || {
        for _ in 0..2 {
            fork.run(|| ()).unwrap();
            both.run(|| gpu.work(&main, ms(10))).unwrap();
            both.make_wait(&main).unwrap();
        }
    };
    let graph = capture(&main, || timers.capture(step));
    timers.replay(&main, || graph.launch()).unwrap();
    assert!(time(&report(), "both").total_ns >= 20_000_000);
}

fn a_graph_that_is_launched_past_its_timers_gets_a_note() {
    let step = Step::new();
    step.graph.launch().unwrap();
    noted(&report(), "capture", &["`replay`"]);
    step.replay();
    assert!(!has_note(&report(), "capture"));
}

fn a_failed_launch_is_not_given_the_previous_time() {
    let step = Step::new();
    let launch_nothing = || {
        step.timers
            .replay(&step.stream, || Err::<(), _>("the program's error"))
    };
    assert_eq!(launch_nothing(), Err("the program's error"));
    step.replay();
    step.stream.synchronize().unwrap();
    launch_nothing().unwrap_err();
    assert_eq!(row(&report(), "step").timed, 1);
}

fn switched_off_the_graph_still_runs_and_has_no_extra_node() {
    let step = Step::new();
    assert_eq!(node_count(&step.graph), 3);
    let before = step.gpu.stamped_work(&step.stream, ms(0));
    step.replay();
    let after = step.gpu.stamped_work(&step.stream, ms(0));
    step.stream.synchronize().unwrap();
    assert!(after.start() - before.end() >= 20_000_000);
    assert_eq!(report().rows, []);
}

fn events_do_not_pile_up_when_the_graph_is_captured_again_and_again() {
    let (gpu, timers) = (Gpu::new(0), GraphTimers::new());
    let stream = gpu.stream();
    for _ in 0..200 {
        let graph = capture(&stream, || timers.capture(|| work(&gpu, &stream, ms(0))));
        timers.replay(&stream, || graph.launch()).unwrap();
        stream.synchronize().unwrap();
    }
    let events = Control::cuda().count(Count::Events);
    assert!(events < 100, "{events} events");
    counts(&report(), "work", 200, &[]);
}

fn events_and_context_are_released_after_the_graph() {
    let driver = Control::cuda();
    Step::new().replay();
    eventually(|| {
        gpu_timed::flush();
        driver.count(Count::Contexts(0)) == 0
    });
}

fn every_launch_is_timed_however_many_are_ahead() {
    let Step {
        gpu,
        stream,
        timers,
        graph,
    } = Step::new();
    let hold = gpu.hold(&stream);
    for _ in 0..4 {
        timers.launch(&stream, &graph).unwrap();
        // SAFETY: the graph is ours alone, and owns both handles.
        unsafe {
            timers.launch_raw(
                &stream,
                graph.cu_graph().cast(),
                graph.cu_graph_exec().cast(),
            )
        }
        .unwrap();
    }
    drop(hold);
    stream.synchronize().unwrap();
    timers.replay(&stream, || graph.launch()).unwrap();
    let report = report();
    replays_timed(&report, 9);
    counts(&report, "step", 9, &[]);
    // The graph keeps the events that it was last given.
    drop(timers);
    gpu_timed::flush();
    graph.launch().unwrap();
    stream.synchronize().unwrap();
}

fn launches_one_ahead_take_turns_with_two_sets_of_events() {
    let (driver, step, mut last) = (Control::cuda(), Step::new(), None);
    for _ in 0..30 {
        step.timers.launch(&step.stream, &step.graph).unwrap();
        last.replace(step.stream.record_event(None).unwrap())
            .inspect(|event| event.synchronize().unwrap());
    }
    assert!(driver.count(Count::Events) < 30);
    let report = report();
    counts(&report, "step", 30, &[]);
    within_one_percent(time(&report, "step").total_ns, 600_000_000);
}

fn a_launch_of_another_graph_has_no_time() {
    let Step {
        gpu,
        stream,
        timers,
        graph,
    } = Step::new();
    let hold = gpu.hold(&stream);
    (0..2).for_each(|_| timers.launch(&stream, &graph).unwrap());
    drop(hold);
    stream.synchronize().unwrap();
    drop(graph);
    let other = capture(&stream, || gpu.work(&stream, ms(1)));
    timers.launch(&stream, &other).unwrap();
    counts(
        &report(),
        "step",
        2,
        &[(gpu_timed::report::Reason::Error, 1)],
    );
}
