//! A library that is loaded at run time.

#[cfg(not(web))]
pub(crate) use libloading::Library;

/// The web has none.
#[cfg(web)]
pub(crate) struct Library(());

#[cfg(web)]
impl Library {
    pub unsafe fn new<P>(_: P) -> Result<Self, ()> {
        Err(())
    }

    pub unsafe fn get<T>(&self, _: impl AsRef<[u8]>) -> Result<&T, ()> {
        Err(())
    }
}
