//! The suite, against wgpu 31. It needs a Vulkan adapter with timestamps, such as lavapipe.

extern crate wgpu_31 as wgpu;

const RELEASE: u32 = 31;

/// The releases differ in its fields.
macro_rules! texture_descriptor {
    ($($fields:tt)*) => {
        wgpu::TextureDescriptor { $($fields)* texture_binding_view_dimension: None }
    };
}

mod suite;
