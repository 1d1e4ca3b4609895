//! Recognises, by its type's name, an argument that stands for a device's work and gives no stream.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

/// How many arguments of a site are looked at in all. It is more than one call has, because the
/// instances of a generic function share a site.
const LOOKS: u8 = 64;

/// Types that stand for their first parameter, and the keyword of `&mut`.
const CONTAINERS: [&str; 11] = [
    "mut",
    "Arc",
    "Box",
    "Mutex",
    "MutexGuard",
    "Option",
    "Pin",
    "Rc",
    "RefCell",
    "RwLock",
    "Vec",
];

/// The first argument of a site that belongs to a known crate and gave no stream.
pub(crate) struct Foreign {
    looks: AtomicU8,
    type_name: OnceLock<&'static str>,
}

impl Foreign {
    pub(super) const fn new() -> Self {
        Self {
            looks: AtomicU8::new(0),
            type_name: OnceLock::new(),
        }
    }

    /// Takes note of an argument that gives no stream. For a warm call it is one load.
    #[inline(always)]
    pub fn see(&self, type_name: &'static str) {
        if self.looks.load(Ordering::Relaxed) < LOOKS {
            self.look(type_name);
        }
    }

    #[cold]
    #[inline(never)]
    fn look(&self, type_name: &'static str) {
        self.looks.fetch_add(1, Ordering::Relaxed);
        if remedy(type_name).is_some() {
            self.type_name.get_or_init(|| type_name);
        }
    }

    /// The argument's type, and what would make it give a stream.
    pub fn found(&self) -> Option<(&'static str, &'static str)> {
        let type_name = *self.type_name.get()?;
        Some((type_name, remedy(type_name)?))
    }
}

/// The remedy for a crate that one of our features serves in one version.
macro_rules! feature {
    ($name:literal, $version:literal, $otherwise:literal) => {
        match cfg!(feature = $name) {
            false => concat!("Turn on gpu-timed's feature `", $name, "`, which is for ", $version, "."),
            true => concat!(
                "The feature `", $name, "` is for ", $version, ". For another version, ", $otherwise,
                ". If the value is in a collection, a lock or a generic parameter, name it with `stream =`."
            ),
        }
    };
}

/// Goes by the crate and the last name of the path, since the modules between are private and move.
fn remedy(type_name: &str) -> Option<&'static str> {
    let words = type_name.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    let mut paths = words.filter_map(|path| path.split("::").next().zip(path.rsplit("::").next()));
    let path = paths.find(|(_, name)| !name.is_empty() && !CONTAINERS.contains(name))?;
    Some(match path {
        ("candle_core", "Tensor" | "Var" | "Device" | "CudaDevice") => feature!(
            "candle-0_11",
            "candle 0.11",
            "pass the device's `cuda_stream().cu_stream()` to `Stream::borrow_cuda`"
        ),
        ("cudarc", "CudaStream" | "CudaSlice" | "CudaView" | "CudaViewMut" | "CudaDevice") => {
            feature!(
                "cudarc",
                "cudarc 0.19",
                "pass the stream's `cu_stream()` to `Stream::borrow_cuda`"
            )
        }
        ("opencl3", "CommandQueue") => feature!(
            "opencl",
            "opencl3 0.12",
            "pass the queue's `get()` to `Stream::from_opencl`"
        ),
        ("ocl", "Queue" | "ProQue") | ("ocl_core", "CommandQueue") => feature!(
            "ocl",
            "ocl 0.19",
            "pass the queue's `as_ptr()` to `Stream::from_opencl`"
        ),
        ("wgpu", "CommandEncoder" | "ComputePass" | "RenderPass") => {
            "Turn on gpu-timed's feature for your version of wgpu, `wgpu-30` or `wgpu-31`, and take the value \
             as `&mut`. If that is so already, use `scope!` with `encoder =` in the body."
        }
        ("wgpu", "Queue") => {
            "With gpu-timed's feature `wgpu-30` or `wgpu-31`, annotate the functions that take an encoder, or \
             give `stream =` the stream that `gpu_timed::wgpu::attach` returns."
        }
        ("cust" | "cuda_core", "Stream") => {
            "Pass its raw handle to `Stream::borrow_cuda`, and give that to `stream =`."
        }
        ("tch", "Tensor") => {
            "On CUDA, give `stream =` the default stream of the tensor's device, `Stream::cuda_default(ordinal)`. On the CPU, add `host`."
        }
        ("burn_tensor", "Tensor" | "Device")
        | ("metal", "CommandQueue" | "CommandQueueRef" | "CommandBuffer" | "CommandBufferRef") => {
            "Implement `gpu_timed::Source` for the device, and name its stream with `use_stream`."
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::remedy;

    #[test]
    fn a_type_is_known_through_pointers_and_collections() {
        for (type_name, word) in [
            ("&candle_core::tensor::Tensor", "candle-0_11"),
            ("&[candle_core::tensor::Tensor; 2]", "candle-0_11"),
            ("&mut wgpu::api::compute_pass::ComputePass<'_>", "wgpu-31"),
            ("&wgpu::Queue", "attach"),
            (
                "core::option::Option<&ocl::standard::queue::Queue>",
                "`ocl`",
            ),
            (
                "&alloc::sync::Arc<cudarc::driver::safe::core::CudaStream>",
                "cudarc 0.19",
            ),
            (
                "&mut cudarc::driver::safe::core::CudaSlice<f32>",
                "cudarc 0.19",
            ),
            ("burn_tensor::tensor::api::base::Tensor<2>", "Source"),
        ] {
            let text = remedy(type_name).expect(type_name);
            assert!(text.contains(word), "{type_name}: {text}");
        }
    }

    #[test]
    fn namesakes_and_types_that_only_mention_one_are_not() {
        for type_name in [
            "()",
            "&str",
            "&my_wgpu::Queue",
            "&game::wgpu::Queue",
            "&wgpu::api::buffer::Buffer",
            "fn(&candle_core::tensor::Tensor)",
            "&dyn core::ops::function::Fn(&candle_core::tensor::Tensor)",
            "std::sync::mpsc::Sender<candle_core::tensor::Tensor>",
        ] {
            assert!(remedy(type_name).is_none(), "{type_name}");
        }
    }
}
