//! NIXL's C API, `libnixl_capi.so`: where it is, and the part of upstream's `wrapper.h` that is used here.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fs;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::OnceLock;

use rdt_core::work::Memory;
use rdt_core::{Kind, Result, refuse};

use super::backend::Backend;
use super::gpu;
use super::settings::Setup;
use crate::devices::cuda::check_built_for;
use crate::os::library::{Library, LibrarySpec, file_of};

const NIXL: LibrarySpec = LibrarySpec {
    name: "NIXL 1.5 or later",
    variable: "RDT_NIXL_LIBRARY",
    file: "libnixl_capi.so",
    wheels: &[".nixl_cu13.mesonpy.libs", ".nixl_cu12.mesonpy.libs"],
    install: "pip install --no-deps nixl-cu13",
};

/// The API does not tell its version. This came with 1.5, and is never called.
const SIGN_OF_AGE: &str = "nixl_capi_prep_mem_view_local";

pub(super) const HINT: &str = "NIXL_LOG_LEVEL=WARN and UCX_LOG_LEVEL=warn show why";

pub(super) type Handle = *mut c_void;

pub(super) const SUCCESS: c_int = 0;
pub(super) const IN_PROGRESS: c_int = 1;
pub(super) const DRAM: c_int = 0;
pub(super) const VRAM: c_int = 1;
pub(super) const READ: c_int = 0;
pub(super) const WRITE: c_int = 1;
pub(super) const SYNC_NONE: c_int = 0;

#[repr(C)]
pub(super) struct AgentConfig {
    pub enable_prog_thread: bool,
    pub enable_listen_thread: bool,
    pub listen_port: c_int,
    pub thread_sync: c_int,
    pub num_workers: c_uint,
    pub pthr_delay_us: u64,
    pub lthr_delay_us: u64,
    pub capture_telemetry: bool,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// Each has the prefix `nixl_capi_`, and gives a status.
        pub(super) struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int),*
        }

        const SYMBOLS: &[&str] = &[SIGN_OF_AGE, $(concat!("nixl_capi_", stringify!($name))),*];

        fn bind(library: Library) -> Result<Api, String> {
            // SAFETY: these are the header's types, and the first is not called.
            unsafe {
                library.function::<unsafe extern "C" fn()>(SIGN_OF_AGE)?;
                Ok(Api { $($name: library.function(concat!("nixl_capi_", stringify!($name)))?),* })
            }
        }
    };
}

functions! {
    create_configured_agent(*const c_char, *const AgentConfig, *mut Handle);
    destroy_agent(Handle);
    create_params(*mut Handle);
    params_add(Handle, *const c_char, *const c_char);
    destroy_params(Handle);
    create_backend(Handle, *const c_char, Handle, *mut Handle);
    destroy_backend(Handle);
    create_reg_dlist(c_int, *mut Handle);
    reg_dlist_add_desc(Handle, usize, usize, u64, *const c_void, usize);
    destroy_reg_dlist(Handle);
    register_mem(Handle, Handle, Handle);
    get_local_md(Handle, *mut *mut c_void, *mut usize);
    load_remote_md(Handle, *const c_void, usize, *mut *mut c_char);
    create_xfer_dlist(c_int, *mut Handle);
    xfer_dlist_add_desc(Handle, usize, usize, u64);
    xfer_dlist_clear(Handle);
    destroy_xfer_dlist(Handle);
    create_xfer_req(Handle, c_int, Handle, Handle, *const c_char, *mut Handle, Handle);
    post_xfer_req(Handle, Handle, Handle);
    get_xfer_status(Handle, Handle);
    release_xfer_req(Handle, Handle);
    destroy_xfer_req(Handle);
}

pub(super) fn check(what: &str, status: c_int) -> Result<()> {
    if status != SUCCESS {
        refuse!(Device, "NIXL could not {what} (status {status}); {HINT}");
    }
    Ok(())
}

pub(super) fn segment(memory: Memory) -> c_int {
    match memory {
        Memory::Host => DRAM,
        Memory::Cuda => VRAM,
    }
}

/// Something of NIXL's, and the function that frees it.
pub(super) struct Owned(Handle, unsafe extern "C" fn(Handle) -> c_int);

impl Owned {
    pub fn new(
        what: &str,
        create: impl FnOnce(*mut Handle) -> c_int,
        destroy: unsafe extern "C" fn(Handle) -> c_int,
    ) -> Result<Self> {
        let mut handle = null_mut();
        check(what, create(&mut handle)).map(|()| Self(handle, destroy))
    }

    pub fn handle(&self) -> Handle {
        self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle was made once, and this is its kind's function.
        unsafe { self.1(self.0) };
    }
}

/// Looks for the names in the file, since loading it brings in a hundred other libraries.
fn inspect(path: &Path, with_gpu: bool) -> Result<(), String> {
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    match read_names(&bytes)? {
        Some(major) if with_gpu => check_built_for(major),
        _ => Ok(()),
    }
}

/// Refuses a file that lacks a function. Gives the major version of CUDA that it was built for, if it says.
fn read_names(bytes: &[u8]) -> Result<Option<u32>, String> {
    if !bytes.starts_with(b"\x7fELF") {
        return Err("not a shared library".into());
    }
    let texts = || bytes.split(|&byte| byte == 0);
    let names = Vec::from_iter(texts().filter(|name| name.starts_with(b"nixl_capi_")));
    match SYMBOLS.iter().find(|symbol| !names.contains(&symbol.as_bytes())) {
        Some(_) if names.is_empty() => return Err("not NIXL's C API".into()),
        Some(symbol) => return Err(format!("too old: it lacks {symbol}")),
        None => {}
    }
    Ok(texts().find_map(cuda_of_wheel))
}

/// No call tells which CUDA it was built for, but a wheel's library has a search path such as
/// `$ORIGIN/../nixl_cu13.libs`.
fn cuda_of_wheel(text: &[u8]) -> Option<u32> {
    let search_path = str::from_utf8(text.strip_prefix(b"$ORIGIN")?).ok()?;
    search_path.split_once("/nixl_cu")?.1.split_once(".libs")?.0.parse().ok()
}

fn spec(with_gpu: bool) -> LibrarySpec {
    if with_gpu && check_built_for(13).is_err() {
        return LibrarySpec { install: "pip install --no-deps nixl-cu12", ..NIXL };
    }
    NIXL
}

/// The file behind a path, or behind the bare name that only the loader can resolve.
fn locate(path: &Path) -> Result<PathBuf, String> {
    if path != Path::new(NIXL.file) {
        return Ok(path.into());
    }
    let function = bind(Library::open(path)?)?.destroy_agent;
    file_of(function as *const c_void).ok_or_else(|| "the loader does not say which file it is".into())
}

fn find() -> Result<PathBuf, String> {
    let with_gpu = gpu::is_in_use();
    spec(with_gpu).find(|path| {
        let path = locate(path)?;
        inspect(&path, with_gpu).map(|()| path)
    })
}

/// Whether LIBFABRIC can be the default on this machine. It loads the plugin.
pub(crate) fn check_libfabric() -> Result<(), String> {
    Backend::Libfabric.check_plugin(&find()?)
}

pub(super) fn survey() -> Result<String, String> {
    let backend = Backend::named()?;
    let path = find()?;
    match backend {
        Some(backend) => backend.check_plugin(&path).map(|()| format!("{}, with {backend}", describe(&path))),
        None => Ok(describe(&path)),
    }
}

/// The path, after the wheel's name and version if pip has left them beside its folder.
fn describe(path: &Path) -> String {
    let wheel = || {
        let folder = path.parent()?;
        let prefix = format!("{}-", folder.file_name()?.to_str()?.split('.').nth(1)?);
        let mut names = fs::read_dir(folder.parent()?).ok()?.flatten().flat_map(|it| it.file_name().into_string());
        names.find_map(|name| Some(format!("NIXL {}, ", name.strip_prefix(&prefix)?.strip_suffix(".dist-info")?)))
    };
    format!("{}{}", wheel().unwrap_or_default(), path.display())
}

static API: OnceLock<Result<Api, String>> = OnceLock::new();

pub(super) fn is_loaded() -> bool {
    API.get().is_some()
}

/// Loads the library at its first use.
pub(super) fn load(setup: &Setup) -> Result<&'static Api> {
    let api = API.get_or_init(|| {
        setup.prepare_environment();
        let (api, path) = spec(setup.has_gpu()).find(|path| {
            let path = locate(path)?;
            inspect(&path, setup.has_gpu())?;
            Ok((bind(Library::open(&path)?)?, path))
        })?;
        // UCX's plugin may be built into the library.
        if setup.backend != Backend::Ucx {
            setup.backend.check_plugin(&path)?;
        }
        Ok(api)
    });
    api.as_ref().map_err(|lack| Kind::Device.error(lack.clone()))
}

#[cfg(test)]
mod fuzz {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::{SYMBOLS, read_names};

    proptest! {
        #[test]
        fn a_file_is_taken_only_with_every_function_whatever_else_it_holds(
            noise: Vec<u8>,
            near_misses in "(\\$ORIGIN[/.]{0,4}(nixl_cu([a-z]{0,2}|[1-9]{11,24})(\\.libs)?)?\\x00\
                            |nixl_capi_[a-z]{0,4}\\x00){0,4}",
            major: Option<u32>,
            missing: Option<Index>,
        ) {
            let mut symbols = SYMBOLS.to_vec();
            let missing = missing.map(|index| symbols.remove(index.index(SYMBOLS.len())));
            let search_path = major.map_or(String::new(), |major| format!("$ORIGIN/../nixl_cu{major}.libs"));
            let texts = format!("\0{near_misses}{}\0{search_path}", symbols.join("\0"));
            let file = [&b"\x7fELF"[..], &noise, texts.as_bytes()].concat();
            let expected = missing.map_or(Ok(major), |symbol| Err(format!("too old: it lacks {symbol}")));
            prop_assert_eq!(read_names(&file), expected);
            prop_assert_eq!(read_names(&file[1..]), Err("not a shared library".into()));
        }
    }
}
