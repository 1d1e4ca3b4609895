//! Other crates have types with the names of wgpu's encoder and passes, for which the attribute
//! writes different code. Functions that take them must behave as any other.

use gpu_timed::report::Backend;
use gpu_timed::{gpu_timed, mock};

use crate::common::{exclusive, row};

#[derive(Default)]
struct CommandEncoder(Vec<u8>);

struct RenderPass<'a>(&'a mut Vec<u8>);

#[gpu_timed(items = encoder.0.len())]
fn records(encoder: &mut CommandEncoder, stream: &mock::Stream) {
    encoder.0.push(1);
    stream.launch(crate::common::micros(5));
}

#[gpu_timed]
fn begins(encoder: &mut CommandEncoder) -> RenderPass<'_> {
    RenderPass(&mut encoder.0)
}

#[gpu_timed]
fn draws<'a>(pass: &'a mut RenderPass<'_>, kept: &mut Vec<&'a u8>) {
    pass.0.push(2);
    kept.extend(pass.0.iter());
}

#[gpu_timed]
fn switches(mut encoder: &mut CommandEncoder, to_other: bool) -> usize {
    if to_other {
        encoder = Box::leak(Box::default());
    }
    encoder.0.len()
}

#[test]
fn a_type_with_the_name_of_an_encoder_is_an_ordinary_argument() {
    let _alone = exclusive();
    let (mut encoder, mut kept) = (CommandEncoder::default(), Vec::new());
    records(&mut encoder, &mock::Clock::new().stream(0));
    let mut pass = begins(&mut encoder);
    draws(&mut pass, &mut kept);
    assert_eq!(kept, [&1, &2]);
    assert_eq!(switches(&mut encoder, false), 2);

    let report = gpu_timed::report();
    assert_eq!(row(&report, "records").backend, Backend::Mock);
    for name in ["begins", "draws", "switches"] {
        let row = row(&report, name);
        assert_eq!((row.backend, row.timed), (Backend::Host, 1));
    }
}
