//! Green contexts: a share of a device, inside its primary context. Nothing can retain one.
//!
//! The handle that `cuCtxFromGreenCtx` gives is here the green context's own.

use super::{Driver, Handle, Result, Status, thread};

const NON_BLOCKING: u32 = 1;

pub struct Green {
    pub(super) id: u64,
    pub(super) primary: Handle,
    pub(super) default_stream: Handle,
}

/// The green context that a stream was made in.
#[derive(Clone, Copy)]
pub struct Origin {
    green: Handle,
    id: u64,
    /// Whether `cuGreenCtxStreamCreate` made it.
    direct: bool,
}

impl Driver {
    pub fn create_green(&mut self, device: usize) -> Handle {
        let (id, primary) = (self.new_id(), self.retain_primary(device));
        let default_stream = self.add_stream(primary, false, false);
        let green = self.greens.insert(Green {
            id,
            primary,
            default_stream,
        });
        self.adopt(green, default_stream, false);
        green
    }

    pub fn destroy_green(&mut self, green: Handle) {
        let green = self.greens.remove(green);
        self.streams.remove(green.default_stream);
        self.release_primary(self.contexts[green.primary].device);
    }

    pub fn green_as_context(&self, green: Handle) -> Handle {
        let _must_exist = &self.greens[green];
        green
    }

    pub fn create_green_stream(&mut self, green: Handle, flags: u32) -> Result<Handle> {
        if flags != NON_BLOCKING {
            return Err(Status::InvalidValue);
        }
        let stream = self.add_stream(self.greens[green].primary, false, true);
        self.adopt(green, stream, true);
        Ok(stream)
    }

    fn adopt(&mut self, green: Handle, stream: Handle, direct: bool) {
        let id = self.greens[green].id;
        self.streams[stream].green = Some(Origin { green, id, direct });
    }

    pub(super) fn adopt_into_current_green(&mut self, stream: Handle) {
        if let Some(green) = self.current_green() {
            self.adopt(green, stream, false);
        }
    }

    pub(super) fn current_green(&self) -> Option<Handle> {
        thread::context().filter(|&handle| self.greens.get(handle).is_some())
    }

    /// Fails for a stream whose green context has been destroyed.
    pub(super) fn attached(&self, stream: Handle) -> Result {
        match self.streams[stream].green {
            Some(Origin { green, id, .. })
                if self.greens.get(green).is_none_or(|live| live.id != id) =>
            {
                Err(Status::StreamDetached)
            }
            _ => Ok(()),
        }
    }

    /// The answer of `cuStreamGetCtx_v2`: the regular context, and the green one or null.
    pub fn contexts_of(&mut self, stream: Handle) -> Result<(Handle, Handle)> {
        let stream = self.stream(stream)?;
        self.attached(stream)?;
        let stream = &self.streams[stream];
        Ok((
            stream.context,
            stream.green.map_or(0, |origin| origin.green),
        ))
    }

    /// The answer of `cuStreamGetCtx`.
    pub fn context_of(&mut self, stream: Handle) -> Result<Handle> {
        let stream = self.stream(stream)?;
        self.attached(stream)?;
        let before_13 = self.version.is_some_and(|version| version < 13_000);
        match self.streams[stream].green {
            Some(origin) if origin.direct && before_13 => Err(Status::NotSupported),
            Some(origin) => Ok(origin.green),
            None => Ok(self.streams[stream].context),
        }
    }
}
