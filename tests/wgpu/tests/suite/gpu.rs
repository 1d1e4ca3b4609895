//! A device with some work to give it.

use gpu_timed::report::{Backend, Reason, Report};
use gpu_timed::{Stream, gpu_timed};

use super::common::{row, untimed};

const SHADER: &str = "
@group(0) @binding(0) var<storage, read_write> result: u32;

fn churn(seed: u32) -> u32 {
    var x = seed;
    for (var i = 0u; i < 1000u; i++) {
        x = (x ^ (x >> 13u)) * 1664525u + i;
    }
    return x;
}

@compute @workgroup_size(64)
fn spin(@builtin(global_invocation_id) id: vec3u) {
    if churn(id.x + id.y) == 7u {
        result = id.x;
    }
}

@vertex
fn cover(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f {
    return vec4f(f32(index & 1u) * 4.0 - 1.0, f32(index & 2u) * 2.0 - 1.0, 0.0, 1.0);
}

@fragment
fn shade(@builtin(position) at: vec4f) -> @location(0) vec4f {
    return unpack4x8unorm(churn(u32(at.x + 64.0 * at.y)));
}";

pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    compute: wgpu::ComputePipeline,
    result: wgpu::BindGroup,
    render: wgpu::RenderPipeline,
    target: wgpu::TextureView,
}

/// The best adapter of a new instance.
pub fn adapter_with(flags: wgpu::InstanceFlags) -> wgpu::Adapter {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        flags,
        ..wgpu::InstanceDescriptor::new_without_display_handle_from_env()
    });
    let options = wgpu::RequestAdapterOptions {
        power_preference: wgpu::PowerPreference::HighPerformance,
        ..Default::default()
    };
    pollster::block_on(instance.request_adapter(&options))
        .expect("these tests need a Vulkan driver; Debian has lavapipe in mesa-vulkan-drivers")
}

pub fn adapter() -> wgpu::Adapter {
    adapter_with(wgpu::InstanceFlags::VALIDATION)
}

/// There `timestamp_writes` gives no time.
pub fn is_old_lavapipe() -> bool {
    let version = adapter_with(wgpu::InstanceFlags::empty())
        .get_info()
        .driver_info;
    (["Mesa 22.", "Mesa 23.", "Mesa 24."].iter()).any(|old| version.starts_with(old))
}

impl Gpu {
    /// Set up as the documentation says.
    pub fn attached() -> Self {
        let gpu = Self::on(&adapter());
        gpu.attach();
        gpu
    }

    pub fn attach(&self) -> Stream {
        gpu_timed::wgpu::attach(&self.device, &self.queue)
    }

    pub fn on(adapter: &wgpu::Adapter) -> Self {
        Self::with(adapter, gpu_timed::wgpu::features(adapter))
    }

    pub fn with(adapter: &wgpu::Adapter, required_features: wgpu::Features) -> Self {
        let descriptor = wgpu::DeviceDescriptor {
            required_features,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(SHADER.into()),
        });
        let compute = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let result = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &compute.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry {
                binding: 0,
                resource: buffer(&device, 4, wgpu::BufferUsages::STORAGE).as_entire_binding(),
            }],
        });
        let format = wgpu::TextureFormat::Rgba8Unorm;
        let render = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                // Blending keeps a driver from skipping the layers that are covered.
                targets: &[Some(wgpu::ColorTargetState {
                    blend: Some(wgpu::BlendState::ALPHA_BLENDING),
                    ..format.into()
                })],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let target = device.create_texture(&texture_descriptor! {
            label: None,
            size: wgpu::Extent3d {
                // Several of lavapipe's tiles.
                width: 256,
                height: 64,
                depth_or_array_layers: 1,
            },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
            view_formats: &[],
        });
        let target = target.create_view(&Default::default());
        Self {
            device,
            queue,
            compute,
            result,
            render,
            target,
        }
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) {
        self.queue.submit([encoder.finish()]);
    }

    pub fn wait(&self) {
        let all = wgpu::PollType::wait_indefinitely();
        self.device.poll(all).unwrap();
    }

    /// Records one encoder, submits it and waits for it.
    pub fn frame(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.encoder();
        record(&mut encoder);
        self.submit(encoder);
        self.wait();
    }

    pub fn dispatch(&self, pass: &mut wgpu::ComputePass<'_>, groups: u32) {
        pass.set_pipeline(&self.compute);
        pass.set_bind_group(0, &self.result, &[]);
        pass.dispatch_workgroups(groups.min(1024), groups.div_ceil(1024), 1);
    }

    pub fn draw(&self, pass: &mut wgpu::RenderPass<'_>, layers: u32) {
        pass.set_pipeline(&self.render);
        pass.draw(0..3, 0..layers);
    }

    pub fn compute_pass<'e>(
        &self,
        encoder: &'e mut wgpu::CommandEncoder,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> wgpu::ComputePass<'e> {
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: None,
            timestamp_writes,
        })
    }

    pub fn render_pass<'e>(
        &self,
        encoder: &'e mut wgpu::CommandEncoder,
        timestamp_writes: Option<wgpu::RenderPassTimestampWrites<'_>>,
    ) -> wgpu::RenderPass<'e> {
        encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &self.target,
                depth_slice: None,
                resolve_target: None,
                ops: Default::default(),
            })],
            timestamp_writes,
            ..Default::default()
        })
    }

    /// A compute pass that is not timed.
    pub fn work(&self, encoder: &mut wgpu::CommandEncoder, groups: u32) {
        self.dispatch(&mut self.compute_pass(encoder, None), groups);
    }
}

pub fn buffer(device: &wgpu::Device, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}

#[gpu_timed]
pub fn blur(encoder: &mut wgpu::CommandEncoder, gpu: &Gpu) {
    gpu.work(encoder, 1);
}

#[gpu_timed]
pub fn step(pass: &mut wgpu::ComputePass<'_>, gpu: &Gpu) {
    gpu.dispatch(pass, 1);
}

/// The row at `path` is on wgpu, and has just these calls.
#[track_caller]
pub fn expect(report: &Report, path: &str, timed: u64, others: &[(Reason, u64)]) {
    let row = row(report, path);
    assert_eq!((row.backend, row.timed), (Backend::Wgpu, timed), "{row:?}");
    for &(reason, calls) in others {
        assert_eq!(untimed(row, reason), calls, "{row:?}");
    }
    let untimed: u64 = others.iter().map(|(_, calls)| calls).sum();
    assert_eq!(row.calls, timed + untimed, "{row:?}");
    assert_eq!(row.time.is_some(), timed > 0, "{row:?}");
}
