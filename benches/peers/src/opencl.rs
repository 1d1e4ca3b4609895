//! The first OpenCL device. Its events cannot be recorded twice, so "pooled" means only "read later".

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, get_all_devices};
use opencl3::event::Event;

use crate::Result;
use crate::device::{self, Device};

impl Device for CommandQueue {
    type Stream = Self;
    type Event = Event;

    fn stream(&self) -> &Self {
        self
    }

    fn event(&self) -> Event {
        // SAFETY: the wait list is empty.
        unsafe { self.enqueue_marker_with_wait_list(&[]) }.unwrap()
    }

    fn record(&self, event: &mut Event) {
        *event = self.event();
    }

    fn wait(&self, event: &Event) {
        event.wait().unwrap();
    }

    fn elapsed(&self, start: &Event, end: &Event) -> Option<f64> {
        let end = end.profiling_command_end().ok()?;
        Some(end.wrapping_sub(start.profiling_command_end().ok()?) as f64)
    }
}

pub fn run() -> Result {
    let ids = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
    let first = opencl3::device::Device::new(*ids.first().ok_or("no OpenCL device")?);
    let context = Context::from_device(&first)?;
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    device::compare(&format!("OpenCL, {}", first.name()?), &queue)
}
