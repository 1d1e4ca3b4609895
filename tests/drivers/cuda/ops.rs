//! Calls and `Op`s over several streams and devices.

use gpu_timed::{Op, gpu_timed, scope};

use crate::expect::*;
use crate::gpu::{Gpu, capture, current_context, ms, node_count};
use crate::scenario::{Scenario, anywhere, two_gpus};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        two_gpus(several_streams_give_a_row_per_device),
        two_gpus(an_op_waits_for_one_on_another_device),
        anywhere(ops_run_in_order_and_the_host_never_waits).also_under_valgrind(),
        anywhere(ops_run_in_order_and_the_host_never_waits)
            .case("switched_off")
            .env("GPU_TIMED", "off"),
        anywhere(an_op_run_on_one_stream_holds_nobody_up_for_its_other),
        anywhere(ops_inside_a_capture_fork_and_join_the_graph),
    ]
}

#[gpu_timed]
fn callee() {}

fn several_streams_give_a_row_per_device() {
    let gpus = [0, 1].map(Gpu::new);
    let streams = gpus.each_ref().map(Gpu::stream);
    let holds = [0, 1].map(|at| gpus[at].hold(&streams[at]));
    let before = current_context();
    let call = scope!("all_reduce", streams = streams, transfer);
    assert_eq!(current_context(), before);
    callee();
    let kernels =
        [(0, 10), (1, 30)].map(|(at, length)| gpus[at].stamped_work(&streams[at], ms(length)));
    drop((call, holds));

    let report = report();
    let rows = rows(&report, "all_reduce");
    assert_eq!(
        rows.iter()
            .map(|row| (row.device, row.transfer))
            .collect::<Vec<_>>(),
        [(Some(0), true), (Some(1), true)]
    );
    for (row, kernel) in rows.iter().zip(kernels) {
        within_one_percent(row.time.as_ref().unwrap().total_ns, kernel.ns());
    }
    assert_eq!(row(&report, "all_reduce/callee").device, Some(0));
}

/// Two GPUs' clocks need not agree, so this asks the consumer whether it has finished.
fn an_op_waits_for_one_on_another_device() {
    let [near, far] = [0, 1].map(Gpu::new);
    let (from, to) = (near.stream(), far.stream());
    let produce = Op::new("produce", [&from]);
    let consume = Op::new("consume", [&to]).after(&produce).transfer();
    let hold = near.hold(&from);
    produce.run(|| near.work(&from, ms(30))).unwrap();
    let kernel = consume.run(|| far.stamped_work(&to, ms(10))).unwrap();
    std::thread::sleep(ms(50));
    assert_eq!(kernel.end(), 0, "the consumer did not wait");
    drop(hold);

    let report = report();
    // The wait for its input is no part of an op's own time.
    within_one_percent(time(&report, "consume").total_ns, kernel.ns());
    assert_eq!(row(&report, "consume").device, Some(1));
}

fn ops_run_in_order_and_the_host_never_waits() {
    let gpu = Gpu::new(0);
    let [left, right, joined, outside] = [(); 4].map(|()| gpu.stream());
    let split = Op::new("split", [&left, &right]);
    let join = Op::new("join", [&joined]).after(&split);
    let hold = gpu.hold(&right);
    let rounds = [(); 3].map(|()| {
        let halves = split
            .run(|| [&left, &right].map(|stream| gpu.stamped_work(stream, ms(5))))
            .unwrap();
        let whole = join.run(|| gpu.stamped_work(&joined, ms(2))).unwrap();
        join.make_wait(&outside).unwrap();
        (halves, whole, gpu.stamped_work(&outside, ms(1)))
    });
    drop(hold);
    outside.synchronize().unwrap();
    for (halves, whole, last) in rounds {
        assert!(
            halves.iter().all(|half| half.end() <= whole.start()) && whole.end() <= last.start()
        );
    }
}

fn an_op_run_on_one_stream_holds_nobody_up_for_its_other() {
    let gpu = Gpu::new(0);
    let [stuck, free, outside] = [(); 3].map(|()| gpu.stream());
    let op = Op::new("op", [&stuck, &free]);
    let _hold = gpu.hold(&stuck);
    let first = op.run_on(1, || gpu.stamped_work(&free, ms(10))).unwrap();
    op.make_wait(&outside).unwrap();
    let second = gpu.stamped_work(&outside, ms(1));
    eventually(|| second.end() > 0);
    assert!(first.end() <= second.start());
}

fn ops_inside_a_capture_fork_and_join_the_graph() {
    let gpu = Gpu::new(0);
    let (main, side) = (gpu.stream(), gpu.stream());
    let first = Op::new("first", [&main]);
    let second = Op::new("second", [&side]).after(&first);
    let graph = capture(&main, || {
        first.run(|| gpu.work(&main, ms(1))).unwrap();
        second.run(|| gpu.work(&side, ms(1))).unwrap();
        second.make_wait(&main).unwrap();
    });
    assert_eq!(node_count(&graph), 2);
}
