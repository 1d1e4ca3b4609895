//! The queues and events of the Rust bindings for OpenCL.

use std::ffi::c_void;
use std::ops::Deref;

use crate::backend::{AsStream, Handle, Stream};

/// An event of one of the bindings, or anything that dereferences to one.
///
/// `Route` is inferred. It keeps the impls apart, since an event could one day implement `Deref`.
///
/// # Safety
///
/// The handle must be null, or an event that stays valid while the value is borrowed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the event of an OpenCL command",
    note = "pass a reference to opencl3's `Event`, or with the `ocl` feature to ocl's"
)]
pub unsafe trait CommandEvent<Route> {
    #[doc(hidden)]
    fn handle(&self) -> *mut c_void;
}

pub struct Itself;
pub struct Through<Route>(Route);

// SAFETY: the borrow of the pointer keeps what it points to borrowed.
unsafe impl<Route, P: Deref + ?Sized> CommandEvent<Through<Route>> for P
where
    P::Target: CommandEvent<Route>,
{
    fn handle(&self) -> *mut c_void {
        P::Target::handle(self)
    }
}

// SAFETY: the value owns a reference to its event.
unsafe impl CommandEvent<Itself> for opencl3::event::Event {
    fn handle(&self) -> *mut c_void {
        self.get()
    }
}

impl AsStream for opencl3::command_queue::CommandQueue {
    fn as_stream(&self) -> Option<Stream> {
        // SAFETY: the borrow keeps the queue valid.
        Some(unsafe { super::stream(Handle(self.get())) })
    }
}

// `ocl::Event` dereferences to this one.
#[cfg(feature = "ocl")]
// SAFETY: the value is empty, or owns a reference to its event.
unsafe impl CommandEvent<Itself> for ocl::core::Event {
    fn handle(&self) -> *mut c_void {
        // SAFETY: the handle is only copied.
        unsafe { *self.as_ptr_ref() }
    }
}

#[cfg(feature = "ocl")]
impl AsStream for ocl::core::CommandQueue {
    fn as_stream(&self) -> Option<Stream> {
        // SAFETY: the borrow keeps the queue valid.
        Some(unsafe { super::stream(Handle(self.as_ptr())) })
    }
}

#[cfg(feature = "ocl")]
impl AsStream for ocl::Queue {
    fn as_stream(&self) -> Option<Stream> {
        self.as_core().as_stream()
    }
}

#[cfg(feature = "ocl")]
impl AsStream for ocl::ProQue {
    fn as_stream(&self) -> Option<Stream> {
        self.queue().as_stream()
    }
}
