//! NIXL's C API, `libnixl_capi.so`: where it is, and the part of upstream's `wrapper.h` that is used here.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use rdt_core::{Kind, Result};

use super::{gpu, settings};
use crate::library::{Library, Sought};

const NIXL: Sought = Sought {
    name: "NIXL 1.5 or later",
    variable: "RDT_NIXL_LIBRARY",
    file: "libnixl_capi.so",
    wheels: &[".nixl_cu13.mesonpy.libs", ".nixl_cu12.mesonpy.libs"],
    install: "pip install --no-deps nixl-cu13",
};

/// The API does not tell its version. This came with 1.5, and is never called.
const SIGN_OF_AGE: &str = "nixl_capi_prep_mem_view_local";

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
    destroy_xfer_dlist(Handle);
    create_xfer_req(Handle, c_int, Handle, Handle, *const c_char, *mut Handle, Handle);
    post_xfer_req(Handle, Handle, Handle);
    get_xfer_status(Handle, Handle);
    release_xfer_req(Handle, Handle);
    destroy_xfer_req(Handle);
}

/// Looks for the names in the file, since loading it brings in a hundred other libraries.
fn inspect(path: &Path) -> Result<(), String> {
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    if !bytes.starts_with(b"\x7fELF") {
        return Err("not a shared library".into());
    }
    let names = Vec::from_iter(bytes.split(|&byte| byte == 0).filter(|name| name.starts_with(b"nixl_capi_")));
    match SYMBOLS.iter().find(|symbol| !names.contains(&symbol.as_bytes())) {
        Some(_) if names.is_empty() => Err("not NIXL's C API".into()),
        Some(symbol) => Err(format!("too old: it lacks {symbol}")),
        None => Ok(()),
    }
}

fn is_for_the_loader(path: &Path) -> bool {
    path == Path::new(NIXL.file)
}

pub(super) fn survey() -> Result<String, String> {
    let found = NIXL.find(|path| match is_for_the_loader(path) {
        true => Library::open(path).and_then(bind).map(|_| "on the loader's path".into()),
        false => inspect(path).map(|()| describe(path)),
    })?;
    gpu::check_loaded_driver().map(|()| found)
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

/// Loads the library at its first use. `with_gpu` says whether this process has a GPU's memory.
pub(super) fn load(with_gpu: bool) -> Result<&'static Api> {
    let api = API.get_or_init(|| {
        settings::prepare_environment(with_gpu);
        NIXL.find(|path| {
            if !is_for_the_loader(path) {
                inspect(path)?;
            }
            bind(Library::open(path)?)
        })
    });
    api.as_ref().map_err(|lack| Kind::Device.error(lack.clone()))
}
