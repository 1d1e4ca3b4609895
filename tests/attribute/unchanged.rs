//! The same source with and without the attribute behaves the same. Compiled in each edition,
//! since they drop temporaries at different points.

use std::cell::RefCell;
use std::future::Future;
use std::panic::Location;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::common::{exclusive, row};

thread_local! {
    static DROPPED: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

/// Logs its name when it drops.
struct Loud(&'static str);

impl Loud {
    fn len(&self) -> usize {
        self.0.len()
    }
}

impl Drop for Loud {
    fn drop(&mut self) {
        DROPPED.with_borrow_mut(|dropped| dropped.push(self.0));
    }
}

/// Polls once, and drops the future whether or not it finished.
fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

macro_rules! twins {
    ($($item:item)*) => {
        mod plain { use super::{Future, Location, Loud}; $($item)* }
        mod timed { use super::{Future, Location, Loud}; $(#[gpu_timed::gpu_timed] $item)* }
    };
}

twins! {
    pub(super) fn drops(first: Loud, _: Loud, (kept, _): (Loud, Loud), _last: Loud) -> usize {
        let local = Loud("local");
        if first.len() > 99 {
            drop(first);
            drop(kept);
        }
        Loud("temporary").len() + local.len()
    }

    pub(super) async fn drops_async(
        first: Loud,
        _: Loud,
        mut third: Loud,
        (left, right): (Loud, Loud),
        _last: Loud,
        finish: bool,
    ) -> usize {
        let local = Loud("local");
        if !finish {
            std::future::pending::<()>().await;
            drop((right, first, left));
        }
        third.0 = "renamed";
        Loud("temporary").len() + local.len() + third.len()
    }

    #[allow(clippy::needless_pass_by_value)]
    pub(super) fn drops_before_its_future(
        first: Loud,
        _: Loud,
        taken: Loud,
        _last: Loud,
    ) -> impl Future<Output = usize> {
        let local = Loud("local");
        let sum = first.len() + local.len();
        async move {
            let taken = taken;
            sum + taken.len()
        }
    }

    #[track_caller]
    pub(super) fn caller() -> &'static Location<'static> {
        Location::caller()
    }

    pub(super) fn converts(text: &str) -> Result<Box<dyn ToString>, Box<dyn std::error::Error>> {
        if text.is_empty() {
            return Ok(Box::new("none"));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }

    pub(super) async fn converts_async(text: &str) -> Result<Box<dyn ToString>, Box<dyn std::error::Error>> {
        if std::future::ready(text.is_empty()).await {
            return Ok(Box::new("none"));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }

    pub(super) async fn opaque_async(text: &str) -> Result<impl ToString, std::num::ParseIntError> {
        Ok(std::future::ready(text.parse::<u8>()?).await)
    }

    pub(super) async fn coerces_async(bytes: &mut [u8; 2]) -> &[u8] {
        std::future::ready(()).await;
        bytes
    }

    pub(super) async fn never_async() -> ! {
        loop {
            std::future::pending::<()>().await;
        }
    }

    pub(super) async fn yields_future() -> impl Future<Output = u8> {
        std::future::ready(()).await;
        std::future::ready(4)
    }

    pub(super) fn one_line(x: u8) -> u8 { x }

    pub(super) fn only_a_bound<T: Send>() {}

    pub(super) async fn returns_nothing() {
        std::future::ready(()).await;
    }

    #[expect(unused_variables, clippy::unused_async)]
    pub(super) async fn expects_lints(unused: u8) {}

    pub(super) fn expects_on_parameter(#[expect(unused_variables)] unused: u8) {}
}

/// Runs `$body` with `$twin` as each module, and returns the value and drops that both gave.
macro_rules! same {
    (|$twin:ident| $body:expr) => {{
        let _registry = exclusive();
        let without = {
            use plain as $twin;
            ($body, DROPPED.take())
        };
        assert!(gpu_timed::snapshot().rows.is_empty());
        let with = {
            use timed as $twin;
            ($body, DROPPED.take())
        };
        assert!(!gpu_timed::snapshot().rows.is_empty());
        assert_eq!(with, without);
        with
    }};
}

#[test]
fn arguments_and_temporaries_drop_in_the_same_order() {
    let pair = || (Loud("kept"), Loud("unnamed"));
    let (_, dropped) = same!(|twin| twin::drops(Loud("first"), Loud("_"), pair(), Loud("last")));
    assert_eq!(dropped.len(), 7);
}

#[test]
fn an_async_function_drops_in_the_same_order_when_finished_cancelled_or_never_polled() {
    macro_rules! future {
        ($twin:ident, $finish:expr) => {{
            let pair = (Loud("left"), Loud("right"));
            let (first, third) = (Loud("first"), Loud("third"));
            $twin::drops_async(first, Loud("_"), third, pair, Loud("last"), $finish)
        }};
    }
    let (_, dropped) = same!(|twin| {
        let finished = poll_once(future!(twin, true));
        let cancelled = poll_once(future!(twin, false));
        drop(future!(twin, true));
        (finished, cancelled)
    });
    assert_eq!(dropped.len(), 8 + 7 + 6);
}

#[test]
fn a_function_that_returns_a_future_drops_in_the_same_order() {
    let (_, dropped) = same!(|twin| poll_once(twin::drops_before_its_future(
        Loud("first"),
        Loud("_"),
        Loud("taken"),
        Loud("last")
    )));
    assert_eq!(dropped, ["local", "last", "_", "first", "taken"]);
}

#[test]
fn track_caller_sees_the_same_call_site() {
    let (location, _) = same!(|twin| twin::caller());
    assert_eq!((location.file(), location.line()), (file!(), line!() - 1));
}

#[test]
fn early_returns_and_errors_convert_as_before() {
    fn text<E: ToString>(result: Result<Box<dyn ToString>, E>) -> String {
        result.map_or_else(|error| error.to_string(), |value| value.to_string())
    }
    let inputs = ["", "7", "x"];
    let (sync, _) = same!(|twin| inputs.map(twin::converts).map(text));
    assert_eq!(sync[..2], ["none", "7"]);
    let (polled, _) = same!(|twin| inputs.map(|x| poll_once(twin::converts_async(x)).map(text)));
    assert_eq!(polled, sync.map(Poll::Ready));
}

#[test]
fn async_return_types_are_inferred_as_before() {
    let (outputs, _) = same!(|twin| (
        poll_once(twin::opaque_async("3")).map_ok(|value| value.to_string()),
        poll_once(twin::coerces_async(&mut [1, 2])).map(<[u8]>::len),
        poll_once(twin::never_async()).is_pending(),
        poll_once(twin::yields_future()).map(poll_once),
    ));
    let four = Poll::Ready(Poll::Ready(4));
    assert_eq!(
        outputs,
        (Poll::Ready(Ok("3".into())), Poll::Ready(2), true, four)
    );
}

#[test]
fn functions_that_tempt_a_lint_are_still_timed() {
    same!(|twin| {
        twin::expects_on_parameter(0);
        twin::only_a_bound::<u8>();
        assert!(poll_once(twin::returns_nothing()).is_ready());
        (
            twin::one_line(1),
            poll_once(twin::expects_lints(0)).is_ready(),
        )
    });
    let _registry = exclusive();
    timed::one_line(1);
    assert_eq!(row(&gpu_timed::snapshot(), "one_line").calls, 1);
}

mod from_macro_rules {
    use super::{DROPPED, Poll, exclusive, poll_once};

    macro_rules! operands {
        ($module:ident $(#[$timed:meta])?, $sum:expr, $negative:expr, $closure:expr) => {
            mod $module {
                pub(super) struct Block;
                $(#[$timed])?
                impl Block {
                    pub(super) const PRODUCT: usize = $sum * 2;
                    pub(super) fn method() -> usize { $sum * 2 }
                }
                $(#[$timed])?
                pub(super) fn signature() -> [u8; $sum * 2] { Default::default() }
                $(#[$timed])?
                pub(super) async fn body() -> usize { std::future::ready(()).await; $sum * 2 }
                $(#[$timed])?
                pub(super) fn after_an_inner_attribute() -> usize {
                    #![allow(clippy::redundant_closure_call)]
                    let two = $negative.pow(2).unsigned_abs() - 2;
                    $sum * $closure(two)
                }
            }
        };
    }
    operands!(plain, 1 + 2, -2_isize, |x| x);
    operands!(timed #[gpu_timed::gpu_timed], 1 + 2, -2_isize, |x| x);

    #[test]
    fn an_expression_keeps_its_precedence() {
        let (products, _) = same!(|twin| [
            Poll::Ready(twin::Block::PRODUCT),
            Poll::Ready(twin::Block::method()),
            Poll::Ready(twin::signature().len()),
            poll_once(twin::body()),
            Poll::Ready(twin::after_an_inner_attribute()),
        ]);
        assert_eq!(products, [Poll::Ready(6); 5]);
    }
}
