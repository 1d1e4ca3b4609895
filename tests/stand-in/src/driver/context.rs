//! Devices, and the contexts that own streams, events and modules.

use std::collections::BTreeMap;

use super::stream::Queue;
use super::{Driver, Handle, Moment, Result, Status, Table, forbidden, thread};

pub struct Device {
    /// The same handle through every release and reset.
    pub primary: Handle,
    retains: u32,
    pub contexts_made: u64,
}

pub struct Context {
    pub device: usize,
    pub id: u64,
    /// False for a primary context that nobody has retained.
    pub active: bool,
    pub(super) fault: Moment,
    pub(super) legacy: Handle,
    pub(super) per_thread: BTreeMap<u64, Handle>,
    /// The streams that synchronise with the legacy stream.
    pub(super) blocking: Vec<Handle>,
    /// The end of all the work so far in each hardware queue.
    pub(super) queues: BTreeMap<Queue, Moment>,
}

impl Device {
    pub fn new(ordinal: usize, contexts: &mut Table<Context>) -> Self {
        Self {
            primary: contexts.insert(Context::inactive(ordinal)),
            retains: 0,
            contexts_made: 0,
        }
    }
}

impl Context {
    fn inactive(device: usize) -> Self {
        Self {
            device,
            id: 0,
            active: false,
            fault: Moment::unknown(),
            legacy: 0,
            per_thread: BTreeMap::new(),
            blocking: Vec::new(),
            queues: BTreeMap::new(),
        }
    }
}

impl Driver {
    pub fn device(&self, ordinal: i32) -> Result<usize> {
        let at = usize::try_from(ordinal).ok();
        at.filter(|&at| at < self.devices.len())
            .ok_or(Status::InvalidDevice)
    }

    /// The calling thread's context, which may have been destroyed under it. A green context
    /// counts as its primary one.
    pub fn current(&self) -> Result<Handle> {
        let handle = thread::context().ok_or(Status::InvalidContext)?;
        let handle = self
            .greens
            .get(handle)
            .map_or(handle, |green| green.primary);
        match self.contexts.get(handle) {
            Some(context) if context.active => Ok(handle),
            _ => Err(Status::ContextIsDestroyed),
        }
    }

    /// After a kernel has faulted, every call on its context fails.
    pub fn healthy(&self, context: Handle) -> Result {
        if self.contexts[context].fault.has_passed() {
            return Err(Status::IllegalAddress);
        }
        Ok(())
    }

    pub fn usable_context(&self) -> Result<Handle> {
        let context = self.current()?;
        self.healthy(context).map(|()| context)
    }

    /// The id of `handle`, or of the current context if that is null.
    pub fn context_id(&self, handle: Handle) -> Result<u64> {
        let named = Some(handle)
            .filter(|&handle| handle != 0)
            .or(thread::context());
        if let Some(green) = named.and_then(|handle| self.greens.get(handle)) {
            return Ok(green.id);
        }
        let is_current = handle == 0 || thread::context() == Some(handle);
        let context = &self.contexts[if is_current { self.current()? } else { handle }];
        context
            .active
            .then_some(context.id)
            .ok_or(Status::ContextIsDestroyed)
    }

    pub fn push_context(&self, context: Handle) -> Result {
        if context == 0 {
            return Err(Status::InvalidValue);
        }
        if self.greens.get(context).is_none() {
            let _must_exist = &self.contexts[context];
        }
        thread::push_context(context);
        Ok(())
    }

    pub fn create_context(&mut self, device: usize) -> Handle {
        let context = self.contexts.insert(Context::inactive(device));
        self.activate(context);
        thread::push_context(context);
        context
    }

    pub fn destroy_context(&mut self, context: Handle) {
        if self.devices.iter().any(|device| device.primary == context) {
            forbidden("a primary context is released, not destroyed");
        }
        self.deactivate(context);
        self.contexts.remove(context);
        if thread::context() == Some(context) {
            thread::pop_context();
        }
    }

    pub fn retain_primary(&mut self, device: usize) -> Handle {
        self.devices[device].retains += 1;
        self.activate_primary(device)
    }

    pub fn activate_primary(&mut self, device: usize) -> Handle {
        let context = self.devices[device].primary;
        if !self.contexts[context].active {
            self.activate(context);
        }
        context
    }

    pub fn release_primary(&mut self, device: usize) {
        let retains = &mut self.devices[device].retains;
        *retains = retains
            .checked_sub(1)
            .unwrap_or_else(|| forbidden("the primary context is not retained"));
        if *retains == 0 {
            self.reset_primary(device);
        }
    }

    /// A reset ignores retains.
    pub fn reset_primary(&mut self, device: usize) {
        self.deactivate(self.devices[device].primary);
    }

    fn activate(&mut self, handle: Handle) {
        let (id, legacy) = (self.new_id(), self.add_stream(handle, false, false));
        let context = &mut self.contexts[handle];
        (context.id, context.legacy, context.active) = (id, legacy, true);
        self.devices[context.device].contexts_made += 1;
    }

    fn deactivate(&mut self, handle: Handle) {
        self.contexts[handle] = Context::inactive(self.contexts[handle].device);
        self.streams.remove_where(|stream| stream.context == handle);
        self.events.remove_where(|event| event.context == handle);
        self.modules.remove_where(|module| module.context == handle);
        self.captures.retain(|_, capture| capture.context != handle);
    }
}
