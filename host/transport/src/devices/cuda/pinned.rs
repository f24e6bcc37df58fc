//! Shared host memory that a card's copy engines and kernels can reach.
#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::driver::sys::CU_MEMHOSTREGISTER_DEVICEMAP;
use rdt_core::Result;

use super::context::Context;
use super::driver::call;
use super::queue::Queue;
use crate::devices::Pinned;
use crate::os::mapping::Mapping;

/// Its owner must see to it that no queued work uses it when it is dropped.
pub(super) struct Registered {
    context: Arc<Context>,
    mapping: Arc<Mapping>,
    /// Where kernels find it, which need not be where the host does.
    pub address: u64,
}

impl Registered {
    pub fn new(context: &Arc<Context>, mapping: Arc<Mapping>) -> Result<Self> {
        let host = mapping.start().cast();
        // SAFETY: the range stays mapped until after it is unregistered.
        unsafe { call!(cuMemHostRegister_v2(host, mapping.size(), CU_MEMHOSTREGISTER_DEVICEMAP)) }?;
        let mut registered = Self { context: context.clone(), mapping, address: 0 };
        let mut address = 0;
        // SAFETY: the range was just registered, and the other pointer is to a local.
        unsafe { call!(cuMemHostGetDevicePointer_v2(&mut address, host, 0)) }?;
        registered.address = address;
        Ok(registered)
    }

    /// Queues a copy from a device address. The range at `to` must lie in the mapping.
    pub fn download(&self, queue: &Queue, from: u64, to: u64, len: u64) -> Result<()> {
        // SAFETY: the range is pinned, and a mapping lends out no references to its bytes.
        unsafe { queue.download(from, self.at(to, len), len) }
    }

    /// Queues a copy to a device address. The range at `from` must lie in the mapping.
    pub fn upload(&self, queue: &Queue, from: u64, to: u64, len: u64) -> Result<()> {
        // SAFETY: as above.
        unsafe { queue.upload(self.at(from, len), to, len) }
    }

    fn at(&self, offset: u64, len: u64) -> *mut u8 {
        assert!(offset + len <= self.mapping.size() as u64);
        self.mapping.start().wrapping_add(offset as usize)
    }

    pub fn is_in(&self, context: &Arc<Context>) -> bool {
        Arc::ptr_eq(&self.context, context)
    }
}

impl Pinned for Registered {
    fn mapping(&self) -> &Mapping {
        &self.mapping
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: this is the address that `new` registered.
        self.context.free(|| unsafe { call!(cuMemHostUnregister(self.mapping.start().cast())) });
    }
}
