//! What every layer uses: the clock, the switches, the caps, errors and process hooks.

pub(crate) mod caps;
mod cause;
pub(crate) mod clock;
mod error;
pub(crate) mod file_size;
pub(crate) mod first_hook;
pub(crate) mod library;
pub(crate) mod process;
pub(crate) mod signals;
pub(crate) mod state;
pub(crate) mod stderr;
pub(crate) mod thread;

pub(crate) use cause::Cause;
pub use error::{Error, ErrorKind};

/// A hash that is the same in every release and on every machine.
pub(crate) fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

/// Has the processor fetch the cache lines from `value` on, to cover `bytes` if it starts one.
/// Unlike a load, this does not hold up the next lock.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch<T>(value: &T, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..bytes).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let address = std::ptr::from_ref(value).wrapping_byte_add(offset);
        // SAFETY: every x86-64 has the instruction, and it faults at no address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
    }
}
