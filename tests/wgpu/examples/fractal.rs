//! Computes a fractal, renders it offscreen and copies it back, with each step timed on the device.
//!
//!     cargo run --manifest-path tests/wgpu/Cargo.toml --example fractal

// In your own program this is simply `wgpu`.
#[cfg(not(feature = "wgpu-31"))]
use wgpu_30 as wgpu;
#[cfg(feature = "wgpu-31")]
use wgpu_31 as wgpu;

use gpu_timed::gpu_timed;

const SIZE: u32 = 256;
const PIXELS: u32 = SIZE * SIZE;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    let adapter = wgpu::Instance::new(descriptor).request_adapter(&wgpu::RequestAdapterOptions {
        power_preference: wgpu::PowerPreference::HighPerformance,
        ..Default::default()
    });
    let adapter = pollster::block_on(adapter)?;

    // These two uses of `gpu_timed::wgpu` are all the set-up.
    let (device, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
        required_features: gpu_timed::wgpu::features(&adapter),
        ..Default::default()
    }))?;
    gpu_timed::wgpu::attach(&device, &queue);

    let fractal = Fractal::new(&device);
    for _ in 0..30 {
        let mut encoder = device.create_command_encoder(&Default::default());
        fractal.frame(&mut encoder);
        queue.submit([encoder.finish()]);
    }

    fractal.pixels.map_async(wgpu::MapMode::Read, .., drop);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    let pixels = fractal.pixels.get_mapped_range(..)?;
    let inside = pixels.chunks(4).filter(|pixel| pixel[0] == 255).count();
    let area = inside as f64 / f64::from(PIXELS) * 2.5 * 2.5;
    println!("The Mandelbrot set has an area of about {area:.2}.");
    Ok(())
}

struct Fractal {
    iterate: (wgpu::ComputePipeline, wgpu::BindGroup),
    paint: (wgpu::RenderPipeline, wgpu::BindGroup),
    image: wgpu::Texture,
    pixels: wgpu::Buffer,
}

impl Fractal {
    #[gpu_timed]
    fn frame(&self, encoder: &mut wgpu::CommandEncoder) {
        self.compute(encoder);
        self.render(encoder);
        self.download(encoder);
    }

    #[gpu_timed(items = PIXELS)]
    fn compute(&self, encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.iterate.0);
        pass.set_bind_group(0, &self.iterate.1, &[]);
        pass.dispatch_workgroups(SIZE / 8, SIZE / 8, 1);
    }

    #[gpu_timed]
    fn render(&self, encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &self.image.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: Default::default(),
            })],
            ..Default::default()
        });
        self.draw(&mut pass);
    }

    #[gpu_timed(items = PIXELS)]
    fn draw(&self, pass: &mut wgpu::RenderPass<'_>) {
        pass.set_pipeline(&self.paint.0);
        pass.set_bind_group(0, &self.paint.1, &[]);
        pass.draw(0..3, 0..1);
    }

    #[gpu_timed(transfer, bytes = self.pixels.size())]
    fn download(&self, encoder: &mut wgpu::CommandEncoder) {
        let destination = wgpu::TexelCopyBufferInfo {
            buffer: &self.pixels,
            layout: wgpu::TexelCopyBufferLayout {
                bytes_per_row: Some(4 * SIZE),
                ..Default::default()
            },
        };
        encoder.copy_texture_to_buffer(self.image.as_image_copy(), destination, self.image.size());
    }

    fn new(device: &wgpu::Device) -> Self {
        let module = &device.create_shader_module(wgpu::include_wgsl!("fractal.wgsl"));
        let format = wgpu::TextureFormat::Rgba8Unorm;
        let iterate = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let paint = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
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
                targets: &[Some(format.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });

        let buffer = |usage| {
            device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size: u64::from(4 * PIXELS),
                usage,
                mapped_at_creation: false,
            })
        };
        let counts = buffer(wgpu::BufferUsages::STORAGE);
        let bind = |layout, binding| {
            let resource = counts.as_entire_binding();
            device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &layout,
                entries: &[wgpu::BindGroupEntry { binding, resource }],
            })
        };
        let written = bind(iterate.get_bind_group_layout(0), 0);
        let read = bind(paint.get_bind_group_layout(0), 1);
        Self {
            iterate: (iterate, written),
            paint: (paint, read),
            image: device.create_texture(&wgpu::TextureDescriptor {
                label: None,
                size: wgpu::Extent3d {
                    width: SIZE,
                    height: SIZE,
                    depth_or_array_layers: 1,
                },
                mip_level_count: 1,
                sample_count: 1,
                dimension: wgpu::TextureDimension::D2,
                format,
                usage: wgpu::TextureUsages::RENDER_ATTACHMENT | wgpu::TextureUsages::COPY_SRC,
                view_formats: &[],
                #[cfg(feature = "wgpu-31")]
                texture_binding_view_dimension: None,
            }),
            pixels: buffer(wgpu::BufferUsages::COPY_DST | wgpu::BufferUsages::MAP_READ),
        }
    }
}
