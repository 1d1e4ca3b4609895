//! The kernels of the tests and examples. The stand-in runs no PTX: it knows each kernel by name,
//! and takes one with any other name for `spin`.

use std::ffi::{CStr, CString, c_void};
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::schedule::Work;
use super::tracing::Label;
use super::{Driver, Handle, Result, Status, forbidden};

/// An invented speed, which gives the examples' kernels a length.
const OPERATIONS_PER_NS: usize = 100;

type Kernel = unsafe fn(Arguments) -> Work;

const KERNELS: [(&str, Kernel); 6] = [
    ("spin", spin),
    ("hold", hold),
    ("fault", |_| Work::Fault),
    ("saxpy", saxpy),
    ("matmul", matmul),
    ("softmax", softmax),
];

pub struct Module {
    pub context: Handle,
    pub ptx: String,
    /// A function's handle is its module's plus its place here.
    functions: Vec<(&'static CStr, Kernel)>,
}

#[derive(Clone, Copy)]
pub struct Arguments(pub *const *const c_void);

impl Arguments {
    unsafe fn get<T>(self, at: usize) -> T {
        // SAFETY: the launcher passes a pointer to each of the kernel's arguments.
        unsafe { self.0.add(at).read().cast::<T>().read() }
    }
}

impl Driver {
    pub fn load_module(&mut self, ptx: String) -> Result<Handle> {
        let context = self.usable_context()?;
        Ok(self.modules.insert(Module {
            context,
            ptx,
            functions: Vec::new(),
        }))
    }

    pub fn function(&mut self, handle: Handle, name: &str) -> Result<Handle> {
        let Module { ptx, functions, .. } = &mut self.modules[handle];
        if !ptx.contains(&format!(".entry {name}(")) {
            return Err(Status::NotFound);
        }
        let known = functions
            .iter()
            .position(|it| it.0.to_bytes() == name.as_bytes());
        let kernel = KERNELS
            .iter()
            .find(|it| it.0 == name)
            .unwrap_or(&KERNELS[0])
            .1;
        Ok(handle
            + known.unwrap_or_else(|| {
                functions.push((Box::leak(CString::new(name).unwrap().into()), kernel));
                functions.len() - 1
            }))
    }

    /// # Safety
    /// `arguments` are the kernel's, and its buffers are valid until it has run.
    pub unsafe fn launch(
        &mut self,
        function: Handle,
        stream: Handle,
        arguments: Arguments,
    ) -> Result {
        let (module, kernel) = (function & !63, function & 63);
        let stream = self.usable_stream(stream)?;
        if self.modules[module].context != self.streams[stream].context {
            forbidden("the kernel and the stream are of different contexts");
        }
        let (name, kernel) = self.modules[module].functions[kernel];
        // SAFETY: the caller's promise.
        self.submit(
            stream,
            unsafe { kernel(arguments) },
            Some(Label::Kernel(name)),
        )
    }
}

/// `spin(u64 ns, u64 *stamps)` writes its start and end to `stamps`, unless that is null.
unsafe fn spin(arguments: Arguments) -> Work {
    // SAFETY: see `Driver::launch`.
    unsafe {
        let (ns, stamps): (u64, usize) = (arguments.get(0), arguments.get(1));
        let write = move |start, end| (stamps as *mut [u64; 2]).write_volatile([start, end]);
        Work::Timed(ns, (stamps != 0).then(|| Arc::new(write) as _))
    }
}

/// `hold(u64 *word)` runs until the host sets `word`.
unsafe fn hold(arguments: Arguments) -> Work {
    // SAFETY: see `Driver::launch`.
    Work::Hold(unsafe { AtomicU64::from_ptr(arguments.get(0)) })
}

fn computation(operations: usize, run: impl Fn() + Send + Sync + 'static) -> Work {
    Work::Timed(
        (operations / OPERATIONS_PER_NS) as u64,
        Some(Arc::new(move |_, _| run())),
    )
}

/// `saxpy(f32 a, f32 *x, f32 *y, u32 n)`
unsafe fn saxpy(arguments: Arguments) -> Work {
    // SAFETY: see `Driver::launch`.
    unsafe {
        let (a, n) = (arguments.get::<f32>(0), arguments.get::<u32>(3) as usize);
        let [x, y] = [1, 2].map(|at| arguments.get::<usize>(at));
        computation(2 * n, move || {
            let (x, y) = (
                from_raw_parts(x as *const f32, n),
                from_raw_parts_mut(y as *mut f32, n),
            );
            y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
        })
    }
}

/// `matmul(f32 *a, f32 *b, f32 *c, u32 n)`
unsafe fn matmul(arguments: Arguments) -> Work {
    // SAFETY: see `Driver::launch`.
    unsafe {
        let n = arguments.get::<u32>(3) as usize;
        let [a, b, c] = [0, 1, 2].map(|at| arguments.get::<usize>(at));
        computation(2 * n * n * n, move || {
            let [a, b] = [a, b].map(|matrix| from_raw_parts(matrix as *const f32, n * n));
            for (at, c) in from_raw_parts_mut(c as *mut f32, n * n)
                .iter_mut()
                .enumerate()
            {
                *c = (0..n).map(|k| a[at / n * n + k] * b[k * n + at % n]).sum();
            }
        })
    }
}

/// `softmax(f32 *x, u32 n)`
unsafe fn softmax(arguments: Arguments) -> Work {
    // SAFETY: see `Driver::launch`.
    unsafe {
        let (x, n) = (arguments.get::<usize>(0), arguments.get::<u32>(1) as usize);
        computation(20 * n * n, move || {
            for row in from_raw_parts_mut(x as *mut f32, n * n).chunks_mut(n) {
                let sum: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
                row.iter_mut()
                    .for_each(|x| *x = (f64::from(*x).exp() / sum) as f32);
            }
        })
    }
}
