//! wgpu's work is a compute pass. Only the host's clock can judge its time, because a driver that
//! stamps our timestamps late does the same to any others.
//!
//! A program's calls write their timestamps into the encoder that they are given. The check's calls
//! name a stream, so the stream here has an encoder and does the same on their behalf.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

#[cfg(not(feature = "wgpu-31"))]
use wgpu_30 as wgpu;
#[cfg(feature = "wgpu-31")]
use wgpu_31 as wgpu;

use parking_lot::Mutex;

use super::{Family, PAIRS, Workload};
use crate::backend::span::Prompt;
use crate::backend::wgpu::{AnyAdapter, AnyDevice, Begun, Hint, Recorder};
use crate::backend::{
    self, Abilities, DeviceInfo, Effort, Fault, Reading, Spans, Start, Stream, StreamKey, Target,
};
use crate::base::{Error, ErrorKind};
use crate::report::Backend;

pub(super) const FAMILY: Family = Family {
    backend: Backend::Wgpu,
    devices: || {
        let name = |adapter: wgpu::Adapter| {
            let info = adapter.get_info();
            format!("{} ({})", info.name, info.backend)
        };
        Ok(adapters()?.into_iter().map(name).collect())
    },
    open,
};

/// Each step needs the one before, and the result decides a write, so no compiler can drop any.
const SHADER: &str = "
    @group(0) @binding(0) var<storage, read_write> result: u32;

    fn chain(seed: u32) -> u32 {
        var x = seed;
        for (var i = 0u; i < 200u; i++) {
            x = (x ^ (x >> 7u)) * 2654435761u + i;
        }
        return x;
    }

    @compute @workgroup_size(64)
    fn compute(@builtin(global_invocation_id) id: vec3u) {
        if chain(id.x + id.y) == 7u {
            result = id.x;
        }
    }

    @vertex
    fn cover(@builtin(vertex_index) corner: u32) -> @builtin(position) vec4f {
        return vec4f(f32(corner & 1u) * 4.0 - 1.0, f32(corner & 2u) * 2.0 - 1.0, 0.0, 1.0);
    }

    @fragment
    fn shade(@builtin(position) at: vec4f) -> @location(0) vec4f {
        return unpack4x8unorm(chain(u32(at.x + at.y)));
    }";

/// The side of the square that is drawn. A layer of it is as much work as 256 workgroups.
const SIDE: u32 = 128;
const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8Unorm;
/// The most workgroups that wgpu allows along one side of a dispatch.
const MOST_GROUPS: u64 = 65_535;
/// A pair of queries for each call that is timed by hand between two waits.
const QUERIES: u32 = 2 * PAIRS as u32;

fn cannot<Cause: std::fmt::Display>(action: &str) -> impl Fn(Cause) -> Error {
    move |cause| Error::new(ErrorKind::Driver, format!("cannot {action}: {cause}"))
}

/// wgpu's native backends have each answer ready.
fn at_once<T>(answer: impl Future<Output = T>) -> Result<T, Error> {
    match pin!(answer).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(answer) => Ok(answer),
        Poll::Pending => Err(Error::new(ErrorKind::Driver, "wgpu did not answer")),
    }
}

fn adapters() -> Result<Vec<wgpu::Adapter>, Error> {
    let descriptor = wgpu::InstanceDescriptor {
        // A debug build would load the driver's validation, whose time is not the device's.
        flags: wgpu::InstanceFlags::empty().with_env(),
        ..wgpu::InstanceDescriptor::new_without_display_handle_from_env()
    };
    at_once(wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::all()))
}

fn open(ordinal: u32) -> Result<Box<dyn Workload>, Error> {
    let gone = || Error::new(ErrorKind::Driver, "the adapter is no longer listed");
    let adapter = adapters()?.into_iter().nth(ordinal as usize);
    let adapter = adapter.ok_or_else(gone)?;
    let required_features = adapter.timestamp_features();
    if !required_features.contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS) {
        let text = "the adapter has no timestamps inside encoders, so calls on it cannot be timed; \
                    `gpu_timed::wgpu::timestamp_writes` may still time whole passes";
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    let device = adapter.request_device(&wgpu::DeviceDescriptor {
        required_features,
        required_limits: adapter.limits(),
        ..Default::default()
    });
    let (device, queue) = at_once(device)?.map_err(cannot("create a device"))?;
    device.attach(&queue);

    let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(SHADER.into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let result = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4,
        usage: wgpu::BufferUsages::STORAGE,
        mapped_at_creation: false,
    });
    let encoder = device.create_command_encoder(&Default::default());
    Ok(Box::new(Chain {
        commands: Arc::new(Commands {
            stream: encoder.choose(&mut Marks::default(), Hint::default()),
            recording: Mutex::new((encoder, None)),
        }),
        result: device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry {
                binding: 0,
                resource: result.as_entire_binding(),
            }],
        }),
        queries: device.create_query_set(&wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count: QUERIES,
        }),
        canvas: Canvas::new(&device, module),
        used_queries: 0,
        pipeline,
        device,
        queue,
    }))
}

type Marks = <wgpu::CommandEncoder as Recorder>::CallState;

struct Commands {
    /// The stream of the device's encoders.
    stream: Stream,
    /// The encoder, and the marks of the call that is open on it.
    recording: Mutex<(wgpu::CommandEncoder, Option<Marks>)>,
}

impl Target for Commands {
    fn backend(&self) -> Backend {
        Backend::Wgpu
    }

    fn key(&self) -> Result<StreamKey, Fault> {
        self.stream.key()
    }

    fn abilities(&self) -> Abilities {
        self.stream.abilities()
    }

    fn open(self: Arc<Self>, key: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        Ok(Box::new(Marking(self.stream.open(key)?, self)))
    }
}

struct Marking(Box<dyn Spans>, Arc<Commands>);

impl Spans for Marking {
    fn begin(&self, span: &mut backend::Marks, start: Start<'_>) -> Result<(), Fault> {
        self.0.begin(span, start)?;
        let (encoder, marks) = &mut *self.1.recording.lock();
        let marks = marks.insert(Marks::default());
        encoder.choose(marks, Hint::default());
        let (span, group) = (Some(span.start), None);
        encoder.begin(marks, Begun { span, group });
        Ok(())
    }

    fn end(&self, span: &mut backend::Marks, ask_if_started: bool) -> Result<(), Fault> {
        let (encoder, marks) = &mut *self.1.recording.lock();
        encoder.end(&mut marks.take().unwrap_or_default());
        self.0.end(span, ask_if_started)
    }

    fn cancel(&self, span: &mut backend::Marks) {
        self.0.cancel(span);
    }

    fn read(
        &self,
        effort: Effort,
        batch: &mut [&mut backend::Marks],
        into: &mut [Reading],
    ) -> Result<(), Fault> {
        self.0.read(effort, batch, into)
    }

    fn release(&self, all: &mut dyn Iterator<Item = &mut backend::Marks>) {
        self.0.release(all);
    }

    fn may_be_running(&self, span: &mut backend::Marks) -> bool {
        self.0.may_be_running(span)
    }

    fn prompt(&self) -> Option<Prompt> {
        self.0.prompt()
    }

    fn describe(&self) -> DeviceInfo {
        self.0.describe()
    }
}

struct Canvas {
    pipeline: wgpu::RenderPipeline,
    target: wgpu::TextureView,
}

impl Canvas {
    fn new(device: &wgpu::Device, module: &wgpu::ShaderModule) -> Self {
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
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
                    ..FORMAT.into()
                })],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let target = device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d {
                width: SIDE,
                height: SIDE,
                depth_or_array_layers: 1,
            },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: FORMAT,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
            view_formats: &[],
            #[cfg(feature = "wgpu-31")]
            texture_binding_view_dimension: None,
        });
        let target = target.create_view(&Default::default());
        Self { pipeline, target }
    }
}

struct Chain {
    commands: Arc<Commands>,
    pipeline: wgpu::ComputePipeline,
    result: wgpu::BindGroup,
    queries: wgpu::QuerySet,
    canvas: Canvas,
    used_queries: u32,
    queue: wgpu::Queue,
    device: wgpu::Device,
}

impl Chain {
    fn next_pair(&mut self) -> [u32; 2] {
        self.used_queries += 2;
        [self.used_queries - 2, self.used_queries - 1]
    }

    fn submit(&self) {
        let next = self.device.create_command_encoder(&Default::default());
        let encoder = std::mem::replace(&mut self.commands.recording.lock().0, next);
        self.queue.submit([encoder.finish()]);
    }
}

impl Workload for Chain {
    fn stream(&self) -> Stream {
        Stream::new(self.commands.clone())
    }

    /// A driver for CPUs hands each command to other threads.
    fn latency(&self) -> Duration {
        Duration::from_micros(250)
    }

    /// Work outside a call starts at once. That inside one waits for the next submit.
    fn launch(&mut self, mut amount: u64) -> Result<(), Error> {
        let mut recording = self.commands.recording.lock();
        let is_in_call = recording.1.is_some();
        let mut pass = recording.0.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.result, &[]);
        while amount > 0 {
            let width = amount.min(MOST_GROUPS);
            let height = (amount / width).min(MOST_GROUPS);
            pass.dispatch_workgroups(width as u32, height as u32, 1);
            amount -= width * height;
        }
        drop(pass);
        drop(recording);
        if !is_in_call {
            self.submit();
        }
        Ok(())
    }

    fn render(&mut self, amount: u64) -> bool {
        let (encoder, _) = &mut *self.commands.recording.lock();
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &self.canvas.target,
                depth_slice: None,
                resolve_target: None,
                ops: Default::default(),
            })],
            ..Default::default()
        });
        pass.set_pipeline(&self.canvas.pipeline);
        pass.draw(0..3, 0..amount.div_ceil(256) as u32);
        true
    }

    fn wait(&mut self) -> Result<Vec<u64>, Error> {
        self.used_queries = 0;
        self.submit();
        let done = self.device.poll(wgpu::PollType::wait_indefinitely());
        done.map(|_| Vec::new())
            .map_err(cannot("wait for the queue"))
    }

    fn pair_by_hand(&mut self) -> Result<(), Error> {
        for query in self.next_pair() {
            let (encoder, _) = &mut *self.commands.recording.lock();
            encoder.write_timestamp(&self.queries, query);
        }
        Ok(())
    }
}
