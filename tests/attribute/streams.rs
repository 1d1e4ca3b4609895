//! Which stream a call is timed on. The rules that need CUDA are tested in `tests/drivers`.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use gpu_timed::report::StreamSource::{self, Argument, Current};
use gpu_timed::{AsStream, Stream, gpu_timed, mock, use_stream};

use crate::common::{exclusive, row};

const HOST_CLOCK: (StreamSource, Option<u32>) = (StreamSource::None, None);

fn device(ordinal: u32) -> mock::Stream {
    mock::Clock::new().stream(ordinal)
}

/// The rule and the device of the row that `scenario` makes at `path`.
#[track_caller]
fn found(path: &str, scenario: impl FnOnce()) -> (StreamSource, Option<u32>) {
    let _registry = exclusive();
    scenario();
    let report = gpu_timed::report();
    let row = row(&report, path);
    (row.stream_source, row.device)
}

#[gpu_timed]
fn helper() {}

#[test]
fn the_option_comes_before_an_argument() {
    #[gpu_timed(stream = second)]
    fn copy(first: &mock::Stream, second: Option<&mock::Stream>) {
        let _ = first;
    }

    let given = found("copy", || copy(&device(0), Some(&device(1))));
    assert_eq!(given, (StreamSource::Option, Some(1)));
    let absent = found("copy", || copy(&device(0), None));
    assert_eq!(absent, (StreamSource::Option, None));
}

#[test]
fn a_literal_none_means_the_host_clock() {
    #[gpu_timed(stream = None)]
    fn tokenize(stream: &mock::Stream) {
        let _ = stream;
    }

    let clock = found("tokenize", || tokenize(&device(0)));
    assert_eq!(clock, (StreamSource::Option, None));
}

#[test]
fn the_first_argument_that_has_a_stream_comes_before_the_current_one() {
    #[gpu_timed]
    fn pick(n: u8, maybe: Option<&mock::Stream>, (_, surely): (u8, &mock::Stream)) {}

    let _current = use_stream(&device(9));
    let both = found("pick", || pick(0, Some(&device(1)), (0, &device(2))));
    assert_eq!(both, (Argument, Some(1)));
    let one = found("pick", || pick(0, None, (0, &device(2))));
    assert_eq!(one, (Argument, Some(2)));
}

#[test]
fn a_stream_is_found_behind_every_pointer_and_bound() {
    macro_rules! assert_found {
        ($($type:ty = $value:expr;)*) => {$({
            #[gpu_timed]
            #[allow(clippy::ref_option)]
            fn takes(stream: $type) {
                let _moved = (stream,);
            }
            assert_eq!(found("takes", || takes($value)), (Argument, Some(3)), stringify!($type));
        })*};
    }
    assert_found! {
        mock::Stream = device(3);
        Stream = device(3).as_stream().unwrap();
        &mut mock::Stream = &mut device(3);
        Rc<mock::Stream> = Rc::new(device(3));
        &Option<Arc<mock::Stream>> = &Some(Arc::new(device(3)));
        std::pin::Pin<Box<mock::Stream>> = Box::pin(device(3));
        &dyn AsStream = &device(3);
        impl AsStream = device(3);
    }
}

#[test]
fn a_users_type_gives_its_stream_as_self() {
    struct Model(mock::Stream);
    #[gpu_timed]
    impl AsStream for Model {
        fn as_stream(&self) -> Option<Stream> {
            self.0.as_stream()
        }
    }
    impl Model {
        #[gpu_timed]
        fn forward(&mut self, other: &mock::Stream) {}
    }

    let rule = found("Model::forward", || Model(device(4)).forward(&device(5)));
    assert_eq!(rule, (Argument, Some(4)));
}

#[test]
fn unused_and_unbounded_arguments_are_passed_over() {
    #[gpu_timed]
    fn opaque<T>(_unused: &mock::Stream, generic: &T) {}

    assert_eq!(
        found("opaque", || opaque(&device(0), &device(1))),
        HOST_CLOCK
    );
}

#[test]
fn looking_for_a_stream_runs_no_deref_of_the_users() {
    struct Lazy;
    impl Deref for Lazy {
        type Target = mock::Stream;
        fn deref(&self) -> &mock::Stream {
            unreachable!()
        }
    }
    #[gpu_timed]
    fn takes(lazy: &Lazy, stream: &mock::Stream) {}

    assert_eq!(
        found("takes", || takes(&Lazy, &device(1))),
        (Argument, Some(1))
    );
}

#[test]
fn a_callee_inherits_the_innermost_stream() {
    #[gpu_timed]
    fn outer(stream: &mock::Stream, inner: Option<&mock::Stream>) {
        let _current = inner.map(use_stream);
        helper();
    }

    let of_caller = found("outer/helper", || outer(&device(1), None));
    assert_eq!(of_caller, (Current, Some(1)));
    let of_guard = found("outer/helper", || outer(&device(1), Some(&device(2))));
    assert_eq!(of_guard, (Current, Some(2)));
}

#[test]
fn a_host_function_has_no_events_and_passes_the_stream_on() {
    #[gpu_timed(host)]
    fn plan(stream: &mock::Stream) {
        let _ = stream;
        helper();
    }

    let _current = use_stream(&device(6));
    assert_eq!(found("plan", || plan(&device(0))), HOST_CLOCK);
    assert_eq!(
        found("plan/helper", || plan(&device(0))),
        (Current, Some(6))
    );
}

#[test]
fn another_threads_stream_is_not_inherited() {
    let _current = use_stream(&device(0));
    let elsewhere = found("helper", || std::thread::spawn(helper).join().unwrap());
    assert_eq!(elsewhere, HOST_CLOCK);
}
