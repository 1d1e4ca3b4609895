//! Turns the values of options into what a `Call` takes. The traits exist for their messages.

use std::fmt::Display;

use crate::backend::{AsStream, Stream};
use crate::scope::Call;

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a stream",
    label = "expected a stream",
    note = "accepted: cudarc's `Arc<CudaStream>`, an opencl3 `CommandQueue`, `gpu_timed::Stream`, \
            `mock::Stream`, a type of yours that implements `gpu_timed::AsStream`, and references, \
            `Arc`, `Rc`, `Box`, `Pin` and `Option` of these",
    note = "a crate's types need gpu-timed's feature for it: `opencl` (opencl3 0.12), `ocl` (0.19), \
            `candle-0_11` or `cudarc` (0.19)",
    note = "`#[gpu_timed]` also takes a `&CudaStream`; `scope!` needs the `Arc`"
)]
pub trait StreamOption {
    fn stream(&self) -> Option<Stream>;
}

#[diagnostic::do_not_recommend]
impl<S: AsStream + ?Sized> StreamOption for S {
    #[inline]
    fn stream(&self) -> Option<Stream> {
        self.as_stream()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an amount of work",
    label = "expected a number",
    note = "`bytes`, `flops` and `items` take any primitive integer or float"
)]
pub trait Amount {
    fn to_f64(&self) -> f64;
}

macro_rules! amounts {
    ($($number:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl Amount for $number {
            #[inline]
            fn to_f64(&self) -> f64 {
                *self as f64
            }
        }
    )*};
}

amounts!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

#[diagnostic::do_not_recommend]
impl<N: Amount> Amount for &N {
    fn to_f64(&self) -> f64 {
        N::to_f64(self)
    }
}

#[diagnostic::do_not_recommend]
impl<N: Amount> Amount for &mut N {
    fn to_f64(&self) -> f64 {
        N::to_f64(self)
    }
}

#[inline]
pub fn stream<S: StreamOption + ?Sized>(value: &S) -> Option<Stream> {
    value.stream()
}

#[inline]
pub fn amount<N: Amount + ?Sized>(value: &N) -> f64 {
    value.to_f64()
}

#[inline]
pub fn label<D: Display + ?Sized>(call: &mut Call, value: &D) {
    call.label(value);
}

/// A use of a whole variable, which makes a `move` block capture all of it.
#[inline(always)]
pub fn hold<T: ?Sized>(value: &T) -> &T {
    value
}
