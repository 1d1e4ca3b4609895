//! What CUPTI says on the thread that calls the driver.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use super::api::*;
use super::{LIBRARY, check};
use crate::backend::gpu::api::{SUCCESS, Status, answer};
use crate::backend::kernels::{LaunchKind, Listener};
use crate::backend::{Handle, see_capture, usable};

/// CUDA 13.5 numbers under 900 functions.
const MOST_FUNCTIONS: usize = 2048;

#[derive(Clone, Copy)]
enum Function {
    Launch(LaunchKind),
    BeginCapture,
    EndCapture,
}

/// By CUPTI's number for the function.
static FUNCTIONS: OnceLock<[Option<Function>; MOST_FUNCTIONS]> = OnceLock::new();

thread_local! {
    /// The launch that this thread is in.
    static LAUNCH: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Goes by names, so that functions of a later CUDA are heard too.
fn classify(name: &str) -> Option<Function> {
    let is = |prefix| name.starts_with(prefix);
    Some(match () {
        () if is("cuLaunch") && !is("cuLaunchHostFunc") => Function::Launch(LaunchKind::Kernel),
        () if is("cuGraphLaunch") => Function::Launch(LaunchKind::Graph),
        () if is("cuMemcpy") || is("cuMemset") => Function::Launch(LaunchKind::Memory),
        () if is("cuStreamBeginCapture") => Function::BeginCapture,
        () if is("cuStreamEndCapture") => Function::EndCapture,
        () => return None,
    })
}

/// # Safety
///
/// `subscriber` must be what `cuptiSubscribe` gave.
pub(super) unsafe fn enable(cupti: &Cupti, subscriber: Handle) -> Result<(), Status> {
    let function = |id| {
        // SAFETY: the pointer is valid for the call.
        let (name, status) = answer(null(), |out| unsafe {
            (cupti.callback_name)(CUPTI_CB_DOMAIN_DRIVER_API, id, out)
        });
        // SAFETY: CUPTI's names are constants.
        let name =
            (status == CUPTI_SUCCESS && !name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
        classify(name?.to_str().ok()?)
    };
    let functions = FUNCTIONS.get_or_init(|| std::array::from_fn(|id| function(id as u32)));
    if functions.iter().all(Option::is_none) {
        return Err(CUPTI_ERROR_UNKNOWN);
    }
    let functions = (0..)
        .zip(functions)
        .filter(|(_, function)| function.is_some());
    let nodes = [
        CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
        CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
    ];
    (functions.map(|(id, _)| (CUPTI_CB_DOMAIN_DRIVER_API, id)))
        .chain(nodes.map(|id| (CUPTI_CB_DOMAIN_RESOURCE, id)))
        .try_for_each(|(domain, id)| {
            // SAFETY: the caller's promise.
            check(unsafe { (cupti.enable_callback)(1, subscriber, domain, id) })
        })
}

pub(super) unsafe extern "system" fn callback<L: Listener>(
    _: *mut c_void,
    domain: u32,
    id: u32,
    data: *const c_void,
) {
    if usable().is_err() || data.is_null() {
        return;
    }
    // SAFETY: CUPTI passes the type that goes with the domain, and with a node's callbacks.
    unsafe {
        match domain {
            CUPTI_CB_DOMAIN_DRIVER_API => in_function::<L>(id, &*data.cast()),
            CUPTI_CB_DOMAIN_RESOURCE => {
                (*data.cast::<ResourceData>())
                    .resource_descriptor
                    .as_ref()
                    .and_then(|graph| new_node::<L>(id, graph));
            }
            _ => {}
        }
    }
}

#[inline(always)]
fn in_function<L: Listener>(id: u32, data: &CallbackData) {
    let Some(&Some(function)) = FUNCTIONS.get().and_then(|all| all.get(id as usize)) else {
        return;
    };
    match (function, data.callback_site == CUPTI_API_ENTER) {
        (Function::Launch(kind), true) => {
            LAUNCH.with(|launch| launch.set(Some(data.correlation_id)));
            L::launching(data.correlation_id, kind);
        }
        (Function::Launch(_), false) => {
            LAUNCH.with(|launch| launch.set(None));
            // SAFETY: at a function's exit this points to its status.
            if unsafe { data.function_return_value.as_ref() }.is_some_and(|&it| it != SUCCESS) {
                L::launch_failed(data.correlation_id);
            }
        }
        (Function::BeginCapture, true) => {
            see_capture();
            L::capture_begins();
        }
        (Function::EndCapture, false) => L::capture_ends(),
        _ => {}
    }
}

#[inline(never)]
fn new_node<L: Listener>(id: u32, graph: &GraphData) -> Option<()> {
    let cupti = LIBRARY.get()?;
    let id_of = |node| {
        // SAFETY: the node is valid during its callback, and the pointer for the call.
        let (id, status) = answer(0, |out| unsafe { (cupti.node_id)(node, out) });
        (status == CUPTI_SUCCESS).then_some(id)
    };
    match id {
        // Outside a launch, the program is adding a node by hand or the driver is copying one.
        CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED => L::captured(LAUNCH.get()?, id_of(graph.node)?),
        CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED => {
            L::cloned(id_of(graph.original_node)?, id_of(graph.node)?)
        }
        _ => {}
    }
    Some(())
}
