//! What we use of CUPTI's headers. The layouts are the same from CUDA 11.8 to 13.

use std::ffi::{c_char, c_void};

use crate::backend::gpu::api::{Status, entry_points};
use crate::backend::{Fault, Handle};

pub(super) const CUPTI_SUCCESS: Status = 0;
pub(super) const CUPTI_ERROR_NOT_INITIALIZED: Status = 15;
pub(super) const CUPTI_ERROR_INSUFFICIENT_PRIVILEGES: Status = 35;
pub(super) const CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: Status = 39;
pub(super) const CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED: Status = 41;
pub(super) const CUPTI_ERROR_UNKNOWN: Status = 999;

pub(super) const CUPTI_CB_DOMAIN_DRIVER_API: u32 = 1;
pub(super) const CUPTI_CB_DOMAIN_RESOURCE: u32 = 3;
pub(super) const CUPTI_API_ENTER: u32 = 0;
pub(super) const CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED: u32 = 13;
pub(super) const CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED: u32 = 20;

pub(super) const CUPTI_ACTIVITY_KIND_MEMCPY: u32 = 1;
pub(super) const CUPTI_ACTIVITY_KIND_MEMSET: u32 = 2;
/// The plain kind for kernels would make them run one at a time.
pub(super) const CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: u32 = 10;
pub(super) const CUPTI_ACTIVITY_KIND_MEMCPY2: u32 = 22;
pub(super) const CUPTI_ACTIVITY_FLAG_FLUSH_FORCED: u32 = 1;

pub(super) const CUPTI_ACTIVITY_MEMCPY_KIND_HTOD: u8 = 1;
pub(super) const CUPTI_ACTIVITY_MEMCPY_KIND_DTOH: u8 = 2;
pub(super) const CUPTI_ACTIVITY_MEMCPY_KIND_DTOD: u8 = 8;
pub(super) const CUPTI_ACTIVITY_MEMCPY_KIND_PTOP: u8 = 10;

pub(super) type Callback = unsafe extern "system" fn(*mut c_void, u32, u32, *const c_void);
pub(super) type BufferRequest = unsafe extern "system" fn(*mut *mut u8, *mut usize, *mut usize);
pub(super) type Complete = unsafe extern "system" fn(Handle, u32, *mut u8, usize, usize);

entry_points! {
    struct Cupti {
        version = "cuptiGetVersion": fn(*mut u32) -> Status;
        error_name = "cuptiGetResultString": fn(Status, *mut *const c_char) -> Status;
        subscribe = "cuptiSubscribe": fn(*mut Handle, Callback, *mut c_void) -> Status;
        unsubscribe = "cuptiUnsubscribe": fn(Handle) -> Status;
        callback_name = "cuptiGetCallbackName": fn(u32, u32, *mut *const c_char) -> Status;
        enable_callback = "cuptiEnableCallback": fn(u32, Handle, u32, u32) -> Status;
        node_id = "cuptiGetGraphNodeId": fn(Handle, *mut u64) -> Status;
        timestamp = "cuptiGetTimestamp": fn(*mut u64) -> Status;
        register = "cuptiActivityRegisterCallbacks": fn(BufferRequest, Complete) -> Status;
        enable = "cuptiActivityEnable": fn(u32) -> Status;
        disable = "cuptiActivityDisable": fn(u32) -> Status;
        next_record = "cuptiActivityGetNextRecord": fn(*mut u8, usize, *mut *const u32) -> Status;
        dropped = "cuptiActivityGetNumDroppedRecords": fn(Handle, u32, *mut usize) -> Status;
        flush = "cuptiActivityFlushAll": fn(u32) -> Status;
    }
    optional {}
}

// Each struct is the start of the header's. A field that begins with `_` stands for others.

/// `CUpti_CallbackData`
#[repr(C)]
pub(super) struct CallbackData {
    pub callback_site: u32,
    _function: [usize; 2],
    pub function_return_value: *const Status,
    _context: [usize; 4],
    pub correlation_id: u32,
}

/// `CUpti_ResourceData`
#[repr(C)]
pub(super) struct ResourceData {
    _context: [usize; 2],
    pub resource_descriptor: *const GraphData,
}

/// `CUpti_GraphData`
#[repr(C)]
pub(super) struct GraphData {
    _graphs: [usize; 2],
    pub node: Handle,
    pub original_node: Handle,
}

/// `CUpti_ActivityKernel`
#[repr(C)]
pub(super) struct KernelRecord {
    _kind: [u32; 4],
    pub start: u64,
    pub end: u64,
    _completed: u64,
    pub device_id: u32,
    _context: u32,
    pub stream_id: u32,
    _shape: [u32; 10],
    pub correlation_id: u32,
    _grid: u64,
    pub name: *const c_char,
    _launch: [u64; 4],
    pub graph_node_id: u64,
}

/// `CUpti_ActivityMemcpy`, and `CUpti_ActivityMemset` but for `copy_kind`
#[repr(C)]
pub(super) struct MemoryRecord {
    _kind: u32,
    pub copy_kind: u8,
    _bytes: u64,
    pub start: u64,
    pub end: u64,
    pub device_id: u32,
    _context: u32,
    pub stream_id: u32,
    pub correlation_id: u32,
    _reserved: [u64; 2],
    pub graph_node_id: u64,
}

/// `CUpti_ActivityMemcpyPtoP`
#[repr(C)]
pub(super) struct PeerRecord {
    _kind: [u64; 2],
    pub start: u64,
    pub end: u64,
    pub device_id: u32,
    _context: u32,
    pub stream_id: u32,
    _ends: [u32; 4],
    pub correlation_id: u32,
    _reserved: u64,
    pub graph_node_id: u64,
}
