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
