//! What this transport needs of the CUDA driver, beyond what the `cuda` device does.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::without_provenance_mut;
use std::sync::LazyLock;

use rdt_core::{Kind, Result, refuse};
use serde::{Deserialize, Serialize};

use crate::devices::Device;
use crate::os::library::Library;

/// `CU_MEM_HANDLE_TYPE_FABRIC`.
const FABRIC: c_uint = 8;

struct Driver {
    count: unsafe extern "C" fn(*mut c_int) -> c_int,
    current_device: unsafe extern "C" fn(*mut c_int) -> c_int,
    synchronize: unsafe extern "C" fn() -> c_int,
    retain: unsafe extern "C" fn(*mut u64, *mut c_void) -> c_int,
    release: unsafe extern "C" fn(u64) -> c_int,
    export: unsafe extern "C" fn(*mut c_void, u64, c_uint, u64) -> c_int,
    import: unsafe extern "C" fn(*mut u64, *mut c_void, c_uint) -> c_int,
}

static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(|| {
    let library = Library::open(Path::new("libcuda.so.1"))?;
    // SAFETY: these are the types in `cuda.h`.
    unsafe {
        Ok(Driver {
            count: library.function("cuDeviceGetCount")?,
            current_device: library.function("cuCtxGetDevice")?,
            synchronize: library.function("cuCtxSynchronize")?,
            retain: library.function("cuMemRetainAllocationHandle")?,
            release: library.function("cuMemRelease")?,
            export: library.function("cuMemExportToShareableHandle")?,
            import: library.function("cuMemImportFromShareableHandle")?,
        })
    }
});

fn driver() -> Result<&'static Driver> {
    DRIVER.as_ref().map_err(|fault| Kind::Device.error(format!("NIXL cannot use this CUDA driver: {fault}")))
}

/// Whether this process has started a driver that has a card. It loads none.
pub(super) fn is_in_use() -> bool {
    // SAFETY: with this flag, no code is loaded or run.
    if unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null() {
        return false;
    }
    let mut cards = 0;
    // SAFETY: the pointer is to a local.
    driver().is_ok_and(|driver| unsafe { (driver.count)(&mut cards) } == 0) && cards > 0
}

/// The ordinal of the card whose context is current.
pub(super) fn current_card() -> Result<u64> {
    let mut card = 0;
    // SAFETY: the pointer is to a local.
    match unsafe { (driver()?.current_device)(&mut card) } {
        0 => Ok(card as u64),
        code => refuse!(Device, "cuCtxGetDevice: CUDA error {code}"),
    }
}

/// Waits for the copies that UCX has queued on streams of its own in the current context. After an error, a
/// context runs nothing more.
pub(super) fn settle() {
    if let Ok(driver) = driver() {
        // SAFETY: it takes nothing.
        unsafe { (driver.synchronize)() };
    }
}

/// What UCX would share a slab by. A process that can import it is in the exporter's IMEX domain.
#[derive(Serialize, Deserialize)]
pub(super) struct FabricHandle([u64; 8]);

impl FabricHandle {
    /// That of a pool's first slab, if it has one.
    pub fn of(pool: &dyn Device) -> Result<Option<Self>> {
        let driver = driver()?;
        let mut slab = 0;
        let mut shared = [0; 8];
        pool.enter()?;
        // SAFETY: the driver only looks the address up, and writes 64 bytes to `shared`. The handle is released once.
        unsafe {
            if (driver.retain)(&mut slab, without_provenance_mut(pool.address() as usize)) != 0 {
                return Ok(None);
            }
            let status = (driver.export)(shared.as_mut_ptr().cast(), slab, FABRIC, 0);
            (driver.release)(slab);
            Ok((status == 0).then_some(Self(shared)))
        }
    }

    pub fn opens_on(mut self, device: &dyn Device) -> Result<bool> {
        let driver = driver()?;
        let mut slab = 0;
        device.enter()?;
        // SAFETY: the pointers are to locals, and the handle is released once.
        unsafe {
            Ok((driver.import)(&mut slab, self.0.as_mut_ptr().cast(), FABRIC) == 0 && (driver.release)(slab) == 0)
        }
    }
}
