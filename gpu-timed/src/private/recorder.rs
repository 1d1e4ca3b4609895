//! What an argument that looks like a wgpu encoder or pass turns out to be.
//!
//! The generated code is the same either way: it makes a plan, lets that see the call's options,
//! begins it, and borrows the argument back for the body. As in `probe`, method lookup picks the
//! plan, and the impl on a reference has priority.

use std::marker::PhantomData;

use crate::scope::{Call, Guard};

/// `Signature` is `fn(&mut ()) -> Output` for the function's return type. A lifetime that is left
/// out of `Output` becomes that of the `&mut ()`, just as it is the argument's in the function.
pub struct Candidate<'a, R: ?Sized, Signature>(pub &'a R, pub PhantomData<Signature>);

pub trait Unsuitable {
    #[inline(always)]
    fn __gpu_timed_plan(&self) -> Plain {
        Plain
    }
}

impl<R: ?Sized, Signature> Unsuitable for Candidate<'_, R, Signature> {}

/// The plan for an ordinary call, whose body keeps the whole borrow.
pub struct Plain;

pub struct PlainCall(#[allow(dead_code, reason = "it is held to be dropped")] Guard);

impl Plain {
    #[inline(always)]
    pub fn choose<R: ?Sized>(&mut self, _: &mut Call<'_>, _: &R) {}

    #[inline(always)]
    pub fn name(&mut self, _: &mut Call<'_>) {}

    #[inline(always)]
    pub fn begin<R: ?Sized>(self, guard: Guard, argument: &mut R) -> (PlainCall, &mut R) {
        (PlainCall(guard), argument)
    }
}

impl PlainCall {
    #[inline(always)]
    pub fn lend<'a, R: ?Sized>(&mut self, argument: &'a mut R) -> &'a mut R {
        argument
    }
}

#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
pub mod wgpu {
    use super::{Call, Candidate, Guard};
    use crate::api::wgpu::{Plan, Scope};
    use crate::backend::wgpu::Recorder;

    pub trait Suitable<R: Recorder> {
        #[inline(always)]
        fn __gpu_timed_plan(&self) -> Recording<R> {
            Recording(Plan::new())
        }
    }

    // One `Output` cannot stand for a type that depends on the lifetime of the `&mut ()`, so this
    // does not apply to a function that returns a borrow of its argument.
    impl<R: Recorder, Output> Suitable<R> for &Candidate<'_, R, fn(&mut ()) -> Output> {}

    /// Found through any number of pointers and scopes.
    pub trait EncoderOrPass: Recorder + Sized {
        #[inline(always)]
        fn __gpu_timed_wgpu_encoder_or_pass(&mut self) -> (&mut Self, Recording<Self>) {
            (self, Recording(Plan::new()))
        }
    }

    impl<R: Recorder> EncoderOrPass for R {}

    /// The plan for a call that writes timestamps.
    pub struct Recording<R: Recorder>(Plan<R>);

    pub struct RecordingCall<'a, R: Recorder>(Scope<'a, R>);

    impl<R: Recorder> Recording<R> {
        #[inline(always)]
        pub fn choose(&mut self, call: &mut Call<'_>, recorder: &R) {
            self.0.choose(call, recorder);
        }

        #[inline(always)]
        pub fn name(&mut self, call: &mut Call<'_>) {
            self.0.name(call);
        }

        #[inline(always)]
        pub fn scope(self, guard: Guard, recorder: &mut R) -> Scope<'_, R> {
            self.0.begin(guard, recorder)
        }

        #[inline(always)]
        pub fn begin(self, guard: Guard, recorder: &mut R) -> (RecordingCall<'_, R>, ()) {
            (RecordingCall(self.scope(guard, recorder)), ())
        }
    }

    impl<R: Recorder> RecordingCall<'_, R> {
        #[inline(always)]
        pub fn lend(&mut self, (): ()) -> &mut R {
            &mut self.0
        }
    }
}

/// The rule `plan` is for an argument, and `borrow` for the `encoder` option of a scope.
#[doc(hidden)]
#[macro_export]
macro_rules! __gpu_timed_recorder {
    (plan [$name:ident] [$($output:tt)*]) => {{
        use $crate::__private::plans::*;
        let signature = ::core::marker::PhantomData::<fn(&mut ()) $($output)*>;
        (&&$crate::__private::Candidate(&*$name, signature)).__gpu_timed_plan()
    }};
    (borrow [$value:expr]) => {
        $crate::__gpu_timed_with_wgpu!({
            use $crate::__private::plans::*;
            $value.__gpu_timed_wgpu_encoder_or_pass()
        })
    };
}

#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __gpu_timed_with_wgpu {
    ($code:expr) => {
        $code
    };
}

#[cfg(not(any(feature = "wgpu-30", feature = "wgpu-31")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __gpu_timed_with_wgpu {
    ($code:expr) => {
        ::core::compile_error!(
            "a scope with `encoder = ...` needs gpu-timed's feature `wgpu-30` or `wgpu-31`"
        )
    };
}

/// The traits whose methods those rules call, without their names.
pub mod plans {
    pub use super::Unsuitable as _;
    #[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
    pub use super::wgpu::{EncoderOrPass as _, Suitable as _};
}
