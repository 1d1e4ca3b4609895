//! Every kind of function takes the attribute. Compiled in each edition.

use std::fmt::Display;
use std::marker::PhantomData;
use std::num::ParseIntError;
use std::pin::Pin;
use std::sync::Arc;

use gpu_timed::gpu_timed;
use gpu_timed::report::Reason;

use crate::common::{exclusive, paths, row, untimed};

/// Asserts that the calls of `scenario` made exactly these rows.
#[track_caller]
fn assert_rows(expected: &[&str], scenario: impl FnOnce()) {
    let _registry = exclusive();
    scenario();
    let report = gpu_timed::report();
    assert_eq!(paths(&report), expected);
    assert!(report.rows.iter().all(|row| row.timed == row.calls));
}

#[test]
fn instances_of_a_generic_share_a_row() {
    #[gpu_timed]
    fn first<'a, T, const N: usize>(values: &'a [T; N], _other: &(impl Display + ?Sized)) -> &'a T
    where
        T: Copy,
    {
        &values[0]
    }

    let _registry = exclusive();
    assert_eq!(*first(&[1, 2], "a"), 1);
    assert_eq!(*first(&['x'], &3), 'x');
    assert_eq!(row(&gpu_timed::report(), "first").calls, 2);
}

#[test]
fn unsafe_and_extern_functions() {
    #[gpu_timed(items = unsafe { *pointer })]
    #[allow(clippy::undocumented_unsafe_blocks)]
    unsafe fn read(pointer: *const u32) -> u32 {
        // SAFETY: the caller passes a valid pointer.
        unsafe { *pointer }
    }
    #[gpu_timed]
    extern "C" fn callback(x: i32) -> i32 {
        x + 1
    }

    assert_rows(&["callback", "read"], || {
        let callback: extern "C" fn(i32) -> i32 = callback;
        assert_eq!(callback(1), 2);
        let seven = 7;
        // SAFETY: the pointer is to a live local.
        assert_eq!(unsafe { read(&raw const seven) }, 7);
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_target_feature_reaches_the_body() {
    use std::arch::x86_64::{_mm_cvtsi128_si32, _mm_set1_epi32};

    #[gpu_timed]
    #[target_feature(enable = "sse2")]
    fn splat(x: i32) -> i32 {
        _mm_cvtsi128_si32(_mm_set1_epi32(x))
    }

    // SAFETY: every x86-64 processor has SSE2.
    assert_rows(&["splat"], || assert_eq!(unsafe { splat(5) }, 5));
}

#[test]
fn opaque_and_borrowed_returns() {
    #[gpu_timed]
    fn evens(limit: u32) -> impl Iterator<Item = u32> {
        (0..limit).step_by(2)
    }
    #[gpu_timed]
    fn parsed(text: &str) -> Result<impl Display, ParseIntError> {
        Ok(text.parse::<u8>()? + 1)
    }
    #[gpu_timed(items = values.len())]
    fn last(values: &mut [u8]) -> &mut u8 {
        let index = values.len() - 1;
        &mut values[index]
    }

    assert_rows(&["evens", "last", "parsed"], || {
        assert_eq!(evens(5).sum::<u32>(), 6);
        assert_eq!(parsed("4").unwrap().to_string(), "5");
        assert!(parsed("x").is_err());
        let mut values = [1, 2];
        *last(&mut values) = 9;
        assert_eq!(values, [1, 9]);
    });
}

#[test]
fn a_function_that_never_returns_counts_as_an_error_when_it_unwinds() {
    #[gpu_timed]
    fn give_up() -> ! {
        std::panic::resume_unwind(Box::new(()))
    }

    let _registry = exclusive();
    assert!(std::panic::catch_unwind(|| give_up()).is_err());
    let report = gpu_timed::report();
    assert_eq!(untimed(row(&report, "give_up"), Reason::Error), 1);
}

#[test]
fn patterns_wildcards_and_conditional_parameters() {
    struct Shape {
        rows: usize,
        columns: usize,
    }
    #[gpu_timed(items = rows * width)]
    fn area(
        Shape {
            rows,
            columns: width,
        }: &Shape,
        (mut total, _): (usize, u8),
        [head, ..]: [usize; 2],
        _: String,
        PhantomData: PhantomData<u8>,
        #[cfg(any())] absent: NoSuchType,
        #[cfg(test)] r#in: usize,
    ) -> usize {
        total += rows * width;
        total + head + r#in
    }

    let _registry = exclusive();
    let shape = Shape {
        rows: 2,
        columns: 3,
    };
    let sum = area(&shape, (10, 0), [100, 0], String::new(), PhantomData, 1000);
    assert_eq!(sum, 1116);
    assert_eq!(row(&gpu_timed::report(), "area").items, Some(6.0));
}

#[test]
fn every_kind_of_receiver() {
    struct Counter(u32);
    #[gpu_timed]
    impl Counter {
        fn pinned(mut self: Pin<&mut Self>) {
            self.0 += 1;
        }
        fn boxed(self: Box<Self>) -> Self {
            *self
        }
        fn owned(mut self) -> Arc<Self> {
            self.0 += 1;
            Arc::new(self)
        }
        fn shared(self: Arc<Self>) -> u32 {
            self.0
        }
    }

    let methods = ["boxed", "owned", "pinned", "shared"].map(|name| ["Counter::", name].concat());
    assert_rows(&methods.each_ref().map(String::as_str), || {
        let mut counter = Box::new(Counter(0));
        Pin::new(&mut *counter).pinned();
        assert_eq!(counter.boxed().owned().shared(), 2);
    });
}

#[test]
fn inner_attributes_still_apply() {
    #[gpu_timed]
    #[deny(non_snake_case)]
    fn documented() -> u8 {
        //! Inner documentation.
        #![allow(non_snake_case)]
        let N = 2;
        N * N
    }

    assert_rows(&["documented"], || assert_eq!(documented(), 4));
}

#[test]
fn items_in_the_body_do_not_hide_what_an_option_names() {
    const WORK: u32 = 1;
    #[gpu_timed(items = WORK)]
    fn shadowing() -> u32 {
        const WORK: u32 = 2;
        WORK
    }

    let _registry = exclusive();
    assert_eq!(shadowing(), 2);
    assert_eq!(row(&gpu_timed::report(), "shadowing").items, Some(1.0));
}

#[test]
fn functions_written_by_macro_rules() {
    macro_rules! from_parts {
        ($(#[$meta:meta])* $vis:vis $name:ident($x:ident: $ty:ty), $work:expr, $body:block) => {
            #[gpu_timed(name = concat!("k_", stringify!($name)), items = $work * 2)]
            $(#[$meta])*
            $vis fn $name($x: $ty) -> $ty $body
        };
    }
    macro_rules! from_items {
        ($color:expr; $($item:item)*) => { $(#[gpu_timed(color = $color)] $item)* };
    }
    macro_rules! from_methods {
        ($($method:item)*) => { #[gpu_timed] impl Unit { $($method)* } };
    }
    struct Unit;
    from_parts!(#[inline] double(x: u32), x + 1, { x * 2 });
    from_items! { 0x00FF_8000; fn whole() -> u8 { 3 } }
    from_methods! {
        fn bare() {}
        /// With an attribute.
        fn documented() {}
        #[gpu_timed(skip)]
        fn skipped() {}
    }

    let _registry = exclusive();
    assert_eq!((double(4), whole()), (8, 3));
    Unit::bare();
    Unit::documented();
    Unit::skipped();
    let report = gpu_timed::report();
    let expected = ["Unit::bare", "Unit::documented", "k_double", "whole"];
    assert_eq!(paths(&report), expected);
    assert_eq!(row(&report, "k_double").items, Some(10.0));
}

#[test]
fn a_default_method_of_a_trait() {
    trait Layer {
        #[gpu_timed]
        fn forward(&self) -> u8 {
            self.width()
        }
        fn width(&self) -> u8;
    }
    impl Layer for u8 {
        fn width(&self) -> u8 {
            *self
        }
    }

    assert_rows(&["Layer::forward"], || {
        assert_eq!((&3_u8 as &dyn Layer).forward(), 3);
    });
}
