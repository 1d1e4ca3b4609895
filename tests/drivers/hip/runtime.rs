//! The HIP runtime as a program uses it, through raw calls.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use gpu_timed::{AsStream, Stream};
use libloading::Library;

use crate::gpu::{Hold, PTX, Stamps};

type Handle = *mut c_void;

pub const INVALID_DEVICE: i32 = 101;
pub const ILLEGAL_ADDRESS: i32 = 700;

/// Calls an entry point and gives its status.
macro_rules! call {
    ($hip:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: the types are those of `hip_runtime_api.h`, and each handle is live.
        unsafe { $hip.0.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name)).unwrap()($($argument),*) }
    };
}

#[derive(Clone, Copy)]
pub struct Hip(&'static Library);

/// A stream, and the kernels of its device.
pub struct HipStream {
    hip: Hip,
    raw: usize,
    spin: usize,
    hold: usize,
    fault: usize,
}

impl Hip {
    pub fn load() -> Self {
        // SAFETY: the runtime is made to be loaded by any program.
        Self(Box::leak(Box::new(
            unsafe { Library::new("libamdhip64.so") }.unwrap(),
        )))
    }

    pub fn device(self) -> i32 {
        let mut device = -1;
        assert_eq!(call!(self, hipGetDevice(&mut device => *mut i32)), 0);
        device
    }

    pub fn set_device(self, device: i32) -> i32 {
        call!(self, hipSetDevice(device => i32))
    }

    pub fn reset_device(self) {
        assert_eq!(call!(self, hipDeviceReset()), 0);
    }

    pub fn take_error(self) -> i32 {
        call!(self, hipGetLastError())
    }

    /// A new non-blocking stream. Its device is left current.
    pub fn stream(self, device: i32) -> HipStream {
        assert_eq!(self.set_device(device), 0);
        let mut raw = 0;
        assert_eq!(
            call!(self, hipStreamCreateWithFlags(&mut raw => *mut usize, 1 => u32)),
            0
        );
        self.adopt(raw)
    }

    /// A new non-blocking stream of high priority, on the current device.
    pub fn urgent_stream(self) -> HipStream {
        let mut raw = 0;
        let status =
            call!(self, hipStreamCreateWithPriority(&mut raw => *mut usize, 1 => u32, -1 => i32));
        assert_eq!(status, 0);
        self.adopt(raw)
    }

    pub fn query_event(self, event: Handle) -> i32 {
        call!(self, hipEventQuery(event => Handle))
    }

    /// A stream of the current device: 0 is the default one, and 2 the thread's own.
    pub fn adopt(self, raw: usize) -> HipStream {
        let (mut module, code) = (null_mut(), CString::new(PTX).unwrap());
        assert_eq!(
            call!(self, hipModuleLoadData(&mut module => *mut Handle, code.as_ptr() => *const _)),
            0
        );
        let [spin, hold, fault] = [c"spin", c"hold", c"fault"].map(|name| {
            let mut kernel = 0;
            let status = call!(self, hipModuleGetFunction(&mut kernel => *mut usize, module => Handle, name.as_ptr() => *const _));
            assert_eq!(status, 0);
            kernel
        });
        HipStream {
            hip: self,
            raw,
            spin,
            hold,
            fault,
        }
    }
}

impl HipStream {
    fn launch(&self, kernel: usize, arguments: &[u64]) {
        let arguments: Vec<_> = arguments.iter().map(std::ptr::from_ref).collect();
        let status = call!(self.hip, hipModuleLaunchKernel(
            kernel => usize, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 0 => u32,
            self.raw => usize, arguments.as_ptr() => *const *const u64, 0 => usize
        ));
        assert_eq!(status, 0);
    }

    /// Queues a kernel that takes `length`. The stand-in's kernels can write any host memory.
    pub fn work(&self, length: Duration) -> Stamps<'static> {
        let words: &[AtomicU64; 2] = Box::leak(Box::default());
        self.launch(
            self.spin,
            &[length.as_nanos() as u64, words.as_ptr() as u64],
        );
        Stamps(words)
    }

    pub fn hold(&self) -> Hold<'static> {
        let word: &AtomicU64 = Box::leak(Box::default());
        self.launch(self.hold, &[word.as_ptr() as u64]);
        Hold(word)
    }

    pub fn fault(&self) {
        self.launch(self.fault, &[0]);
    }

    pub fn synchronize(&self) -> i32 {
        call!(self.hip, hipStreamSynchronize(self.raw => usize))
    }

    pub fn query(&self) -> i32 {
        call!(self.hip, hipStreamQuery(self.raw => usize))
    }

    /// Captures `body` in global mode, and says whether the graph is valid.
    pub fn capture(&self, body: impl FnOnce()) -> bool {
        assert_eq!(
            call!(self.hip, hipStreamBeginCapture(self.raw => usize, 0 => u32)),
            0
        );
        body();
        call!(self.hip, hipStreamEndCapture(self.raw => usize, &mut null_mut() => *mut Handle)) == 0
    }

    pub fn destroy(self) {
        assert_eq!(call!(self.hip, hipStreamDestroy(self.raw => usize)), 0);
    }
}

impl AsStream for HipStream {
    fn as_stream(&self) -> Option<Stream> {
        // SAFETY: a scenario destroys a stream only after its last timed call has returned.
        Some(unsafe { Stream::from_hip(self.raw as Handle) })
    }
}
