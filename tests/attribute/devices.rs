//! The `streams` and `transfer` options.

use std::pin::pin;
use std::task::{Context, Waker};

use gpu_timed::report::{Backend, Format, Report, StreamSource};
use gpu_timed::{gpu_timed, mock};

use crate::common::{exclusive, micros, row, rows};

/// The device, calls and total microseconds of each row at `path`.
fn per_device(report: &Report, path: &str) -> Vec<(u32, u64, u64)> {
    let mut figures = Vec::new();
    for row in rows(report, path) {
        figures.push((
            row.device.unwrap(),
            row.calls,
            row.time.as_ref().unwrap().total_ns / 1000,
        ));
    }
    figures.sort_unstable();
    figures
}

#[gpu_timed]
fn helper() {}

#[test]
fn streams_takes_a_list_a_collection_or_an_iterator() {
    #[gpu_timed(streams = [from, to])]
    fn listed(from: mock::Stream, to: &mock::Stream) {
        from.launch(micros(1));
        to.launch(micros(2));
        drop(from);
    }
    #[gpu_timed(streams = all)]
    fn owned(mut all: Vec<mock::Stream>) {
        iterated(&all);
        dereferenced(&mut all);
    }
    #[gpu_timed(streams = all.iter().skip(1))]
    fn iterated(all: &[mock::Stream]) {}
    #[gpu_timed(streams = *all)]
    fn dereferenced(all: &mut Vec<mock::Stream>) {
        all.clear();
    }

    let _registry = exclusive();
    let clock = mock::Clock::new();
    listed(clock.stream(0), &clock.stream(1));
    owned((0..3).map(|device| clock.stream(device)).collect());
    let report = gpu_timed::report();
    assert_eq!(per_device(&report, "listed"), [(0, 1, 1), (1, 1, 2)]);
    let idle = [(0, 1, 0), (1, 1, 0), (2, 1, 0)];
    assert_eq!(per_device(&report, "owned"), idle);
    assert_eq!(per_device(&report, "owned/dereferenced"), idle);
    assert_eq!(per_device(&report, "owned/iterated"), idle[1..]);
}

#[test]
fn callees_inherit_the_first_stream_also_in_an_async_call() {
    #[gpu_timed(streams = [second, first])]
    async fn exchange(first: &mock::Stream, second: &mock::Stream) {
        first.launch(micros(3));
        tokio::task::yield_now().await;
        second.launch(micros(5));
        helper();
    }

    let _registry = exclusive();
    let clock = mock::Clock::new();
    let (first, second) = (clock.stream(0), clock.stream(1));
    let mut future = pin!(exchange(&first, &second));
    while future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
    {}
    let report = gpu_timed::report();
    assert_eq!(per_device(&report, "exchange"), [(0, 1, 3), (1, 1, 5)]);
    assert_eq!(per_device(&report, "exchange/helper"), [(1, 1, 0)]);
}

#[test]
fn streams_of_one_device_count_as_one_call_that_lasts_as_long_as_the_slowest() {
    #[gpu_timed(streams = [copy, compute, copy], bytes = 64)]
    fn overlap(copy: &mock::Stream, compute: &mock::Stream) {
        copy.launch(micros(3));
        compute.launch(micros(8));
    }

    let _registry = exclusive();
    let clock = mock::Clock::new();
    overlap(&clock.stream(0), &clock.stream(0));
    let report = gpu_timed::report();
    assert_eq!(per_device(&report, "overlap"), [(0, 1, 8)]);
    assert_eq!(row(&report, "overlap").bytes, Some(64.0));
}

#[test]
fn an_absent_stream_in_a_list_takes_no_part() {
    #[gpu_timed(streams = [peer, own])]
    fn send(peer: Option<&mock::Stream>, own: &mock::Stream) {
        own.launch(micros(4));
        helper();
    }

    let _registry = exclusive();
    send(None, &mock::Clock::new().stream(2));
    let report = gpu_timed::report();
    assert_eq!(per_device(&report, "send"), [(2, 1, 4)]);
    assert_eq!(row(&report, "send/helper").device, Some(2));
}

#[test]
fn no_streams_at_all_means_the_host_clock() {
    #[gpu_timed(streams = all)]
    fn reduce(all: &[mock::Stream]) {}

    let _registry = exclusive();
    let _current = gpu_timed::use_stream(&mock::Clock::new().stream(0));
    reduce(&[]);
    let report = gpu_timed::report();
    let reduce = row(&report, "reduce");
    assert_eq!(
        (reduce.backend, reduce.stream_source),
        (Backend::Host, StreamSource::Option)
    );
}

#[test]
fn transfers_are_totalled_apart_from_compute() {
    #[gpu_timed]
    fn step(stream: &mock::Stream) {
        stream.launch(micros(700));
        upload(stream);
    }
    #[gpu_timed(transfer)]
    fn upload(stream: &mock::Stream) {
        stream.launch(micros(300));
    }

    let _registry = exclusive();
    step(&mock::Clock::new().stream(0));
    let report = gpu_timed::report();
    assert!(row(&report, "step/upload").transfer && !row(&report, "step").transfer);
    let mut table = Vec::new();
    report.write(Format::Text, &mut table).unwrap();
    let table = String::from_utf8(table).unwrap();
    assert!(table.contains("compute 700 µs, transfer 300 µs"), "{table}");
}
