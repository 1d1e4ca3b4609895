//! Stands in front of Vulkan's loader, and reports the device as lost once a file `lost` exists.
//! The test compiles it on its own.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;

const VK_ERROR_DEVICE_LOST: i32 = -4;

type Lookup = unsafe extern "C" fn(usize, *const c_char) -> usize;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Lookup;
}

fn real(name: &CStr) -> Lookup {
    let path = CString::new(std::env::var("REAL_LOADER").unwrap()).unwrap();
    unsafe { dlsym(dlopen(path.as_ptr(), 2), name.as_ptr()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vkGetInstanceProcAddr(instance: usize, name: *const c_char) -> usize {
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"vkGetDeviceProcAddr" => for_device as Lookup as usize,
        _ => unsafe { real(c"vkGetInstanceProcAddr")(instance, name) },
    }
}

unsafe extern "C" fn for_device(device: usize, name: *const c_char) -> usize {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> i32;
    let found = unsafe { real(c"vkGetDeviceProcAddr")(device, name) };
    macro_rules! failing {
        ($($name:literal),*) => {$(
            if found != 0 && unsafe { CStr::from_ptr(name) }.to_bytes().starts_with($name) {
                static REAL: OnceLock<usize> = OnceLock::new();
                unsafe extern "C" fn call(a: usize, b: usize, c: usize, d: usize, e: usize) -> i32 {
                    match std::fs::exists("lost").unwrap() {
                        true => VK_ERROR_DEVICE_LOST,
                        false => unsafe { std::mem::transmute::<usize, Function>(*REAL.wait())(a, b, c, d, e) },
                    }
                }
                REAL.get_or_init(|| found);
                return call as Function as usize;
            }
        )*};
    }
    failing!(b"vkQueueSubmit", b"vkWaitSemaphores", b"vkGetSemaphoreCounterValue");
    failing!(b"vkWaitForFences", b"vkGetFenceStatus");
    found
}
