//! Calls into the attached tool, all in the `gpu-timed` domain. Each does nothing without a tool.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::LazyLock;

use super::Color;
use super::handshake::{self, function};

// Callback ids of the core 2 module.
const MARK: usize = 1;
const RANGE_START: usize = 2;
const RANGE_END: usize = 3;
const RANGE_PUSH: usize = 4;
const RANGE_POP: usize = 5;
const REGISTER_STRING: usize = 10;
const CREATE_DOMAIN: usize = 12;

const COLOR_ARGB: i32 = 1;
const MESSAGE_TEXT: i32 = 1;
const MESSAGE_REGISTERED: i32 = 3;

/// One of the tool's handles, or a string that outlives its use.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
struct Pointer(*const c_void);

// SAFETY: NVTX handles are valid on every thread, and nothing is written through one.
unsafe impl Send for Pointer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pointer {}

/// The text of a range: registered with the tool, or lent to it for each call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message<'a> {
    kind: i32,
    value: Pointer,
    text: PhantomData<&'a CStr>,
}

impl<'a> Message<'a> {
    pub fn text(text: &'a CStr) -> Self {
        Self {
            kind: MESSAGE_TEXT,
            value: Pointer(text.as_ptr().cast()),
            text: PhantomData,
        }
    }

    /// Registers `text` for good. A tool that does not register strings is given the text each time.
    pub fn register(text: &'a CStr) -> Self {
        type Register = unsafe extern "system" fn(Pointer, *const c_char) -> Pointer;
        let handle = DOMAIN.and_then(|domain| {
            // SAFETY: a tool is attached, and this is the header's signature.
            unsafe {
                Some(function::<Register>(REGISTER_STRING)?(
                    domain,
                    text.as_ptr(),
                ))
            }
        });
        match handle {
            Some(value) if !value.0.is_null() => Self {
                kind: MESSAGE_REGISTERED,
                value,
                text: PhantomData,
            },
            _ => Self::text(text),
        }
    }

    pub fn colored(self, color: Color) -> Event<'a> {
        Event {
            message: self,
            color,
        }
    }
}

/// What a range or a mark shows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event<'a> {
    message: Message<'a>,
    color: Color,
}

/// A string registered in the domain, with its colour.
pub(crate) type Name = Event<'static>;

/// `nvtxEventAttributes_v2`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    color_type: i32,
    color: u32,
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: Pointer,
}

/// None without a tool. A tool that knows no domains gets the null handle, as from C.
static DOMAIN: LazyLock<Option<Pointer>> = LazyLock::new(|| {
    type Create = unsafe extern "system" fn(*const c_char) -> Pointer;
    // SAFETY: a tool is attached, and this is the header's signature.
    handshake::run().then(|| unsafe {
        function::<Create>(CREATE_DOMAIN)
            .map_or(Pointer(ptr::null()), |create| create(c"gpu-timed".as_ptr()))
    })
});

/// Whether a tool is listening. The first call runs the handshake.
#[inline]
pub(crate) fn attached() -> bool {
    DOMAIN.is_some()
}

/// # Safety
///
/// The callback `id` takes a domain and attributes, and returns `R`.
unsafe fn send<R>(id: usize, event: Event<'_>) -> Option<R> {
    let domain = (*DOMAIN)?;
    let attributes = Attributes {
        version: handshake::VERSION,
        size: size_of::<Attributes>() as u16,
        category: 0,
        color_type: COLOR_ARGB,
        color: event.color.argb(),
        payload_type: 0,
        reserved: 0,
        payload: 0,
        message_type: event.message.kind,
        message: event.message.value,
    };
    // SAFETY: a tool is attached, the caller vouches for the signature, and `event` borrows its text.
    unsafe {
        let call = function::<unsafe extern "system" fn(Pointer, &Attributes) -> R>(id)?;
        Some(call(domain, &attributes))
    }
}

pub(crate) fn mark(event: Event<'_>) {
    // SAFETY: `nvtxDomainMarkEx` returns nothing.
    unsafe { send::<()>(MARK, event) };
}

/// Opens a range on this thread. It must be popped whatever the tool answered: a negative depth can
/// mean only that the tool keeps no count.
pub(crate) fn push(event: Event<'_>) {
    // SAFETY: `nvtxDomainRangePushEx` returns an `int`.
    unsafe { send::<c_int>(RANGE_PUSH, event) };
}

pub(crate) fn pop() {
    let Some(domain) = *DOMAIN else { return };
    // SAFETY: a tool is attached, and this is the header's signature.
    unsafe {
        if let Some(pop) = function::<unsafe extern "system" fn(Pointer) -> c_int>(RANGE_POP) {
            pop(domain);
        }
    }
}

/// Opens a range that any thread can [`end`].
pub(crate) fn start(event: Event<'_>) -> u64 {
    // SAFETY: `nvtxDomainRangeStartEx` returns a 64-bit id.
    unsafe { send::<u64>(RANGE_START, event) }.unwrap_or(0)
}

pub(crate) fn end(id: u64) {
    let Some(domain) = *DOMAIN else { return };
    // SAFETY: a tool is attached, and this is the header's signature.
    unsafe {
        if let Some(end) = function::<unsafe extern "system" fn(Pointer, u64)>(RANGE_END) {
            end(domain, id);
        }
    }
}
