//! Spans as timed calls.

use gpu_timed::report::{Reason, StreamSource};
use gpu_timed::{Layer, report, use_stream};
use tracing::{info_span, subscriber::with_default};
use tracing_subscriber::prelude::*;

use crate::common::*;
use crate::{stream, work};

#[test]
fn a_span_is_under_the_one_entered_before_it_and_not_the_one_it_was_made_in() {
    let (_registry, stream) = (exclusive(), stream());
    with_default(
        tracing_subscriber::registry().with(Layer::new().stream(&stream)),
        || {
            let (blocks, model) = info_span!("load").in_scope(|| {
                (
                    [info_span!("block"), info_span!("block")],
                    info_span!("model"),
                )
            });
            for _ in 0..3 {
                let _model = model.enter();
                blocks
                    .iter()
                    .for_each(|block| block.in_scope(|| work(&stream, 10)));
            }
        },
    );
    let report = report();
    assert_eq!(
        paths(&report),
        ["load", "model", "model/block", "model/block/work"]
    );
    let block = row(&report, "model/block");
    assert_eq!(
        (block.calls, time(&report, "model/block").total_ns),
        (6, 60_000)
    );
    assert_eq!(
        (block.function.as_str(), block.file.as_str()),
        ("runtime::layer::block", file!())
    );
}

#[test]
fn a_layer_without_a_stream_takes_the_current_one() {
    let (_registry, stream) = (exclusive(), stream());
    let _current = use_stream(&stream);
    with_default(tracing_subscriber::registry().with(Layer::new()), || {
        info_span!("step").in_scope(|| stream.launch(micros(8)));
    });
    let report = report();
    assert_eq!(
        (
            row(&report, "step").stream_source,
            time(&report, "step").total_ns
        ),
        (StreamSource::Current, 8000)
    );
}

#[test]
fn spans_that_are_entered_twice_or_left_out_of_order_are_counted() {
    let _registry = exclusive();
    with_default(tracing_subscriber::registry().with(Layer::new()), || {
        let (outer, inner) = (info_span!("outer"), info_span!("inner"));
        let first = outer.enter();
        drop(outer.enter());
        let second = inner.enter();
        drop((first, second));
    });
    let report = report();
    assert_eq!(
        (
            row(&report, "outer").timed,
            row(&report, "outer").recursive_calls
        ),
        (1, 1)
    );
    assert_eq!(untimed(row(&report, "outer/inner"), Reason::Invalid), 1);
}

#[test]
fn spans_of_one_name_are_told_apart_by_module_or_else_by_line() {
    mod attention {
        #[tracing::instrument(skip_all)]
        pub fn forward(stream: &gpu_timed::mock::Stream) {
            stream.launch(crate::common::micros(2000));
        }
    }
    let (_registry, stream) = (exclusive(), stream());
    with_default(
        tracing_subscriber::registry().with(Layer::new().stream(&stream)),
        || {
            let _model = info_span!("forward").entered();
            attention::forward(&stream);
            info_span!("forward").in_scope(|| stream.launch(micros(5000)));
        },
    );
    let report = report();
    let line = report.rows[0].line;
    let [model, mlp] = [line, line + 2].map(|line| format!("forward (layer.rs:{line})"));
    let totals = [
        model.clone(),
        format!("{model}/attention::forward"),
        format!("{model}/{mlp}"),
    ]
    .map(|path| time(&report, &path).total_ns);
    assert_eq!(totals, [7_000_000, 2_000_000, 5_000_000]);
}

#[test]
fn entering_a_span_to_drop_its_future_is_no_call() {
    #[tracing::instrument(skip_all)]
    async fn job(stream: &gpu_timed::mock::Stream, polls: u32) {
        stream.launch(micros(4000));
        for _ in 1..polls {
            tokio::task::yield_now().await;
            stream.launch(micros(4000));
        }
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    for polls in [1, 3] {
        let (_registry, stream) = (exclusive(), stream());
        with_default(
            tracing_subscriber::registry().with(Layer::new().stream(&stream)),
            || {
                (0..100).for_each(|_| runtime.block_on(job(&stream, polls)));
            },
        );
        let report = report();
        assert_eq!(
            (row(&report, "job").calls, time(&report, "job").min_ns),
            (u64::from(100 * polls), 4_000_000)
        );
    }

    let _registry = exclusive();
    with_default(tracing_subscriber::registry().with(Layer::new()), || {
        (0..100).for_each(|_| runtime.block_on(job(&stream(), 1)));
    });
    // On the host's clock, a drop in which the thread loses its processor looks like work.
    let calls = row(&report(), "job").calls;
    assert!((100..120).contains(&calls), "{calls}");
}

#[test]
fn a_span_that_is_made_once_counts_each_entry_also_if_it_is_dropped_after_the_last() {
    let (_registry, stream) = (exclusive(), stream());
    with_default(
        tracing_subscriber::registry().with(Layer::new().stream(&stream)),
        || {
            let span = info_span!("linear");
            (0..10).for_each(|_| span.in_scope(|| stream.launch(micros(3))));
        },
    );
    with_default(tracing_subscriber::registry().with(Layer::new()), || {
        let span = info_span!("norm");
        (0..10).for_each(|_| span.in_scope(|| ()));
    });
    let report = report();
    assert_eq!(
        ["linear", "norm"].map(|it| row(&report, it).timed),
        [10, 10]
    );
}

#[test]
fn a_chosen_field_is_the_label_and_a_filter_keeps_other_spans_off_the_device() {
    let (_registry, stream) = (exclusive(), stream());
    let only_model =
        tracing_subscriber::filter::Targets::new().with_target("model", tracing::Level::TRACE);
    let layer = Layer::new()
        .stream(&stream)
        .label("phase")
        .with_filter(only_model);
    with_default(tracing_subscriber::registry().with(layer), || {
        let _request = info_span!(target: "http", "request").entered();
        for phase in ["prefill", "decode"] {
            let span =
                info_span!(target: "model", "step", phase = tracing::field::Empty, batch = 4);
            span.record("phase", phase).in_scope(|| ());
        }
        info_span!(target: "model", "head", phase = 7).in_scope(|| ());
    });
    assert_eq!(
        paths(&report()),
        ["head [7]", "step [decode]", "step [prefill]"]
    );
}

#[test]
fn a_label_that_is_recorded_inside_the_span_counts() {
    let (_registry, stream) = (exclusive(), stream());
    let layer = Layer::new().stream(&stream).label("phase");
    with_default(tracing_subscriber::registry().with(layer), || {
        for (phase, length) in [("prefill", 9), ("decode", 1), ("prefill", 9)] {
            let span = info_span!("forward", phase = tracing::field::Empty).entered();
            span.record("phase", phase);
            work(&stream, length);
        }
    });
    let report = report();
    assert_eq!(report.rows.len(), 4);
    assert_eq!(time(&report, "forward [prefill]").total_ns, 18_000);
    assert_eq!(time(&report, "forward [decode]/work").total_ns, 1000);
}
