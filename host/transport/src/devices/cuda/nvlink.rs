//! Which cards NVLink joins. The driver says only that they have peer access, so NVML is asked.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use crate::os::library::Library;

type Handle = *mut c_void;

const SUCCESS: c_int = 0;
/// `NVML_P2P_CAPS_INDEX_NVLINK`, and the `NVML_P2P_STATUS_OK` that it gives for cards that are joined.
const NVLINK: c_int = 2;
const JOINED: c_int = 0;

/// For each card, by its UUID, the others that NVLink leads to. `None` if NVML is absent or cannot tell.
pub(super) fn neighbours(uuids: &[&str]) -> Option<Vec<Vec<String>>> {
    let library = Library::open(Path::new("libnvidia-ml.so.1")).ok()?;
    // SAFETY: the types are those of `nvml.h`, and each pointer is to a local or is one of NVML's own handles.
    unsafe {
        let start: unsafe extern "C" fn() -> c_int = library.function("nvmlInit_v2").ok()?;
        let find: unsafe extern "C" fn(*const c_char, *mut Handle) -> c_int =
            library.function("nvmlDeviceGetHandleByUUID").ok()?;
        let p2p_status: unsafe extern "C" fn(Handle, Handle, c_int, *mut c_int) -> c_int =
            library.function("nvmlDeviceGetP2PStatus").ok()?;
        if start() != SUCCESS {
            return None;
        }
        let mut handles = vec![ptr::null_mut(); uuids.len()];
        for (uuid, handle) in uuids.iter().zip(&mut handles) {
            if find(CString::new(*uuid).ok()?.as_ptr(), handle) != SUCCESS {
                return None;
            }
        }
        let mut neighbours = vec![Vec::new(); uuids.len()];
        for (own, &handle) in handles.iter().enumerate() {
            for other in (0..uuids.len()).filter(|&other| other != own) {
                let mut status = JOINED;
                // Cards that have no NVLink may refuse the request.
                if p2p_status(handle, handles[other], NVLINK, &mut status) == SUCCESS && status == JOINED {
                    neighbours[own].push(uuids[other].into());
                }
            }
        }
        Some(neighbours)
    }
}
