//! On the web, wgpu's types are accepted and nothing is timed.

use super::{AnyAdapter, AnyDevice, AnyEncoder, Begun, Hint, Recorder};
use crate::backend::{AsStream, Stream};

macro_rules! release {
    ($wgpu:ident) => {
        impl AnyAdapter for $wgpu::Adapter {
            type Features = $wgpu::Features;

            fn timestamp_features(&self) -> Self::Features {
                $wgpu::Features::empty()
            }
        }

        impl AnyDevice for $wgpu::Device {
            type Queue = $wgpu::Queue;

            fn attach(&self, _: &Self::Queue) -> Stream {
                Stream::host()
            }
        }

        impl AnyEncoder for $wgpu::CommandEncoder {
            type ComputeWrites<'a> = $wgpu::ComputePassTimestampWrites<'a>;
            type RenderWrites<'a> = $wgpu::RenderPassTimestampWrites<'a>;

            fn choose_for_pass(&self, (): &mut ()) -> Stream {
                Stream::host()
            }

            fn reserve_for_pass(&mut self, (): &mut (), _: Begun<'_>) {}

            fn compute_writes((): &()) -> Option<Self::ComputeWrites<'_>> {
                None
            }

            fn render_writes((): &()) -> Option<Self::RenderWrites<'_>> {
                None
            }
        }

        recorders!(
            $wgpu::CommandEncoder,
            $wgpu::ComputePass<'_>,
            $wgpu::RenderPass<'_>
        );
    };
}

macro_rules! recorders {
    ($($recorder:ty),*) => {$(
        impl Recorder for $recorder {
            type CallState = ();

            fn choose(&self, (): &mut (), _: Hint<'_>) -> Stream {
                Stream::host()
            }

            fn begin(&mut self, (): &mut (), _: Begun<'_>) {}

            fn end(&mut self, (): &mut ()) {}
        }

        impl AsStream for $recorder {
            fn as_stream(&self) -> Option<Stream> {
                None
            }
        }
    )*};
}

#[cfg(feature = "wgpu-30")]
release!(wgpu_30);
#[cfg(feature = "wgpu-31")]
release!(wgpu_31);
