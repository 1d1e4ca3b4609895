//! OpenCL commands' own events. Their queue needs `CL_QUEUE_PROFILING_ENABLE`, and may be out of order.
//!
//! # Oclgrind
//!
//! Oclgrind runs commands only while a thread waits for them, so a flush would make a timed call wait.
//! gpu-timed leaves its queues alone until you call `report`, `flush` or `Event::is_complete`, or the
//! program exits. The last mark of a call runs at the program's next wait, which has two effects:
//!
//! - A call that waits in its body counts as `unsupported` if that mark came late.
//! - If you wait for a kernel's event after the call, and not for the whole queue, the call's time
//!   includes what the host does until its next wait. This cannot be detected.
//!
//! [`track`] is right in both cases.

use std::sync::Arc;

use super::event::Event;
pub use crate::backend::opencl::CommandEvent;
use crate::backend::opencl::{self, Command};
use crate::backend::{Fault, Handle, Stream};
use crate::base::{Error, ErrorKind};
use crate::collect::tracked::Tracked;
use crate::report::Backend;
use crate::runtime;

/// Counts a command as a call named `name`, timed by its own start and end. It does not wait.
/// `command` is opencl3's `Event`, or ocl's with the `ocl` feature. With
/// [`Config::kernels`](crate::Config::kernels) it is also a kernel of the call that this one is made in.
///
/// The program must flush the command's queue as usual, and may drop it at any time. An event need
/// not keep its queue alive, so gpu-timed uses the queue only if it already holds it, or on PoCL and
/// rusticl, whose events do keep it. Keep a [`Stream`] of the queue (`queue.as_stream()`) for a report
/// to flush it, and for the row to name its device on a platform that has several.
///
/// ```no_run
/// # let kernel_event: opencl3::event::Event = unimplemented!();
/// gpu_timed::opencl::track("matmul", &kernel_event);
/// ```
pub fn track<Route>(name: &str, command: &(impl CommandEvent<Route> + ?Sized)) {
    runtime::record(name, |call| match (adopt(command), call.origin()) {
        (Ok(command), Some(origin)) => {
            let kind = command.kind();
            Stream::measured(Arc::new(Tracked::new(command, name, kind, origin)))
        }
        (Ok(command), None) => Stream::measured(Arc::new(command)),
        (Err(fault), _) => Stream::unusable(Backend::OpenCl, fault),
    });
}

fn adopt<Route>(command: &(impl CommandEvent<Route> + ?Sized)) -> Result<Command, Fault> {
    // SAFETY: the borrow keeps the event valid.
    unsafe { Command::new(Handle(command.handle())) }
}

/// The moments in a command's life, on its device's clock.
///
/// ```no_run
/// # let kernel_event: opencl3::event::Event = unimplemented!();
/// let times = gpu_timed::Event::from_opencl(&kernel_event)?.command_times()?;
/// println!("ran for {} ns", times.end_ns - times.start_ns);
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandTimes {
    /// The host put it on the queue.
    pub queued_ns: u64,
    /// The driver handed it to the device.
    pub submit_ns: u64,
    /// The device began it.
    pub start_ns: u64,
    /// The device finished it.
    pub end_ns: u64,
}

impl Event {
    /// The event at the end of an OpenCL command. `command` stays the caller's too. It is opencl3's
    /// `Event`, or ocl's with the `ocl` feature.
    ///
    /// # Errors
    ///
    /// For a user event, which belongs to no queue, and for an empty one.
    pub fn from_opencl<Route>(
        command: &(impl CommandEvent<Route> + ?Sized),
    ) -> Result<Self, Error> {
        let (key, event) = adopt(command)?.into_event()?;
        Ok(Self::adopted(key, event))
    }

    /// When an OpenCL command was queued, submitted, started and ended. It waits for the command.
    ///
    /// # Errors
    ///
    /// If the event is of another backend, its queue has no profiling, the command failed, or
    /// the runtime's times cannot be right.
    pub fn command_times(&self) -> Result<CommandTimes, Error> {
        if self.key().device.backend() != Backend::OpenCl {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "only an OpenCL event has a command's times",
            ));
        }
        self.wait()?;
        let [queued_ns, submit_ns, start_ns, end_ns] = self.ask([0; 4], |context, event| {
            // Says why, if the queue keeps no times or they cannot be right.
            context.elapsed(event.handle, event.handle)?;
            opencl::command_times(event.handle)
        })?;
        Ok(CommandTimes {
            queued_ns,
            submit_ns,
            start_ns,
            end_ns,
        })
    }
}
