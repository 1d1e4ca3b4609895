//! Device memory, which is the host's own.

use std::sync::Arc;

use super::schedule::Work;
use super::tracing::Label;
use super::{Driver, Handle, Result, Status};

const BYTES_PER_NS: usize = 16;
const HOST_TO_DEVICE: u8 = 1;
const DEVICE_TO_HOST: u8 = 2;

impl Driver {
    pub fn allocate(&self, bytes: usize) -> Result<usize> {
        self.usable_context()?;
        // SAFETY: `malloc` has no preconditions.
        let address = unsafe { libc::malloc(bytes) } as usize;
        (address != 0).then_some(address).ok_or(Status::OutOfMemory)
    }

    /// # Safety
    /// `address` came from [`Self::allocate`], and no later work uses it.
    pub unsafe fn free(&mut self, stream: Handle, address: usize) -> Result {
        let stream = self.stream(stream)?;
        self.healthy(self.streams[stream].context)?;
        // SAFETY: the caller's promise.
        let free = move |_, _| unsafe { libc::free(address as _) };
        self.submit(stream, Work::Timed(0, Some(Arc::new(free))), None)
    }

    /// # Safety
    /// `to` is valid for `bytes` until the stream gets there.
    pub unsafe fn fill(&mut self, stream: Handle, to: usize, byte: u8, bytes: usize) -> Result {
        // SAFETY: the caller's promise.
        self.move_bytes(stream, bytes, Label::Fill, move || unsafe {
            (to as *mut u8).write_bytes(byte, bytes)
        })
    }

    /// Like the real driver, takes a copy of pageable memory before it returns.
    ///
    /// # Safety
    /// `to` is valid for the length of `data` until the stream gets there.
    pub unsafe fn upload(&mut self, stream: Handle, to: usize, data: Vec<u8>) -> Result {
        // SAFETY: the caller's promise.
        self.move_bytes(
            stream,
            data.len(),
            Label::Copy(HOST_TO_DEVICE),
            move || unsafe { (to as *mut u8).copy_from(data.as_ptr(), data.len()) },
        )
    }

    /// # Safety
    /// Both addresses are valid for `bytes` until the stream gets there.
    pub unsafe fn copy(&mut self, stream: Handle, to: usize, from: usize, bytes: usize) -> Result {
        // SAFETY: the caller's promise.
        self.move_bytes(stream, bytes, Label::Copy(DEVICE_TO_HOST), move || unsafe {
            (to as *mut u8).copy_from(from as *const u8, bytes)
        })
    }

    pub fn move_bytes(
        &mut self,
        stream: Handle,
        bytes: usize,
        label: Label,
        act: impl Fn() + Send + Sync + 'static,
    ) -> Result {
        let stream = self.usable_stream(stream)?;
        let ns = (bytes / BYTES_PER_NS) as u64;
        self.submit(
            stream,
            Work::Timed(ns, Some(Arc::new(move |_, _| act()))),
            Some(label),
        )
    }
}
