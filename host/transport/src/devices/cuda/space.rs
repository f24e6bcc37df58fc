//! A reserved range of device addresses that slabs back from its start: this worker's pool, or a window on a peer's.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags, CUmemAllocationHandleType,
    CUmemAllocationHandleType_enum, CUmemAllocationProp, CUmemAllocationProp_st__bindgen_ty_1 as AllocationFlags,
    CUmemAllocationType, CUmemGenericAllocationHandle, CUmemLocation, CUmemLocationType, CUresult,
};
use parking_lot::Mutex;
use rdt_core::error::Size;
use rdt_core::work::SLAB_GRAIN;
use rdt_core::{Kind, Result, refuse};
use rustix::io::{FdFlags, fcntl_setfd};

use super::context::Context;
use super::driver::{Failure, call};
use crate::devices::{Slab, Window};

const DESCRIPTOR: CUmemAllocationHandleType = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
const DESCRIPTOR_AND_FABRIC: CUmemAllocationHandleType =
    CUmemAllocationHandleType_enum(DESCRIPTOR.0 | CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC.0);

/// Its owner must see to it that no queued work uses it when it is dropped: unmapping does not always wait.
pub(crate) struct AddressSpace {
    context: Arc<Context>,
    pub base: u64,
    pub capacity: u64,
    /// Moves only once a slab is ready for use.
    mapped: AtomicU64,
    /// In the order of their addresses.
    slabs: Mutex<Vec<Mapping>>,
}

impl AddressSpace {
    /// Reserves `capacity` bytes, rounded up to whole slabs.
    pub fn reserve(context: &Arc<Context>, capacity: u64) -> Result<Self> {
        let Some(capacity) = capacity.max(1).checked_next_multiple_of(SLAB_GRAIN) else {
            refuse!(OutOfMemory, "a pool of {} is too large to address", Size(capacity));
        };
        let mut grain = 0;
        let mut base = 0;
        let least = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the pointers are to locals.
        unsafe { call!(cuMemGetAllocationGranularity(&mut grain, &shareable(context), least)) }?;
        if !SLAB_GRAIN.is_multiple_of(grain as u64) {
            refuse!(Device, "the card's pages of {} do not divide slabs of {}", Size(grain as u64), Size(SLAB_GRAIN));
        }
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAddressReserve(&mut base, capacity as usize, SLAB_GRAIN as usize, 0, 0)) }?;
        Ok(Self { context: context.clone(), base, capacity, mapped: AtomicU64::new(0), slabs: Mutex::default() })
    }

    pub fn is_in(&self, context: &Arc<Context>) -> bool {
        Arc::ptr_eq(&self.context, context)
    }

    /// Refuses work that goes as far as `reach`, unless that much is mapped.
    pub fn check(&self, reach: u64) -> Result<()> {
        let mapped = self.mapped();
        if reach > mapped {
            refuse!(OutOfBounds, "a view reaches byte {reach} of a cuda pool that has {mapped} mapped");
        }
        Ok(())
    }

    /// Adds a slab of fresh memory. `clear` gets its address, and must leave no work on it, even if it fails.
    pub fn back(&self, len: u64, clear: impl FnOnce(u64) -> Result<()>) -> Result<()> {
        let offset = self.mapped();
        self.check_next(offset, len)?;
        let mapping = Mapping::new(Physical::create(&self.context, len)?, self.base + offset, len)?;
        clear(mapping.address)?;
        self.publish(mapping);
        Ok(())
    }

    pub fn export(&self, offset: u64) -> Result<Slab> {
        let (handle, address, len) = {
            let slabs = self.slabs.lock();
            match slabs.get(slabs.partition_point(|slab| slab.address - self.base + slab.len <= offset)) {
                Some(slab) => (slab.memory.handle, slab.address, slab.len),
                None => refuse!(OutOfBounds, "no slab of the cuda pool holds byte {offset}"),
            }
        };
        let mut raw: c_int = -1;
        // SAFETY: slabs last as long as `self`. For this handle type, the driver writes a new descriptor to `raw`.
        let descriptor = unsafe {
            if let Err(failure) = call!(cuMemExportToShareableHandle((&raw mut raw).cast(), handle, DESCRIPTOR, 0)) {
                // The driver's code does not tell a lack of descriptors from other causes, and other threads may have
                // closed a few since.
                crate::os::ulimit::require_descriptors("the CUDA driver", 16)?;
                return Err(failure.into());
            }
            OwnedFd::from_raw_fd(raw)
        };
        // A child that inherited the descriptor would keep the slab's memory alive.
        fcntl_setfd(&descriptor, FdFlags::CLOEXEC)
            .map_err(|cause| Kind::Device.error(format!("the descriptor of a cuda slab: {cause}")))?;
        Ok(Slab { offset: address - self.base, len, descriptor })
    }

    fn check_next(&self, offset: u64, len: u64) -> Result<()> {
        let mapped = self.mapped();
        if offset != mapped || len == 0 || !len.is_multiple_of(SLAB_GRAIN) || len > self.capacity - offset {
            let capacity = self.capacity;
            refuse!(Invalid, "a slab of {len} bytes at {offset} cannot follow {mapped} of a cuda pool's {capacity}");
        }
        Ok(())
    }

    /// Two threads cannot get here for one offset, because the driver refuses to map an address twice.
    fn publish(&self, mapping: Mapping) {
        let len = mapping.len;
        self.slabs.lock().push(mapping);
        self.mapped.fetch_add(len, Ordering::Release);
    }
}

impl Window for AddressSpace {
    fn mapped(&self) -> u64 {
        self.mapped.load(Ordering::Acquire)
    }

    fn attach(&self, slab: Slab) -> Result<()> {
        self.check_next(slab.offset, slab.len)?;
        self.context.enter()?;
        let mut handle = 0;
        // The driver takes the descriptor's value in place of a pointer, and leaves it for us to close.
        let descriptor = ptr::without_provenance_mut(slab.descriptor.as_raw_fd() as usize);
        // SAFETY: the descriptor is open, and the pointer is to a local.
        unsafe { call!(cuMemImportFromShareableHandle(&mut handle, descriptor, DESCRIPTOR)) }?;
        let memory = Physical { context: self.context.clone(), handle };
        self.publish(Mapping::new(memory, self.base + slab.offset, slab.len)?);
        Ok(())
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        self.slabs.get_mut().clear();
        // SAFETY: this is the range that `reserve` got, and nothing is mapped in it.
        self.context.free(|| unsafe { call!(cuMemAddressFree(self.base, self.capacity as usize)) });
    }
}

/// One reference to a slab's memory, which lasts until every process has let go of it.
struct Physical {
    context: Arc<Context>,
    handle: CUmemGenericAllocationHandle,
}

impl Physical {
    /// With a fabric handle too where the card allows one, since UCX shares a slab by nothing else.
    fn create(context: &Arc<Context>, len: u64) -> Result<Self> {
        let create = |handle_types| {
            let mut handle = 0;
            let properties = CUmemAllocationProp { requestedHandleTypes: handle_types, ..shareable(context) };
            // SAFETY: the pointers are to locals.
            unsafe { call!(cuMemCreate(&mut handle, len as usize, &properties, 0)) }?;
            Ok::<_, Failure>(Self { context: context.clone(), handle })
        };
        if context.has_fabric_handles {
            match create(DESCRIPTOR_AND_FABRIC) {
                // The card says nothing of whether the user has an IMEX channel.
                Err(failure) if failure.code != CUresult::CUDA_ERROR_OUT_OF_MEMORY => {}
                outcome => return Ok(outcome?),
            }
        }
        Ok(create(DESCRIPTOR)?)
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        // SAFETY: the handle was created or imported once, and is released once.
        self.context.free(|| unsafe { call!(cuMemRelease(self.handle)) });
    }
}

struct Mapping {
    memory: Physical,
    address: u64,
    len: u64,
}

impl Mapping {
    /// Maps the memory for this context's card, on whichever card it lies.
    fn new(memory: Physical, address: u64, len: u64) -> Result<Self> {
        // SAFETY: `check_next` has placed the range inside the reservation.
        unsafe { call!(cuMemMap(address, len as usize, 0, memory.handle, 0)) }?;
        let mapping = Self { memory, address, len };
        let access = CUmemAccessDesc {
            location: card(&mapping.memory.context),
            flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the range was just mapped, and the pointer is to one local descriptor.
        unsafe { call!(cuMemSetAccess(address, len as usize, &access, 1)) }?;
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole range that `new` mapped.
        self.memory.context.free(|| unsafe { call!(cuMemUnmap(self.address, self.len as usize)) });
    }
}

fn card(context: &Context) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: context.device }
}

/// Memory on the context's card that can be exported as a descriptor, and registered for RDMA if the card allows.
fn shareable(context: &Context) -> CUmemAllocationProp {
    let for_rdma = context.has_rdma.into();
    CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: DESCRIPTOR,
        location: card(context),
        win32HandleMetaData: ptr::null_mut(),
        allocFlags: AllocationFlags { compressionType: 0, gpuDirectRDMACapable: for_rdma, usage: 0, reserved: [0; 4] },
    }
}
