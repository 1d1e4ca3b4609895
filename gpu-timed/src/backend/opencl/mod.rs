//! OpenCL. A span is the time between two marks on a queue, or a command's own run.
//!
//! | File | Holds |
//! |---|---|
//! | `bindings` | The types of opencl3 and ocl that stand for a queue or an event |
//! | `device` | The devices, and what is known of each one's runtime |
//! | `queue` | Our reference to a queue |
//! | `marks` | The commands that mark a point in a queue, and the spans between them |
//! | `events` | Marks and commands as events, for spans and for `Event`, `Timer` and `Op` |
//! | `command` | The program's own commands |
//! | `times` | Reading an event's times, and refusing those that cannot be right |

mod bindings;
mod command;
mod device;
mod events;
mod marks;
mod queue;
mod times;

use opencl3::error_codes::error_text;

use super::{Fault, Handle, Stream};
use crate::report::Backend;
pub use bindings::CommandEvent;
pub(crate) use command::Command;
pub(crate) use times::command_times;

/// # Safety
///
/// `queue` must be a valid queue now.
pub(crate) unsafe fn stream(queue: Handle) -> Stream {
    // SAFETY: the caller promises the same.
    match unsafe { queue::Queue::retain(queue) } {
        Ok(queue) => Stream::new(queue),
        Err(fault) => Stream::unusable(Backend::OpenCl, fault),
    }
}

fn failed(code: i32) -> Fault {
    Fault::Failed(error_text(code))
}
