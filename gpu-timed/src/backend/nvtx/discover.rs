//! Finds a tool's entry point, in the order of `nvtx3/nvtxDetail/nvtxInit.h` (load sequence 3).

use std::env;
use std::ffi::{OsStr, c_int, c_void};
use std::path::PathBuf;

use crate::base::library::Library;

pub(super) type GetExportTable = extern "system" fn(id: u32) -> *const c_void;
type Initialize = unsafe extern "system" fn(GetExportTable) -> c_int;

/// A tool's initialiser, and the library that must stay loaded for as long as the tool is used.
pub(super) struct Injection {
    pub initialize: Initialize,
    pub library: Library,
}

const PATH_VARIABLE: &str = if cfg!(target_pointer_width = "32") {
    "NVTX_INJECTION32_PATH"
} else {
    "NVTX_INJECTION64_PATH"
};

pub(super) fn find() -> Option<Injection> {
    // Miri cannot load a library.
    if cfg!(miri) {
        return None;
    }
    match env::var_os(PATH_VARIABLE) {
        // The header's way to ask for no tool.
        Some(path) if path == "./." => None,
        // A path that fails ends the search too.
        Some(path) => from_path(&path),
        None => from_process().or_else(from_driver),
    }
}

fn from_path(path: &OsStr) -> Option<Injection> {
    // SAFETY: whoever started the program named this library as an NVTX tool, and the header gives
    // its entry point this signature.
    unsafe {
        let library = Library::new(path).ok()?;
        let initialize = *library.get(b"InitializeInjectionNvtx2\0").ok()?;
        Some(Injection {
            initialize,
            library,
        })
    }
}

/// A tool linked into the program. C finds it through a weak symbol, which stable Rust cannot
/// declare, so it is found here only if the symbol is exported.
#[cfg(unix)]
fn from_process() -> Option<Injection> {
    let library = Library::from(libloading::os::unix::Library::this());
    // SAFETY: the header declares this symbol as a variable that holds an initialiser or null.
    let initialize = unsafe {
        let variable =
            library.get::<*const Option<Initialize>>(b"InitializeInjectionNvtx2_fnptr\0");
        (*variable.ok()?.as_ref()?)?
    };
    Some(Injection {
        initialize,
        library,
    })
}

#[cfg(not(unix))]
fn from_process() -> Option<Injection> {
    None
}

/// The driver's own injection. The driver is loaded only if a tool has asked for it with a file, and
/// `cuInit` is not called.
fn from_driver() -> Option<Injection> {
    type GetInitializer = unsafe extern "system" fn(c_int, *mut Option<Initialize>) -> c_int;
    const INITIALIZER_CORE: c_int = 1;

    if !request_files().iter().flatten().any(|file| file.exists()) {
        return None;
    }
    let library = open_driver()?;
    let mut initialize = None;
    // SAFETY: the signature and the selector are those of `nvtxTypes.h`.
    let status = unsafe {
        let get = library.get::<GetInitializer>(b"cuNvtxGetInjectionInitializer\0");
        get.ok()?(INITIALIZER_CORE, &raw mut initialize)
    };
    Some(Injection {
        initialize: initialize.filter(|_| status == 0)?,
        library,
    })
}

#[cfg(any(windows, target_os = "linux"))]
fn under(variable: &str, rest: &str) -> Option<PathBuf> {
    let folder = env::var_os(variable).filter(|folder| !folder.is_empty())?;
    Some(PathBuf::from(folder).join(rest))
}

#[cfg(target_os = "linux")]
fn request_files() -> [Option<PathBuf>; 2] {
    // SAFETY: `geteuid` has no preconditions.
    let for_this_user = match unsafe { libc::geteuid() } {
        0 => Some("/run/nvidia/nvtx/user.0/nvtx-cuda.yaml".into()),
        _ => under("XDG_RUNTIME_DIR", "nvidia/nvtx/nvtx-cuda.yaml"),
    };
    [
        Some("/run/nvidia/nvtx/nvtx-cuda.yaml".into()),
        for_this_user,
    ]
}

#[cfg(windows)]
fn request_files() -> [Option<PathBuf>; 2] {
    [
        under(
            "ProgramFiles",
            r"NVIDIA Corporation\NVTX\runtime\nvtx-cuda.yaml",
        ),
        under("LOCALAPPDATA", r"NVIDIA Corporation\NVTX\nvtx-cuda.yaml"),
    ]
}

#[cfg(not(any(windows, target_os = "linux")))]
fn request_files() -> [Option<PathBuf>; 0] {
    []
}

#[cfg(not(windows))]
fn open_driver() -> Option<Library> {
    // SAFETY: loading the driver runs only its constructors, as in any program linked with it.
    unsafe { Library::new("libcuda.so.1") }.ok()
}

#[cfg(windows)]
fn open_driver() -> Option<Library> {
    use libloading::os::windows::{
        self, LOAD_LIBRARY_SEARCH_SYSTEM32, LOAD_LIBRARY_SEARCH_USER_DIRS,
    };
    let folders = LOAD_LIBRARY_SEARCH_SYSTEM32 | LOAD_LIBRARY_SEARCH_USER_DIRS;
    // SAFETY: loading the driver runs only its constructors, as in any program linked with it.
    let library = unsafe { windows::Library::load_with_flags("nvcuda.dll", folders) };
    library.ok().map(Library::from)
}
