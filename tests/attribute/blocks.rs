//! The attribute on a whole `impl` block.

use std::cmp::Ordering;

use gpu_timed::report::{Backend, StreamSource};
use gpu_timed::{gpu_timed, gpu_timed as aliased, mock};

use crate::common::{exclusive, micros, paths, row, time};

const ITEMS: u8 = 3;

struct Model {
    stream: mock::Stream,
}

#[gpu_timed(stream = self.stream, items = self::ITEMS)]
impl Model {
    #![allow(clippy::unused_self)]

    const CALLBACK: fn(u8) -> u8 = |x| x + 1;
    const FORWARD_LINE: u32 = line!() + 8;

    fn new() -> Self {
        let stream = mock::Clock::new().stream(0);
        Self { stream }
    }

    #[inline]
    pub(crate) fn forward(&self) {
        self.stream.launch(micros(70));
    }

    const fn width() -> usize {
        8
    }

    #[gpu_timed(skip)]
    fn skipped(&self) {}

    #[cfg_attr(test, gpu_timed::gpu_timed(skip))]
    fn skipped_behind_a_condition(&self) {}

    #[cfg_attr(any(), gpu_timed(skip))]
    fn not_skipped(&self) {}

    #[gpu_timed(name = "own", host)]
    fn overridden(&self) {}

    #[aliased]
    fn overridden_by_an_alias(&self) {}

    #[cfg(any())]
    fn absent(&self, _: NoSuchType) {}
}

#[test]
fn each_method_gets_the_blocks_options_and_its_own_line() {
    let _registry = exclusive();
    Model::new().forward();
    let report = gpu_timed::report();
    let forward = row(&report, "Model::forward");
    assert_eq!(time(&report, "Model::forward").total_ns, 70_000);
    assert_eq!(forward.items, Some(3.0));
    assert_eq!(
        (&*forward.file, forward.line),
        (file!(), Model::FORWARD_LINE)
    );
}

#[test]
fn a_constructor_leaves_out_only_the_options_that_need_self() {
    let _registry = exclusive();
    Model::new();
    let report = gpu_timed::report();
    let new = row(&report, "Model::new");
    assert_eq!((new.backend, new.items), (Backend::Host, Some(3.0)));
}

#[test]
fn skipped_methods_and_constants_are_left_alone() {
    const WIDTH: usize = Model::width();
    let _registry = exclusive();
    let model = Model::new();
    model.skipped();
    model.skipped_behind_a_condition();
    model.not_skipped();
    assert_eq!((Model::width(), (Model::CALLBACK)(1)), (WIDTH, 2));
    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["Model::new", "Model::not_skipped"]);
    assert!(
        !report
            .never_called
            .iter()
            .any(|name| name.contains("::skipped"))
    );
}

#[test]
fn a_methods_own_attribute_replaces_the_blocks_and_counts_once() {
    let _registry = exclusive();
    let model = Model::new();
    model.overridden();
    model.overridden_by_an_alias();
    let report = gpu_timed::report();
    let overridden = ["Model::overridden_by_an_alias", "own"];
    assert_eq!(paths(&report)[1..], overridden);
    for path in overridden {
        let row = row(&report, path);
        assert_eq!((row.calls, row.recursive_calls, row.items), (1, 0, None));
        assert_eq!(row.stream_source, StreamSource::None);
    }
}

#[test]
fn a_generic_trait_impl_with_associated_items() {
    struct Countdown<const STEP: usize>(usize);
    #[gpu_timed]
    impl Iterator for Countdown<{ 1 + 1 }> {
        type Item = fn() -> u8;
        fn next(&mut self) -> Option<Self::Item> {
            self.0 = self.0.checked_sub(2)?;
            Some(|| 1)
        }
    }

    let _registry = exclusive();
    assert_eq!(Countdown(4).count(), 2);
    assert_eq!(row(&gpu_timed::report(), "Countdown::next").calls, 3);
}

#[test]
fn the_methods_for_which_clippy_knows_the_one_right_body() {
    #[derive(Copy, PartialEq, Eq)]
    struct Rank(u8);
    #[expect(clippy::expl_impl_clone_on_copy)]
    #[gpu_timed]
    impl Clone for Rank {
        fn clone(&self) -> Self {
            *self
        }
    }
    impl PartialOrd for Rank {
        #[gpu_timed]
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }
    impl Ord for Rank {
        fn cmp(&self, other: &Self) -> Ordering {
            self.0.cmp(&other.0)
        }
    }

    let _registry = exclusive();
    assert!(Clone::clone(&Rank(1)) < Rank(2));
    assert_eq!(
        paths(&gpu_timed::report()),
        ["Rank::clone", "Rank::partial_cmp"]
    );
}
