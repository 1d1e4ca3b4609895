//! An NVTX tool that prints a line for each call, written from `nvtx3/nvtxDetail/nvtxTypes.h`.
//! It answers -1 to every push, and aborts on anything that the header does not allow.
//!
//! It can be found in all three ways: by path, as a part of the program, or as `libcuda.so.1`.

#![allow(non_snake_case, non_upper_case_globals)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, ptr};

type GetExportTable = unsafe extern "C" fn(u32) -> *const c_void;
type Initialize = unsafe extern "C" fn(GetExportTable) -> c_int;
type Table = *const *mut *const c_void;

#[repr(C)]
struct Callbacks {
    size: usize,
    get_module_table: unsafe extern "C" fn(c_int, *mut Table, *mut u32) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_injection_version: unsafe extern "C" fn(u32),
}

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
    message: *const c_char,
}

const DOMAIN: usize = 0xD0;

unsafe extern "C" {
    safe fn gettid() -> c_int;
    fn write(file: c_int, bytes: *const u8, count: usize) -> isize;
}

fn log(call: &str, id: u64, color: u32, registered: bool, text: &str) {
    let line = format!(
        "\nnvtx\t{call}\t{}\t{id}\t{color}\t{registered}\t{text}\n",
        gettid()
    );
    // In one piece, so that the lines of two threads do not mix.
    unsafe { write(1, line.as_ptr(), line.len()) };
}

fn text<'a>(pointer: *const c_char) -> &'a str {
    unsafe { CStr::from_ptr(pointer) }.to_str().unwrap()
}

fn log_event(call: &str, id: u64, domain: usize, event: &Attributes) {
    assert_eq!((domain, event.version, event.size), (DOMAIN, 3, 48));
    assert_eq!((event.color_type, event.payload_type), (1, 0));
    let (registered, message) = match event.message_type {
        1 => (false, event.message),
        3 => (true, unsafe { *event.message.cast() }),
        other => panic!("message type {other}"),
    };
    log(call, id, event.color, registered, text(message));
}

extern "C" fn create_domain(name: *const c_char) -> usize {
    log("domain", 0, 0, false, text(name));
    DOMAIN
}

extern "C" fn register(domain: usize, string: *const c_char) -> *const *mut c_char {
    assert_eq!(domain, DOMAIN);
    log("register", 0, 0, false, text(string));
    Box::into_raw(Box::new(CString::new(text(string)).unwrap().into_raw()))
}

extern "C" fn mark(domain: usize, event: &Attributes) {
    log_event("mark", 0, domain, event);
}

extern "C" fn push(domain: usize, event: &Attributes) -> c_int {
    log_event("push", 0, domain, event);
    -1
}

extern "C" fn pop(domain: usize) -> c_int {
    assert_eq!(domain, DOMAIN);
    log("pop", 0, 0, false, "");
    -1
}

extern "C" fn start(domain: usize, event: &Attributes) -> u64 {
    // The first id is zero, which must not be taken for "no range".
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    log_event("start", id, domain, event);
    id
}

extern "C" fn end(domain: usize, id: u64) {
    assert_eq!(domain, DOMAIN);
    log("end", id, 0, false, "");
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(get: GetExportTable) -> c_int {
    let quirk = env::var("FAKE_TOOL_QUIRK").unwrap_or_default();
    log("initialize", 0, 0, false, "");
    unsafe {
        let version = &*get(3).cast::<VersionInfo>();
        assert_eq!((version.size, version.version), (24, 3));
        (version.set_injection_version)(3);
        assert!(get(0).is_null() && get(2).is_null() && get(4).is_null());

        let callbacks = &*get(1).cast::<Callbacks>();
        assert_eq!(callbacks.size, 16);
        let get_table = callbacks.get_module_table;
        let (mut table, mut size) = (ptr::null(), 0);
        for module in [-1, 0, 7] {
            assert_eq!(get_table(module, &mut table, &mut size), 0);
        }
        assert_eq!(get_table(1, ptr::null_mut(), ptr::null_mut()), 1);
        for (module, ids) in [(1, 16), (2, 9), (3, 15), (4, 7), (6, 7), (5, 16)] {
            assert_eq!(get_table(module, &mut table, &mut size), 1);
            assert_eq!(size as usize, ids);
            for id in 0..=ids {
                assert_eq!((*table.add(id)).is_null(), id == 0 || id == ids);
            }
        }

        let install = |id: usize, function: *const c_void| **table.add(id) = function;
        if quirk != "installs nothing" {
            install(1, mark as _);
            install(2, start as _);
            install(3, end as _);
            install(4, push as _);
            install(5, pop as _);
            install(12, create_domain as _);
            if quirk != "registers nothing" {
                install(10, register as _);
            }
        }
    }
    c_int::from(quirk != "declines")
}

#[unsafe(no_mangle)]
pub static InitializeInjectionNvtx2_fnptr: Initialize = InitializeInjectionNvtx2;

#[unsafe(no_mangle)]
pub extern "C" fn cuNvtxGetInjectionInitializer(
    kind: c_int,
    out: &mut Option<Initialize>,
) -> c_int {
    assert_eq!(kind, 1);
    *out = Some(InitializeInjectionNvtx2);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_: u32) -> c_int {
    panic!("the handshake initialised CUDA")
}
