//! The suite, against wgpu 30. It needs a Vulkan adapter with timestamps, such as lavapipe.

extern crate wgpu_30 as wgpu;

const RELEASE: u32 = 30;

/// The releases differ in its fields.
macro_rules! texture_descriptor {
    ($($fields:tt)*) => {
        wgpu::TextureDescriptor { $($fields)* }
    };
}

mod suite;
