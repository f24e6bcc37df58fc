//! Finds the library, and its entry points.
//!
//! cudarc's own functions load only names such as `libnccl.so`, which pip's wheel lacks, and panic when they fail.
//! So the calls go through pointers, with cudarc's types, and the compiler holds each against cudarc's signature.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::OnceLock;

use cudarc::nccl::sys::{
    self, cudaStream_t, ncclComm_t, ncclConfig_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId,
};
use rdt_core::{Result, refuse};

use crate::devices::cuda::check_built_for;
use crate::os::library::{Library, LibrarySpec, file_of};

/// Before 2.27, a group that is in progress lives in its caller's thread, so a thread can have only one.
pub(super) const OLDEST: c_int = 22_700;

/// The library's texts lie in its first few MiB, and hundreds more of kernels follow.
const TEXTS_END: u64 = 16 << 20;

const SPEC: LibrarySpec = LibrarySpec {
    name: "NCCL 2.27 or later",
    variable: "RDT_NCCL_LIBRARY",
    file: "libnccl.so.2",
    wheels: &["nvidia/nccl/lib"],
    install: "pip install nvidia-nccl-cu12",
};

/// An `ncclResult_t`. A newer library may give a value that cudarc's enum cannot hold.
pub(super) type Code = c_uint;
pub(super) const SUCCESS: Code = ncclResult_t::ncclSuccess as Code;
pub(super) const IN_PROGRESS: Code = ncclResult_t::ncclInProgress as Code;

macro_rules! entry_points {
    ($($name:ident($($argument:ty),*);)*) => {
        pub(super) struct Api {
            /// Its version and where it was found.
            pub description: String,
            $(pub $name: unsafe extern "C" fn($($argument),*) -> Code,)*
            ncclGetErrorString: unsafe extern "C" fn(Code) -> *const c_char,
            ncclGetLastError: unsafe extern "C" fn(ncclComm_t) -> *const c_char,
        }

        $(const _: unsafe fn($($argument),*) -> ncclResult_t = sys::$name;)*
        const _: unsafe fn(ncclResult_t) -> *const c_char = sys::ncclGetErrorString;
        const _: unsafe fn(ncclComm_t) -> *const c_char = sys::ncclGetLastError;

        impl Api {
            fn bind(library: Library) -> Result<Self, String> {
                // SAFETY: the types are those of cudarc's bindings.
                unsafe {
                    Ok(Self {
                        description: String::new(),
                        $($name: library.function(stringify!($name))?,)*
                        ncclGetErrorString: library.function("ncclGetErrorString")?,
                        ncclGetLastError: library.function("ncclGetLastError")?,
                    })
                }
            }
        }
    };
}

entry_points! {
    ncclGetVersion(*mut c_int);
    ncclGetUniqueId(*mut ncclUniqueId);
    ncclCommInitRankConfig(*mut ncclComm_t, c_int, ncclUniqueId, c_int, *mut ncclConfig_t);
    ncclCommGetAsyncError(ncclComm_t, *mut ncclResult_t);
    ncclCommAbort(ncclComm_t);
    ncclGroupStart();
    ncclGroupEnd();
    ncclSend(*const c_void, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t);
    ncclRecv(*mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t);
    ncclAllReduce(*const c_void, *mut c_void, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t);
    ncclReduce(*const c_void, *mut c_void, usize, ncclDataType_t, ncclRedOp_t, c_int, ncclComm_t, cudaStream_t);
    ncclReduceScatter(*const c_void, *mut c_void, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t);
    ncclBroadcast(*const c_void, *mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t);
    ncclAllGather(*const c_void, *mut c_void, usize, ncclDataType_t, ncclComm_t, cudaStream_t);
}

/// Makes a call, which is unsafe. It may succeed, or be in progress.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $api.check(stringify!($name), ($api.$name)($($argument),*))
    };
}
pub(super) use call;

pub(super) fn load() -> Result<&'static Api, String> {
    static API: OnceLock<Result<Api, String>> = OnceLock::new();
    API.get_or_init(|| SPEC.find(Api::open)).as_ref().map_err(String::clone)
}

impl Api {
    fn open(path: &Path) -> Result<Self, String> {
        let api = Self::bind(Library::open(path)?)?;
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(api, ncclGetVersion(&mut version)) }.map_err(|error| error.message().to_owned())?;
        // Up to 2.8 the minor version had one digit.
        let scale = if version < 10_000 { 1000 } else { 10_000 };
        let spelt = format!("{}.{}.{}", version / scale, version % scale / 100, version % 100);
        if version < OLDEST {
            return Err(format!("too old: it is {spelt}"));
        }
        if let Some(major) = api.built_for() {
            check_built_for(major)?;
        }
        Ok(Self { description: format!("NCCL {spelt} ({})", path.display()), ..api })
    }

    /// The major version of CUDA that it was built for. No call gives that.
    fn built_for(&self) -> Option<u32> {
        cuda_in_texts(File::open(file_of(self.ncclGetVersion as *const c_void)?).ok()?)
    }

    pub fn check(&self, call: &str, code: Code) -> Result<()> {
        if code == SUCCESS || code == IN_PROGRESS {
            return Ok(());
        }
        // SAFETY: both give static C strings, and the second needs no communicator.
        let [meaning, warning] = unsafe {
            [(self.ncclGetErrorString)(code), (self.ncclGetLastError)(std::ptr::null_mut())]
                .map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        match warning.trim() {
            "" => refuse!(Device, "{call}: {meaning}"),
            warning => refuse!(Device, "{call}: {meaning}; NCCL's last warning was: {warning}"),
        }
    }
}

/// The major version of CUDA in a text such as `NCCL version 2.27.7+cuda13.0`, which the library's file has.
fn cuda_in_texts(file: impl Read) -> Option<u32> {
    let mut texts = BufReader::new(file.take(TEXTS_END)).split(0).map_while(Result::ok);
    texts.find_map(|text| {
        let version = str::from_utf8(text.strip_prefix(b"NCCL version ")?).ok()?;
        version.split_once("+cuda")?.1.split('.').next()?.parse().ok()
    })
}

#[cfg(test)]
mod fuzz {
    use proptest::prelude::*;

    use super::cuda_in_texts;

    proptest! {
        #[test]
        fn the_version_of_cuda_is_found_behind_any_bytes_and_any_texts_that_have_none(
            noise: Vec<u8>,
            near_misses in "(NCCL version [0-9.]{0,8}(\\+cuda([a-z.][0-9]{0,2}|[1-9]{11,24})?)?\\x00){0,4}",
            major: u32,
        ) {
            let mut file = [&noise[..], b"\0", near_misses.as_bytes()].concat();
            prop_assert_eq!(cuda_in_texts(&file[..]), None);
            file.extend(format!("NCCL version 2.27.7+cuda{major}.0\0").bytes());
            prop_assert_eq!(cuda_in_texts(&file[..]), Some(major));
        }
    }
}
