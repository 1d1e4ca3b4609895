//! The C entry points. Each trusts its pointers as far as the header says that it may.

/// Defines entry points that return a status. `$call` runs the body with the driver locked, and
/// does what the API does before and after every call.
macro_rules! entry_points {
    ($call:ident, $driver:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            #[allow(unused_unsafe, unused_variables)]
            // SAFETY: the caller keeps the header's contract for this entry point.
            $call(stringify!($name), |$driver| unsafe { $body }.map(Into::into))
        }
    )*};
}

mod cuda;
mod hip;

use std::ffi::{CStr, c_char};
use std::sync::MutexGuard;

use crate::driver::capture::Mode;
use crate::driver::kernels::Arguments;
use crate::driver::{self, Driver, Handle, Moment, Result, Status, clock, thread};

/// What a call does once it has let go of the driver's lock.
enum Then {
    Return,
    /// Waits for some work of a context.
    Wait(Handle, Vec<Moment>),
    /// Burns host time until this reading of the clock.
    Spin(u64),
}

impl From<()> for Then {
    fn from((): ()) -> Self {
        Self::Return
    }
}

impl From<(Handle, Vec<Moment>)> for Then {
    fn from((context, work): (Handle, Vec<Moment>)) -> Self {
        Self::Wait(context, work)
    }
}

fn finish(driver: MutexGuard<Driver>, outcome: Result<Then>) -> i32 {
    drop(driver);
    let result = outcome.and_then(|then| match then {
        Then::Return => Ok(()),
        Then::Wait(context, work) => driver::wait(context, &work),
        Then::Spin(until) => {
            while clock::now() < until {}
            Ok(())
        }
    });
    // A real driver makes system calls, of which some fail.
    errno::set_errno(errno::Errno(libc::EAGAIN));
    result.map_or_else(|status| status as i32, |()| 0)
}

fn record(driver: &mut Driver, event: Handle, stream: Handle, flags: u32) -> Result<Then> {
    let then = match driver.record_cost_ns {
        0 => Then::Return,
        cost => Then::Spin(clock::now() + cost),
    };
    driver.record_event(event, stream, flags).map(|()| then)
}

/// # Safety
/// As for [`Driver::launch`].
unsafe fn launch(
    driver: &mut Driver,
    function: Handle,
    stream: Handle,
    arguments: Arguments,
) -> Result<Then> {
    // SAFETY: the caller's promise.
    unsafe { driver.launch(function, stream, arguments) }?;
    Ok(driver.overflow(stream).map_or(Then::Return, Then::from))
}

fn query(driver: &mut Driver, event: Handle) -> Result<Then> {
    driver.query_event(event)?;
    Ok(Then::Spin(
        clock::now() + std::mem::take(&mut driver.query_stall_ns),
    ))
}

/// An output parameter.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    unsafe fn put(&self, value: T) -> Result {
        if self.0.is_null() {
            return Err(Status::InvalidValue);
        }
        // SAFETY: the entry point's caller passed a place for a `T`.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

unsafe fn exchange_capture_mode(mode: *mut u32) -> Result {
    // SAFETY: the entry point's caller passed a mode.
    let mode = unsafe { mode.as_mut() }.ok_or(Status::InvalidValue)?;
    *mode = thread::CAPTURE_MODE.replace(Mode::new(*mode)?) as u32;
    Ok(())
}

unsafe fn device_name(to: *mut c_char, length: i32) -> Result {
    // SAFETY: the entry point's caller passed `length` bytes.
    unsafe { libc::snprintf(to, length as usize, c"stand-in (no GPU)".as_ptr()) };
    Ok(())
}

unsafe fn text(from: *const c_char) -> String {
    // SAFETY: the entry point's caller passed a C string.
    unsafe { CStr::from_ptr(from) }
        .to_string_lossy()
        .into_owned()
}
