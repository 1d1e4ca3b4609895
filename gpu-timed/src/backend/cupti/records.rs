//! The buffers that CUPTI fills with records of runs. It hands one back when it is full and all
//! its runs have finished, or at a flush.

use std::ffi::CStr;
use std::ptr::null;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;

use super::LIBRARY;
use super::api::*;
use crate::backend::gpu::api::answer;
use crate::backend::kernels::{Listener, Run};
use crate::backend::{DeviceId, Handle, gpu, usable};
use crate::base::process;
use crate::base::state::lock_unless_stuck;
use crate::base::thread::keeping_errno;
use crate::report::{Backend, KernelKind};

/// About a thousand records. One unfinished run holds up its whole buffer.
const BUFFER_BYTES: usize = 256 << 10;
/// Past this many, CUPTI drops records and counts them.
const MAX_BUFFERS: usize = 512;

/// CUPTI wants its records aligned to eight bytes.
type Buffer = Vec<u64>;

struct Lent {
    /// Each with how many were lent before it.
    buffers: Vec<(u64, Buffer)>,
    count: u64,
}

static LENT: Mutex<Lent> = Mutex::new(Lent {
    buffers: Vec::new(),
    count: 0,
});

pub(super) unsafe extern "system" fn request(
    buffer: *mut *mut u8,
    bytes: *mut usize,
    most_records: *mut usize,
) {
    let lent = usable().ok().and_then(|()| keeping_errno(lend));
    // SAFETY: CUPTI passes places for all three.
    unsafe {
        *buffer = lent.unwrap_or_default();
        *bytes = lent.map_or(0, |_| BUFFER_BYTES);
        *most_records = 0;
    }
}

fn lend() -> Option<*mut u8> {
    static EXIT_HOOKS: AtomicU32 = AtomicU32::new(0);
    let mut buffer: Buffer = vec![0; BUFFER_BYTES / size_of::<u64>()];
    let mut lent = lock_unless_stuck(&LENT).filter(|lent| lent.buffers.len() < MAX_BUFFERS)?;
    let (address, earlier) = (buffer.as_mut_ptr().cast(), lent.count);
    lent.buffers.push((earlier, buffer));
    lent.count += 1;
    drop(lent);
    if earlier == 0 {
        // By now the driver and CUPTI have their own exit hooks.
        process::report_before_driver_exits(&EXIT_HOOKS);
    }
    Some(address)
}

pub(super) unsafe extern "system" fn complete<L: Listener>(
    context: Handle,
    stream: u32,
    buffer: *mut u8,
    _: usize,
    valid_bytes: usize,
) {
    let Some(cupti) = LIBRARY.get().filter(|_| usable().is_ok()) else {
        return;
    };
    keeping_errno(|| {
        let (mut records, mut record) = (Vec::new(), null());
        // SAFETY: the buffer and its records are CUPTI's own, and stay until the end of this function.
        unsafe {
            let now = answer(0, |out| (cupti.timestamp)(out)).0;
            while valid_bytes > 0
                && (cupti.next_record)(buffer, valid_bytes, &raw mut record) == CUPTI_SUCCESS
            {
                records.push(record);
            }
            L::ran(
                records.into_iter().filter_map(
                    #[inline(always)]
                    |record| read(record, now),
                ),
                answer(0, |out| (cupti.dropped)(context, stream, out)).0 as u64,
            );
        }
        // Only now, so that a flush that sees it gone finds its runs counted.
        let done = lock_unless_stuck(&LENT).and_then(|mut lent| {
            let at = lent
                .buffers
                .iter()
                .position(|it| it.1.as_ptr().addr() == buffer.addr())?;
            Some(lent.buffers.remove(at))
        });
        drop(done);
    });
}

/// # Safety
///
/// `record` must be one of CUPTI's, and outlive the result.
#[inline(always)]
unsafe fn read<'a>(record: *const u32, now: u64) -> Option<Run<'a>> {
    macro_rules! run {
        ($record:ident, $kind:ident, $name:expr) => {
            Run {
                launch: $record.correlation_id,
                node: $record.graph_node_id,
                name: $name.to_bytes(),
                kind: KernelKind::$kind,
                device: DeviceId::new(Backend::Cuda, Some($record.device_id)),
                stream: $record.stream_id,
                // A time that CUPTI does not have is zero.
                ns: $record
                    .end
                    .checked_sub($record.start)
                    .filter(|_| $record.start != 0),
                age_ns: now.checked_sub($record.start),
            }
        };
    }
    // SAFETY: a record begins with its kind, which gives its type.
    unsafe {
        Some(match *record {
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => {
                let kernel = &*record.cast::<KernelRecord>();
                let name = if kernel.name.is_null() {
                    c"(unnamed)"
                } else {
                    CStr::from_ptr(kernel.name)
                };
                run!(kernel, Kernel, name)
            }
            CUPTI_ACTIVITY_KIND_MEMCPY => {
                let copy = &*record.cast::<MemoryRecord>();
                run!(copy, Copy, copy_name(copy.copy_kind))
            }
            CUPTI_ACTIVITY_KIND_MEMCPY2 => {
                let copy = &*record.cast::<PeerRecord>();
                run!(copy, Copy, copy_name(CUPTI_ACTIVITY_MEMCPY_KIND_PTOP))
            }
            CUPTI_ACTIVITY_KIND_MEMSET => {
                let fill = &*record.cast::<MemoryRecord>();
                run!(fill, Fill, c"memset")
            }
            _ => return None,
        })
    }
}

fn copy_name(kind: u8) -> &'static CStr {
    match kind {
        CUPTI_ACTIVITY_MEMCPY_KIND_HTOD => c"memcpy HtoD",
        CUPTI_ACTIVITY_MEMCPY_KIND_DTOH => c"memcpy DtoH",
        CUPTI_ACTIVITY_MEMCPY_KIND_DTOD => c"memcpy DtoD",
        CUPTI_ACTIVITY_MEMCPY_KIND_PTOP => c"memcpy PtoP",
        _ => c"memcpy",
    }
}

/// Asks for the buffers that CUPTI had when this was made. It never waits for the device.
pub(crate) struct Flush(u64);

impl Flush {
    pub fn new() -> Self {
        Self(lock_unless_stuck(&LENT).map_or(0, |lent| lent.count))
    }

    pub fn is_done(&self) -> bool {
        lock_unless_stuck(&LENT)
            .is_none_or(|lent| lent.buffers.first().is_none_or(|it| it.0 >= self.0))
    }

    /// Asks, and says whether they have all come back.
    pub fn poll(&self) -> bool {
        self.ask(0)
    }

    /// With no buffer out, CUPTI is not called at all. It may have shut down by then.
    fn ask(&self, flags: u32) -> bool {
        if let Some(cupti) = LIBRARY.get().filter(|_| !self.is_done()) {
            // SAFETY: this is no callback of CUPTI's.
            gpu::sparing_captures(|| unsafe { (cupti.flush)(flags) });
        }
        self.is_done()
    }
}

/// Takes every buffer, and so gives up the runs that have not finished.
pub(crate) fn flush_unfinished() {
    Flush::new().ask(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}
