//! `libcupti.so.13`, written from its headers and from how Triton's Proton and PyTorch's Kineto use it.
//!
//! Structs are written as bytes at the headers' offsets, so that they share nothing with gpu-timed's.

mod activity;

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use crate::driver::tracing::News;
use crate::driver::{self, Handle, clock};
use crate::install;

const INVALID_PARAMETER: i32 = 1;
const MULTIPLE_SUBSCRIBERS: i32 = 39;
const DRIVER_API: u32 = 1;
const RESOURCE: u32 = 3;
const GRAPHNODE_CREATED: u32 = 13;
const GRAPHNODE_CLONED: u32 = 20;

const FUNCTIONS: [(u32, &CStr); 9] = [
    (119, c"cuEventRecord"),
    (216, c"cuMemsetD8Async"),
    (277, c"cuMemcpyHtoDAsync_v2"),
    (279, c"cuMemcpyDtoHAsync_v2"),
    (307, c"cuLaunchKernel"),
    (497, c"cuStreamEndCapture"),
    (514, c"cuGraphLaunch"),
    (527, c"cuLaunchHostFunc"),
    (539, c"cuStreamBeginCapture_v2"),
];

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);

static SUBSCRIBER: OnceLock<Callback> = OnceLock::new();
/// By domain and callback.
static ENABLED: [[AtomicBool; 1024]; 4] = [const { [const { AtomicBool::new(false) }; 1024] }; 4];
/// It starts near its end, so that every test sees it wrap.
static CORRELATION: AtomicU32 = AtomicU32::new(u32::MAX - 500);

/// A struct of the headers, as its bytes.
#[repr(align(8))]
struct Bytes<const N: usize>([u8; N]);

impl<const N: usize> Bytes<N> {
    /// What gpu-timed must not read is filled with a pattern.
    fn new() -> Self {
        Self([0xa5; N])
    }

    fn set<T>(mut self, offset: usize, value: T) -> Self {
        let place = &mut self.0[offset..offset + size_of::<T>()];
        // SAFETY: the place is as large as the value.
        unsafe { place.as_mut_ptr().cast::<T>().write_unaligned(value) };
        self
    }
}

fn call_back<const N: usize>(domain: u32, id: u32, data: &Bytes<N>) {
    if let Some(callback) = SUBSCRIBER
        .get()
        .filter(|_| ENABLED[domain as usize][id as usize].load(Relaxed))
    {
        // SAFETY: the subscriber asked for this call, with this type of data.
        unsafe { callback(std::ptr::null_mut(), domain, id, data.0.as_ptr().cast()) };
    }
}

/// Runs an entry point of the driver between its callbacks. `call` gives its status and what it has queued.
pub fn around(name: &str, call: impl FnOnce() -> (i32, Vec<News>)) -> i32 {
    if SUBSCRIBER.get().is_none() {
        return call().0;
    }
    let correlation = CORRELATION.fetch_add(1, Relaxed);
    let id = FUNCTIONS
        .iter()
        .find(|it| it.1.to_bytes() == name.as_bytes())
        .map_or(0, |it| it.0);
    let data = |site: u32, status: *const i32| {
        Bytes::<72>::new()
            .set(0, site)
            .set(24, status)
            .set(64, correlation)
    };
    call_back(DRIVER_API, id, &data(0, std::ptr::null()));
    let (status, news) = call();
    for news in news {
        let node_event = |id, node: Handle, original: Handle| {
            let graph = Bytes::<56>::new().set(16, node).set(24, original);
            call_back(RESOURCE, id, &Bytes::<24>::new().set(16, graph.0.as_ptr()));
        };
        match news {
            News::Queued(activity) => activity::add(activity, correlation),
            News::NodeCreated(node) => node_event(GRAPHNODE_CREATED, node, 0),
            News::NodeCloned { original, node } => {
                node_event(GRAPHNODE_CREATED, node, 0);
                node_event(GRAPHNODE_CLONED, node, original);
            }
        }
    }
    call_back(DRIVER_API, id, &data(1, &raw const status));
    status
}

/// A node's id is not its handle.
fn node_id(node: Handle) -> u64 {
    (node as u64).rotate_left(32)
}

/// Writes through a pointer that an entry point's caller passed.
unsafe fn put<T>(to: *mut T, value: T) -> i32 {
    // SAFETY: the caller passed null or a place for a `T`.
    unsafe { to.as_mut() }
        .map(|to| *to = value)
        .map_or(INVALID_PARAMETER, |()| 0)
}

/// Defines entry points whose callers keep the header's contract.
macro_rules! entry_points {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            #[allow(unused_unsafe)]
            // SAFETY: the caller keeps the header's contract for this entry point.
            unsafe { $body }
        }
    )*};
}
use entry_points;

entry_points! {
    fn cuptiGetVersion(version: *mut u32) { put(version, 130_501) }
    // As 13.5 does with no driver.
    fn cuptiGetResultString(_status: i32, _name: *mut *const c_char) { 999 }
    fn cuptiSubscribe(subscriber: *mut Handle, callback: Callback, _data: usize) {
        if let Ok(status) = std::env::var(install::CUPTI_REFUSAL) {
            return status.parse().unwrap();
        }
        driver::lock().news.get_or_insert_default();
        SUBSCRIBER.set(callback).map_or(MULTIPLE_SUBSCRIBERS, |()| put(subscriber, 1))
    }
    fn cuptiUnsubscribe(_subscriber: Handle) {
        ENABLED.as_flattened().iter().for_each(|enabled| enabled.store(false, Relaxed));
        0
    }
    fn cuptiGetCallbackName(domain: u32, id: u32, name: *mut *const c_char) {
        let known = FUNCTIONS.iter().find(|it| (domain, id) == (DRIVER_API, it.0));
        known.map_or(INVALID_PARAMETER, |known| put(name, known.1.as_ptr()))
    }
    fn cuptiEnableCallback(enable: u32, subscriber: Handle, domain: u32, id: u32) {
        let known = ENABLED.get(domain as usize).and_then(|ids| ids.get(id as usize)).filter(|_| subscriber == 1);
        known.map(|enabled| enabled.store(enable != 0, Relaxed)).map_or(INVALID_PARAMETER, |()| 0)
    }
    fn cuptiGetGraphNodeId(node: Handle, id: *mut u64) { if node == 0 { INVALID_PARAMETER } else { put(id, node_id(node)) } }
    fn cuptiGetTimestamp(ns: *mut u64) { put(ns, activity::timestamp(clock::now())) }
}
