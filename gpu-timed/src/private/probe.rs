//! Asks of a value of any type whether it gives a stream.
//!
//! Method lookup takes the first impl whose bounds hold as it strips one `&` after another from
//! `&&&&Argument(&value)`, so the impl on the most references has priority. It sees declared
//! bounds only: a bare `T` never gives a stream.

use std::marker::PhantomData;

use super::values::{self, StreamOption};
use crate::backend::{AsStream, Stream};
use crate::scope::Call;

pub struct Argument<'a, T: ?Sized>(pub &'a T);

/// The traits whose methods the generated code calls, without their names.
pub mod methods {
    #[cfg(cudarc)]
    pub use super::cuda::{BareArgument as _, BareOption as _, BufferArgument as _};
    pub use super::{OtherArgument as _, OwnedOption as _, StreamArgument as _};
}

/// A borrow that lasts until the timed call has ended.
///
/// A bare `&CudaStream` cannot be kept alive, so it is accepted only as a `&'a CudaStream` for a
/// `Loan<'a>`. The loan is a hidden variable declared before the call's guard, and its destructor
/// makes the borrow checker refuse a body that could drop the stream earlier.
pub struct Loan<'a>(PhantomData<fn(&'a ()) -> &'a ()>);

impl Loan<'_> {
    #[inline(always)]
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl Drop for Loan<'_> {
    #[inline(always)]
    fn drop(&mut self) {}
}

pub trait StreamArgument {
    fn __gpu_timed_offer(&self, call: &mut Call, loan: &Loan<'_>);
}

impl<S: AsStream + ?Sized> StreamArgument for &&&Argument<'_, S> {
    #[inline]
    fn __gpu_timed_offer(&self, call: &mut Call, _: &Loan<'_>) {
        if call.wants_argument() {
            call.argument(self.0.as_stream());
        }
    }
}

pub trait OtherArgument {
    fn __gpu_timed_offer(&self, call: &mut Call, loan: &Loan<'_>);
}

impl<T: ?Sized> OtherArgument for Argument<'_, T> {
    #[inline(always)]
    fn __gpu_timed_offer(&self, call: &mut Call, _: &Loan<'_>) {
        call.other_argument(std::any::type_name::<T>());
    }
}

/// Picked for every `stream` option but a bare `&CudaStream`, so that a wrong type fails at a
/// bound with our message and not in method lookup.
pub trait OwnedOption {
    #[inline(always)]
    fn __gpu_timed_kind(&self) -> Owned {
        Owned
    }
}

impl<T: ?Sized> OwnedOption for Argument<'_, T> {}

pub struct Owned;

impl Owned {
    #[inline]
    pub fn stream<S: StreamOption + ?Sized>(self, value: &S, _: &Loan<'_>) -> Option<Stream> {
        values::stream(value)
    }

    /// The same for a call that may outlive the function.
    #[inline]
    pub fn kept<S: StreamOption + ?Sized>(self, value: &S) -> Option<Stream> {
        values::stream(value)
    }
}

#[cfg(cudarc)]
mod cuda {
    use std::ops::Deref;
    use std::rc::Rc;
    use std::sync::Arc;

    use cudarc::driver::{CudaStream, DeviceSlice};

    use super::{Argument, Call, Loan, Stream};

    /// Holds a reference to a stream that lives for `'a`.
    pub trait Lender<'a> {
        fn lend(&self) -> Option<Stream>;
    }

    impl<'a, 'stream: 'a> Lender<'a> for &'stream CudaStream {
        #[inline]
        fn lend(&self) -> Option<Stream> {
            // SAFETY: the `Loan` keeps the stream borrowed until the call has ended. An async callee
            // or a `Parent`, which could keep it longer, checks `is_lent`.
            Some(unsafe { Stream::lend(self) })
        }
    }

    impl<'a, L: Lender<'a>> Lender<'a> for &L {
        fn lend(&self) -> Option<Stream> {
            L::lend(self)
        }
    }

    impl<'a, L: Lender<'a>> Lender<'a> for Option<L> {
        fn lend(&self) -> Option<Stream> {
            self.as_ref()?.lend()
        }
    }

    pub trait BareArgument<'a> {
        fn __gpu_timed_offer(&self, call: &mut Call, loan: &Loan<'a>);
    }

    impl<'a, L: Lender<'a>> BareArgument<'a> for &&Argument<'_, L> {
        #[inline]
        fn __gpu_timed_offer(&self, call: &mut Call, _: &Loan<'a>) {
            if call.wants_argument() {
                call.argument(self.0.lend());
            }
        }
    }

    pub trait BareOption {
        #[inline(always)]
        fn __gpu_timed_kind(&self) -> Bare {
            Bare
        }
    }

    impl<'a, L: Lender<'a>> BareOption for &Argument<'_, L> {}

    pub struct Bare;

    impl Bare {
        #[inline]
        pub fn stream<'a>(self, value: &impl Lender<'a>, _: &Loan<'a>) -> Option<Stream> {
            value.lend()
        }

        pub fn kept<'a>(self, value: &impl Lender<'a>) -> Option<Stream> {
            let remedy = "the future that the function returns may outlive a bare `&CudaStream`: \
                          give `stream =` the `Arc<CudaStream>`, or make this an `async fn`";
            let lent = value.lend()?;
            Some(Stream::unusable(
                lent.backend(),
                crate::backend::Fault::Unsupported(remedy),
            ))
        }
    }

    /// A cudarc buffer or view, or a pointer to one. `Route` is inferred; it keeps the impls
    /// apart, since cudarc could one day implement `DeviceSlice` for references.
    pub trait Buffer<Route> {
        fn allocated_on(&self) -> Option<&Arc<CudaStream>>;
    }

    pub struct Itself<Element>(Element);
    pub struct Through<Route>(Route);

    impl<Element, B: DeviceSlice<Element> + ?Sized> Buffer<Itself<Element>> for B {
        #[inline]
        fn allocated_on(&self) -> Option<&Arc<CudaStream>> {
            Some(self.stream())
        }
    }

    macro_rules! through {
        ($($pointer:ty),*) => {$(
            impl<Route, B: Buffer<Route> + ?Sized> Buffer<Through<Route>> for $pointer {
                #[inline]
                fn allocated_on(&self) -> Option<&Arc<CudaStream>> {
                    B::allocated_on(Deref::deref(self))
                }
            }
        )*};
    }

    through!(&B, &mut B, Arc<B>, Rc<B>, Box<B>);

    impl<Route, B: Buffer<Route>> Buffer<Through<Route>> for Option<B> {
        fn allocated_on(&self) -> Option<&Arc<CudaStream>> {
            self.as_ref()?.allocated_on()
        }
    }

    pub trait BufferArgument<Route> {
        fn __gpu_timed_offer(&self, call: &mut Call, loan: &Loan<'_>);
    }

    impl<Route, B: Buffer<Route> + ?Sized> BufferArgument<Route> for &Argument<'_, B> {
        #[inline]
        fn __gpu_timed_offer(&self, call: &mut Call, _: &Loan<'_>) {
            if call.wants_argument()
                && let Some(stream) = self.0.allocated_on()
            {
                call.buffer(stream);
            }
        }
    }
}
