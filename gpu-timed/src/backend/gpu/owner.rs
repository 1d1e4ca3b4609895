//! Shares in cudarc's streams and contexts.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};

use super::cuda;
use crate::backend::{self, Handle};

/// An `Arc` that leaves the thread's current context alone if it turns out to be the last:
/// cudarc's destructors make their own context current.
pub(crate) struct Owner<T: InContext>(Option<Arc<T>>);

pub(crate) trait InContext {
    fn context_handle(&self) -> Handle;
}

impl InContext for CudaContext {
    fn context_handle(&self) -> Handle {
        Handle(self.cu_ctx().cast())
    }
}

impl InContext for CudaStream {
    fn context_handle(&self) -> Handle {
        self.context().context_handle()
    }
}

impl<T: InContext> Owner<T> {
    #[inline]
    pub fn new(shared: &Arc<T>) -> Self {
        Self(Some(shared.clone()))
    }

    #[inline]
    pub fn get(&self) -> &Arc<T> {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl<T: InContext> Clone for Owner<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: InContext> Drop for Owner<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(last) = self.0.take().and_then(Arc::into_inner) {
            drop_last(last);
        }
    }
}

#[cold]
fn drop_last(last: impl InContext) {
    if backend::usable().is_err() {
        return std::mem::forget(last);
    }
    match cuda::driver() {
        Ok(cuda) => cuda.under(last.context_handle(), || drop(last)),
        Err(_) => drop(last),
    }
}
