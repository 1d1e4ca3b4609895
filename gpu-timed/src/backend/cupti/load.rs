//! Finds CUPTI, which comes with the CUDA toolkit and not with the driver.

use std::path::PathBuf;

use super::api::Cupti;
use crate::backend::gpu::api::{answer, open_if_loaded};
use crate::backend::{Fault, gpu};
use crate::base::library::Library;

/// Each file name, with the oldest CUDA driver that it works with. On Windows a name also has the
/// year of its release, so it is found only in the toolkit's folder.
const NAMES: [(&str, i32); 4] = [
    ("libcupti.so.13", 13_000),
    ("libcupti.so.12", 12_000),
    ("libcupti.so.11.8", 0),
    ("libcupti.so", 0),
];
/// `cuptiGetVersion` of CUDA 11.8.
const OLDEST_VERSION: u32 = 18;

/// The error is the end of a sentence that gives the cause and the remedy.
pub(super) fn load() -> Result<Cupti, String> {
    let library = find().ok_or(
        "CUPTI was not found. It comes with the CUDA toolkit and with PyPI's nvidia-cuda-cupti: \
         put its folder on LD_LIBRARY_PATH, or set CUDA_HOME",
    )?;
    let too_old = "this CUPTI is too old. Use that of CUDA 11.8 or later";
    let cupti = Cupti::load(Box::leak(Box::new(library)), 0).map_err(|_: Fault| too_old)?;
    // SAFETY: the pointer is valid for the call. If it fails, so does the next call, which says why.
    let (version, _) = answer(OLDEST_VERSION, |out| unsafe { (cupti.version)(out) });
    (version >= OLDEST_VERSION)
        .then_some(cupti)
        .ok_or(too_old.into())
}

/// A second copy would not know of the first, so one that is loaded comes before any other.
fn find() -> Option<Library> {
    // SAFETY: CUPTI's initialisers are made to run in any process.
    let open = |path: PathBuf| unsafe { Library::new(path) }.ok();
    let driver = gpu::cuda_version().unwrap_or(i32::MAX);
    let names = || {
        NAMES
            .iter()
            .filter(|(_, oldest)| *oldest <= driver)
            .map(|(name, _)| name)
    };
    let is_cupti = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        names().any(|known| name == *known)
            || name.starts_with("cupti64_") && name.ends_with(".dll")
    };
    let in_toolkit = || {
        toolkit_folders()
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    (NAMES.iter().find_map(|(name, _)| open_if_loaded(name)))
        .or_else(|| names().find_map(|name| open(name.into())))
        .or_else(|| in_toolkit().filter(is_cupti).find_map(open))
}

fn toolkit_folders() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"]
        .into_iter()
        .filter_map(std::env::var_os);
    let roots = named.map(PathBuf::from).filter(|root| root.is_absolute());
    let roots = roots.chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    roots.flat_map(|root| ["extras/CUPTI/lib64", "lib64", "lib"].map(|folder| root.join(folder)))
}
