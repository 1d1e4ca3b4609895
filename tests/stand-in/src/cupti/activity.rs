//! The activity interface. A record gets its place in a buffer at the launch. Buffers come back on
//! a thread of CUPTI's own, only once all their records are complete, and the newest first.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::{Bytes, INVALID_PARAMETER, SUBSCRIBER, entry_points, node_id, put};
use crate::driver::tracing::{Activity, Label};
use crate::driver::{self, Handle, forbidden};

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const SERIALISED_KERNEL: u32 = 3;
const CONCURRENT_KERNEL: u32 = 10;
const MAX_LIMIT_REACHED: i32 = 12;
const FLUSH_FORCED: u32 = 1;
const KERNEL_BYTES: usize = 248;
const MEMORY_BYTES: usize = 112;

type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Complete = unsafe extern "C" fn(Handle, u32, *mut u8, usize, usize);

struct Buffer {
    address: usize,
    bytes: usize,
    records: Vec<(Activity, u32)>,
}

static CLIENT: OnceLock<(Request, Complete)> = OnceLock::new();
static KINDS: [AtomicBool; 64] = [const { AtomicBool::new(false) }; 64];
/// The last may have room.
static BUFFERS: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
static DELIVERING: Mutex<()> = Mutex::new(());
static DROPPED: AtomicUsize = AtomicUsize::new(0);

thread_local!(static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

/// CUPTI's clock is neither the host's monotonic one nor the device's.
pub fn timestamp(host_ns: u64) -> u64 {
    host_ns + (1 << 59)
}

fn kind(label: Label) -> u32 {
    match label {
        Label::Kernel(_) => CONCURRENT_KERNEL,
        Label::Copy(_) => MEMCPY,
        Label::Fill => MEMSET,
    }
}

impl Buffer {
    fn is_full(&self) -> bool {
        (self.records.len() + 1) * KERNEL_BYTES > self.bytes
    }

    /// Writes the records last first, and gives their size.
    fn fill(&self) -> usize {
        let mut size = 0;
        for (run, correlation) in self.records.iter().rev() {
            let end = Some(timestamp(run.end.ns().min(1 << 62))).filter(|_| run.end.has_passed());
            let times = end.map_or([0; 2], |end| [end - run.ns, end]);
            let (device, stream, node) = (run.device as u32, run.stream as u32, node_id(run.node));
            let record = Bytes::<KERNEL_BYTES>::new()
                .set(0, kind(run.label))
                .set(16, times);
            let memory = |record: Bytes<KERNEL_BYTES>| {
                record
                    .set(32, device)
                    .set(40, stream)
                    .set(44, *correlation)
                    .set(64, node)
            };
            let (record, bytes) = match run.label {
                Label::Kernel(name) => (
                    record
                        .set(40, device)
                        .set(48, stream)
                        .set(92, *correlation)
                        .set(104, name.as_ptr())
                        .set(144, node),
                    KERNEL_BYTES,
                ),
                Label::Copy(direction) => (memory(record.set(4, direction)), MEMORY_BYTES),
                Label::Fill => (memory(record), MEMORY_BYTES),
            };
            // SAFETY: the client lent this memory, and `is_full` has kept the records within it.
            unsafe { ((self.address + size) as *mut u8).copy_from(record.0.as_ptr(), bytes) };
            size += bytes;
        }
        size
    }
}

pub fn add(activity: Activity, correlation: u32) {
    let Some((request, _)) = CLIENT
        .get()
        .filter(|_| KINDS[kind(activity.label) as usize].load(Relaxed))
    else {
        return;
    };
    let has_no_room = driver::lock().drops_records;
    let mut buffers = BUFFERS.lock().unwrap();
    if buffers.last().is_none_or(Buffer::is_full) {
        let (mut address, mut bytes, mut most) = (std::ptr::null_mut(), 0, 0);
        // SAFETY: the client registered this function.
        unsafe { request(&raw mut address, &raw mut bytes, &raw mut most) };
        if !address.addr().is_multiple_of(8) {
            forbidden("the buffer is not aligned");
        }
        buffers.extend((!address.is_null()).then(|| Buffer {
            address: address.expose_provenance(),
            bytes,
            records: Vec::new(),
        }));
    }
    match buffers
        .last_mut()
        .filter(|buffer| !buffer.is_full() && !has_no_room)
    {
        Some(buffer) => buffer.records.push((activity, correlation)),
        None => _ = DROPPED.fetch_add(1, Relaxed),
    }
}

fn deliver(is_due: impl Fn(&Buffer) -> bool) {
    let _one_at_a_time = DELIVERING.lock().unwrap();
    driver::lock().advance();
    let due = Vec::from_iter(
        BUFFERS
            .lock()
            .unwrap()
            .extract_if(.., |buffer| is_due(buffer)),
    );
    IS_IN_CALLBACK.set(true);
    for buffer in due.iter().rev() {
        // SAFETY: the client registered this function, and gets its own buffer back.
        unsafe { CLIENT.wait().1(0, 0, buffer.address as *mut u8, buffer.bytes, buffer.fill()) };
    }
    IS_IN_CALLBACK.set(false);
}

fn is_complete(buffer: &Buffer) -> bool {
    buffer.records.iter().all(|(run, _)| run.end.has_passed())
}

entry_points! {
    fn cuptiActivityRegisterCallbacks(request: Request, complete: Complete) {
        if SUBSCRIBER.get().is_none() || CLIENT.set((request, complete)).is_err() {
            forbidden("this takes the records away from the subscriber");
        }
        std::thread::spawn(|| loop {
            std::thread::sleep(Duration::from_millis(2));
            deliver(|buffer| buffer.is_full() && is_complete(buffer));
        });
        0
    }
    fn cuptiActivityEnable(kind: u32) {
        if kind == SERIALISED_KERNEL {
            forbidden("this kind makes kernels run one at a time");
        }
        KINDS[kind as usize].store(true, Relaxed);
        0
    }
    fn cuptiActivityDisable(kind: u32) {
        KINDS[kind as usize].store(false, Relaxed);
        0
    }
    fn cuptiActivityGetNextRecord(buffer: *mut u8, valid_bytes: usize, record: *mut *const u32) {
        let next = match (*record).as_ref() {
            None if buffer.is_null() => return INVALID_PARAMETER,
            None => buffer.cast_const().cast(),
            Some(&kind) => (*record).byte_add(if kind == CONCURRENT_KERNEL { KERNEL_BYTES } else { MEMORY_BYTES }),
        };
        if next.addr() < buffer.addr() + valid_bytes { put(record, next) } else { MAX_LIMIT_REACHED }
    }
    fn cuptiActivityGetNumDroppedRecords(_context: Handle, _stream: u32, dropped: *mut usize) { put(dropped, DROPPED.swap(0, Relaxed)) }
    fn cuptiActivityFlushAll(flags: u32) {
        if IS_IN_CALLBACK.get() {
            forbidden("a flush inside a buffer's callback");
        }
        let mut driver = driver::enter("cuptiActivityFlushAll");
        if driver.running().is_err() {
            forbidden("the driver has shut down");
        }
        // The header does not say that a flush spares a capture.
        let _ = driver.potentially_unsafe();
        drop(driver);
        let is_due = move |buffer: &Buffer| flags == FLUSH_FORCED || is_complete(buffer);
        std::thread::spawn(move || deliver(is_due)).join().map_or(999, |()| 0)
    }
}
