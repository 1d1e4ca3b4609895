//! The export table through which a tool installs its functions (`nvtx3/nvtxDetail/nvtxTypes.h`).

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use super::discover;

pub(super) const VERSION: u16 = 3;

/// Where a tool stores one of its functions. Null until it does.
type Slot = AtomicPtr<c_void>;

/// The number of callback ids in each module: invalid, core, CUDA, OpenCL, CUDA runtime, core 2 and
/// sync. Only core 2 is ever called, but a tool may refuse a program that lacks any of the others.
const MODULE_SIZES: [usize; 7] = [0, 16, 9, 15, 7, 16, 7];
const MODULES: usize = MODULE_SIZES.len();
const LARGEST_MODULE: usize = 16;
const CORE_2: usize = 5;

static SLOTS: [[Slot; LARGEST_MODULE]; MODULES] =
    [const { [const { Slot::new(ptr::null_mut()) }; LARGEST_MODULE] }; MODULES];

/// For each module, the address of each slot by callback id, with a null at both ends.
static TABLES: [[Option<&Slot>; LARGEST_MODULE + 1]; MODULES] = {
    let mut tables = [[None; LARGEST_MODULE + 1]; MODULES];
    let mut module = 0;
    while module < MODULES {
        let mut id = 1;
        while id < MODULE_SIZES[module] {
            tables[module][id] = Some(&SLOTS[module][id]);
            id += 1;
        }
        module += 1;
    }
    tables
};

type Table = *const Option<&'static Slot>;

#[repr(C)]
struct Callbacks {
    struct_size: usize,
    get_module_table: extern "system" fn(c_int, Option<&mut Table>, Option<&mut c_uint>) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    struct_size: usize,
    version: u32,
    reserved: u32,
    set_injection_version: extern "system" fn(u32),
}

static CALLBACKS: Callbacks = Callbacks {
    struct_size: size_of::<Callbacks>(),
    get_module_table,
};

static VERSION_INFO: VersionInfo = VersionInfo {
    struct_size: size_of::<VersionInfo>(),
    version: VERSION as u32,
    reserved: 0,
    set_injection_version,
};

extern "system" fn get_export_table(id: u32) -> *const c_void {
    match id {
        1 => ptr::from_ref(&CALLBACKS).cast(),
        3 => ptr::from_ref(&VERSION_INFO).cast(),
        _ => ptr::null(),
    }
}

extern "system" fn get_module_table(
    module: c_int,
    table: Option<&mut Table>,
    size: Option<&mut c_uint>,
) -> c_int {
    let module = module as usize;
    if !(1..MODULES).contains(&module) {
        return 0;
    }
    if let Some(table) = table {
        *table = TABLES[module].as_ptr();
    }
    if let Some(size) = size {
        *size = MODULE_SIZES[module] as c_uint;
    }
    1
}

extern "system" fn set_injection_version(_: u32) {}

/// Lets a tool install its functions, and says whether one did. Call it once.
pub(super) fn run() -> bool {
    let Some(injection) = discover::find() else {
        return false;
    };
    // SAFETY: the library is loaded, and the tables have the header's layout and are never freed.
    let accepted = unsafe { (injection.initialize)(get_export_table) } != 0;
    if accepted {
        mem::forget(injection.library);
    }
    accepted
}

/// The tool's function for a callback id of the core 2 module, if it has one.
///
/// # Safety
///
/// [`run`] returned true, and `F` is the header's function pointer type for `id`.
#[inline]
pub(super) unsafe fn function<F>(id: usize) -> Option<F> {
    // Read on every call, as C does: a tool may swap its functions while the program runs.
    let address = SLOTS[CORE_2][id].load(Ordering::Relaxed);
    // SAFETY: the caller vouches for the type, and the address is not null.
    (!address.is_null()).then(|| unsafe { mem::transmute_copy(&address) })
}
