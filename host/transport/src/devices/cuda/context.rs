//! The context on one card.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUcontext, CUctx_flags, CUdevice, CUdevice_attribute as Attribute, CUresult};
use parking_lot::Mutex;
use rdt_core::{Error, Result, refuse};

use super::cards::{self, Card};
use super::driver::{self, Failure, call};

/// By default a thread spins while it waits for a stream, and there may be more streams than cores.
const SCHEDULING: u32 = CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32;

/// A card's primary context, which other CUDA libraries in the process share. Whatever lives in it holds it.
///
/// The driver keeps a current context per thread. Each method of the device's traits enters this one first,
/// and the types below them rely on that.
pub(crate) struct Context {
    pub device: CUdevice,
    pub uuid: String,
    /// Whether the card's slabs can be made for GPUDirect RDMA.
    pub has_rdma: bool,
    pub has_fabric_handles: bool,
    raw: CUcontext,
}

// SAFETY: a context may be current on any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Opens the context, and enters it.
    pub fn open(ordinal: u32) -> Result<Arc<Self>> {
        let count = cards::count()?;
        if ordinal >= count {
            refuse!(NoDevice, "there is no card {ordinal}: the CUDA driver has {count}");
        }
        let (device, Card { uuid, .. }) = cards::inspect(ordinal)?;
        let has_rdma = supports(device, Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)?;
        let has_fabric_handles = supports(device, Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)?;

        // Only the first to open it sets its flags, and nobody uses it before then.
        static OPENING: Mutex<()> = Mutex::new(());
        let _opening = OPENING.lock();
        let mut raw = ptr::null_mut();
        let mut flags = 0;
        let mut is_open = 0;
        // SAFETY: the driver has started, and the pointers are to locals.
        unsafe {
            call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_open))?;
            if is_open == 0 {
                call!(cuDevicePrimaryCtxSetFlags_v2(device, SCHEDULING))?;
            }
            call!(cuDevicePrimaryCtxRetain(&mut raw, device)).map_err(|failure| refused(device, failure))?;
        }
        let context = Self { device, uuid, has_rdma, has_fabric_handles, raw };
        context.enter()?;
        if is_open == 0 {
            synchronize_memory_operations()?;
        }
        Ok(Arc::new(context))
    }

    /// Makes the context current on this thread.
    pub fn enter(&self) -> Result<(), Failure> {
        // SAFETY: the context is retained until `self` is dropped.
        unsafe { call!(cuCtxSetCurrent(self.raw)) }
    }

    /// Of the card's memory, whichever processes use it.
    pub fn free_and_total_bytes(&self) -> Result<(u64, u64), Failure> {
        let mut free = 0;
        let mut total = 0;
        self.enter()?;
        // SAFETY: the pointers are to locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok((free as u64, total as u64))
    }

    /// Frees something for a `Drop`, on any thread. A failure is logged, and the run goes on.
    pub fn free(&self, free: impl FnOnce() -> Result<(), Failure>) {
        if let Err(failure) = self.enter().and(free()) {
            tracing::warn!("a CUDA resource may not have been freed: {failure}");
        }
    }
}

/// How a driver answers about something that is newer than itself.
fn is_unknown(failure: Failure) -> bool {
    matches!(failure.code, CUresult::CUDA_ERROR_INVALID_VALUE | CUresult::CUDA_ERROR_NOT_SUPPORTED)
}

fn supports(device: CUdevice, feature: Attribute) -> Result<bool, Failure> {
    match cards::attribute(device, feature) {
        Err(failure) if is_unknown(failure) => Ok(false),
        answer => Ok(answer? != 0),
    }
}

/// Sets `CU_CTX_SYNC_MEMOPS` on the current context. UCX needs it, and would set it while other threads use the card,
/// which can deadlock. It changes only the driver's synchronous copies, and the device makes none.
fn synchronize_memory_operations() -> Result<(), Failure> {
    // It came with CUDA 12.1, as the flag did.
    if !driver::exports("cuCtxSetFlags") {
        return Ok(());
    }
    // SAFETY: the symbol is there, and it takes no pointer.
    let code = unsafe { sys::cuCtxSetFlags(SCHEDULING | CUctx_flags::CU_CTX_SYNC_MEMOPS as u32) };
    match driver::check("cuCtxSetFlags", code) {
        Err(failure) if is_unknown(failure) => Ok(()),
        outcome => outcome,
    }
}

/// The driver's error does not say when the card's compute mode is what keeps a process out.
fn refused(device: CUdevice, failure: Failure) -> Error {
    match cards::attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) {
        Ok(0) | Err(_) => failure.into(),
        Ok(_) => Error::from(failure).about("the card's compute mode admits one process or none (see nvidia-smi -c)"),
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this pairs with the retain in `open`, and nothing that lives in the context is left.
        self.free(|| unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) });
    }
}
