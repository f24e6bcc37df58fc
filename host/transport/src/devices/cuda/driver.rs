//! The driver's entry points, and their failures.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{fmt, ptr};

use cudarc::driver::sys::{self, CUresult};
use rdt_core::{Error, Kind};

/// cudarc panics on a call that the library lacks. [`call`] reaches only the names listed here, and
/// [`missing_symbol`] looks for them all, so that cannot happen.
macro_rules! entry_points {
    ($($name:ident)*) => {
        pub(crate) mod api {
            pub(crate) use cudarc::driver::sys::{$($name),*};
        }
        const SYMBOLS: &[&str] = &[$(stringify!($name)),*];
    };
}

entry_points! {
    cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString
    cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetUuid_v2 cuDeviceTotalMem_v2 cuDeviceGetAttribute
    cuDeviceCanAccessPeer cuDeviceGetPCIBusId cuMemGetInfo_v2
    cuDevicePrimaryCtxGetState
    cuDevicePrimaryCtxSetFlags_v2 cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxSetCurrent
    cuMemGetAllocationGranularity cuMemAddressReserve cuMemAddressFree cuMemCreate cuMemRelease
    cuMemMap cuMemUnmap cuMemSetAccess cuMemExportToShareableHandle cuMemImportFromShareableHandle
    cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost
    cuMemHostRegister_v2 cuMemHostGetDevicePointer_v2 cuMemHostUnregister
    cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamQuery cuStreamWaitEvent
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize
    cuMemsetD8Async cuMemcpyDtoDAsync_v2 cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2
    cuModuleLoadData cuModuleUnload cuModuleGetFunction cuLaunchKernel
}

/// Makes a driver call, which is unsafe, and gives `Result<(), Failure>`. The library must have been probed.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::devices::cuda::driver::check(stringify!($name), $crate::devices::cuda::driver::api::$name($($argument),*))
    };
}
pub(crate) use call;

/// Whether the loader finds a driver library.
pub(super) fn is_present() -> bool {
    // SAFETY: loading the driver runs its initialisers, which ask nothing of the process.
    unsafe { sys::is_culib_present() }
}

/// Whether the library, which must be present, exports `name`.
pub(super) fn exports(name: &str) -> bool {
    // SAFETY: as above, and the symbol is never used.
    unsafe { sys::culib().get::<*const ()>(name.as_bytes()).is_ok() }
}

/// The first entry point that the library, which must be present, lacks.
pub(super) fn missing_symbol() -> Option<&'static str> {
    SYMBOLS.iter().copied().find(|name| !exports(name))
}

pub(crate) fn check(call: &'static str, code: CUresult) -> Result<(), Failure> {
    if code == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(Failure { call, code }) }
}

/// A driver call that did not succeed.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    call: &'static str,
    pub code: CUresult,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = self.call.trim_end_matches("_v2");
        let mut name = ptr::null();
        let mut meaning = ptr::null();
        // SAFETY: on success, both pointers lead to static C strings.
        unsafe {
            match call!(cuGetErrorName(self.code, &mut name)).and(call!(cuGetErrorString(self.code, &mut meaning))) {
                Ok(()) => {
                    let [name, meaning] = [name, meaning].map(|text| CStr::from_ptr(text).to_string_lossy());
                    write!(f, "{call}: {name} ({meaning})")
                }
                Err(_) => write!(f, "{call}: CUDA error {}", self.code as u32),
            }
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = if failure.code == CUresult::CUDA_ERROR_OUT_OF_MEMORY { Kind::OutOfMemory } else { Kind::Device };
        kind.error(failure.to_string())
    }
}
