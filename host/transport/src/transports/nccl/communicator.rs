//! A communicator of a pair or of a group. The card's context must be current for each call.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::ptr;

use cudarc::nccl::sys::{ncclComm_t, ncclConfig_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};
use rdt_core::numeric::Reduction;
use rdt_core::plan::CollectiveKind;
use rdt_core::tensor::Dtype;
use rdt_core::work::NcclCollective;
use rdt_core::{Kind, Result};

use super::api::{self, Api, IN_PROGRESS, SUCCESS, call};
use crate::devices::cuda::queue::Queue;
use crate::transports::Side;

/// What the ranks meet by. It is good for one communicator.
pub(super) type Id = [u8; size_of::<ncclUniqueId>()];

/// One send or receive of device memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    pub side: Side,
    pub address: u64,
    pub len: u64,
}

/// Dropping it aborts it: its kernels stop waiting and end over junk, and so may the peer's. That blocks, perhaps
/// until every kernel on the card has ended.
pub(super) struct Communicator {
    api: &'static Api,
    raw: ncclComm_t,
    /// The other rank, if there are two.
    peer: c_int,
}

// SAFETY: any thread may use a communicator, one at a time.
unsafe impl Send for Communicator {}

pub(super) fn library() -> Result<&'static Api> {
    api::load().map_err(|lack| Kind::Device.error(lack))
}

pub(super) fn new_id() -> Result<Id> {
    let api = library()?;
    let mut id = ncclUniqueId { internal: [0; _] };
    // SAFETY: the pointer is to a local.
    unsafe { call!(api, ncclGetUniqueId(&mut id)) }?;
    Ok(id.internal.map(|byte| byte.to_ne_bytes()[0]))
}

/// What all ranks must ask for alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub blocking: bool,
    /// The most that a kernel may have. `None` leaves it to NCCL.
    pub blocks: Option<u32>,
    /// Whatever other networks there are, unless the user has named one.
    pub by_sockets: bool,
}

/// `NCCL_CONFIG_INITIALIZER`, which cudarc lacks, with the settings.
fn config(Settings { blocking, blocks, by_sockets }: Settings) -> ncclConfig_t {
    const UNSET: c_int = c_int::MIN;
    ncclConfig_t {
        size: size_of::<ncclConfig_t>(),
        magic: 0xcafe_beef,
        version: api::OLDEST as _,
        blocking: blocking.into(),
        cgaClusterSize: UNSET,
        minCTAs: UNSET,
        maxCTAs: blocks.map_or(UNSET, |blocks| blocks as c_int),
        netName: if by_sockets { c"Socket".as_ptr() } else { ptr::null() },
        splitShare: UNSET,
        trafficClass: UNSET,
        commName: ptr::null(),
        collnetEnable: UNSET,
        CTAPolicy: UNSET,
        shrinkShare: UNSET,
        nvlsCTAs: UNSET,
    }
}

impl Communicator {
    /// Puts a communicator in `place`, even if the call fails after making one: the caller chooses where to block.
    pub fn join(place: &mut Option<Self>, id: &Id, (rank, size): (u32, u32), settings: Settings) -> Result<()> {
        let api = library()?;
        let mut raw = ptr::null_mut();
        let mut config = config(settings);
        let id = ncclUniqueId { internal: id.map(|byte| c_char::from_ne_bytes([byte])) };
        // SAFETY: the pointers are to locals, which the library is done with when it returns.
        let begun =
            unsafe { call!(api, ncclCommInitRankConfig(&mut raw, size as c_int, id, rank as c_int, &mut config)) };
        *place = (!raw.is_null()).then(|| Self { api, raw, peer: (rank == 0).into() });
        begun
    }

    /// Whether the last call has been carried out, so that its kernel is on the stream and another call may follow.
    pub fn is_ready(&mut self) -> Result<bool> {
        let mut state = SUCCESS;
        // SAFETY: the communicator is live, and the pointer is to a local of the enum's size.
        unsafe { call!(self.api, ncclCommGetAsyncError(self.raw, (&raw mut state).cast())) }?;
        self.api.check("the communicator failed", state).map(|()| state != IN_PROGRESS)
    }

    /// Issues one group. Its owner keeps the queue and the memory until the kernel has run.
    pub fn group(&mut self, messages: &[Message], queue: &Queue) -> Result<()> {
        let &mut Self { api, raw, peer } = self;
        let stream = queue.raw.cast();
        let bytes = ncclDataType_t::ncclUint8;
        let issue = |&Message { side, address, len }: &Message| {
            let address = ptr::without_provenance_mut(address as usize);
            let len = len as usize;
            // SAFETY: the handles are live, and only device memory is touched.
            unsafe {
                match side {
                    Side::Send => call!(api, ncclSend(address, len, bytes, peer, raw, stream)),
                    Side::Receive => call!(api, ncclRecv(address, len, bytes, peer, raw, stream)),
                }
            }
        };
        // SAFETY: a group that was started is ended whatever fails, on the same thread.
        unsafe {
            call!(api, ncclGroupStart())?;
            let issued = messages.iter().try_for_each(issue);
            issued.and(call!(api, ncclGroupEnd()))
        }
    }

    /// Issues a collective on the pool that starts at `base`, on the same terms.
    pub fn collective(&mut self, part: &NcclCollective, base: u64, queue: &Queue) -> Result<()> {
        let &mut Self { api, raw, .. } = self;
        let stream = queue.raw.cast();
        // NCCL does not touch the buffer that a rank has no use for.
        let input = if part.input.is_empty() { &part.output } else { &part.input };
        let output = if part.output.is_empty() { input } else { &part.output };
        let [from, to] = [input, output].map(|range| ptr::without_provenance_mut((base + range.start) as usize));
        let dtype = if part.reduction.is_some() { part.dtype } else { Dtype::U8 };
        let count = (input.end - input.start).min(output.end - output.start) as usize / dtype.size();
        let (dtype, op, root) = (data_type(dtype), operation(part.reduction), part.root as c_int);
        // SAFETY: the handles are live, and only device memory is touched.
        unsafe {
            match part.kind {
                CollectiveKind::AllReduce => call!(api, ncclAllReduce(from, to, count, dtype, op, raw, stream)),
                CollectiveKind::Reduce => call!(api, ncclReduce(from, to, count, dtype, op, root, raw, stream)),
                CollectiveKind::ReduceScatter => call!(api, ncclReduceScatter(from, to, count, dtype, op, raw, stream)),
                CollectiveKind::Broadcast => call!(api, ncclBroadcast(from, to, count, dtype, root, raw, stream)),
                CollectiveKind::AllGather => call!(api, ncclAllGather(from, to, count, dtype, raw, stream)),
                other => unreachable!("{} is not left to NCCL", other.name()),
            }
        }
    }
}

fn data_type(dtype: Dtype) -> ncclDataType_t {
    match dtype {
        Dtype::I8 => ncclDataType_t::ncclInt8,
        Dtype::U8 => ncclDataType_t::ncclUint8,
        Dtype::I32 => ncclDataType_t::ncclInt32,
        Dtype::U32 => ncclDataType_t::ncclUint32,
        Dtype::I64 => ncclDataType_t::ncclInt64,
        Dtype::U64 => ncclDataType_t::ncclUint64,
        Dtype::F16 => ncclDataType_t::ncclFloat16,
        Dtype::BF16 => ncclDataType_t::ncclBfloat16,
        Dtype::F32 => ncclDataType_t::ncclFloat32,
        Dtype::F64 => ncclDataType_t::ncclFloat64,
        other => unreachable!("{other} is not left to NCCL"),
    }
}

fn operation(reduction: Option<Reduction>) -> ncclRedOp_t {
    match reduction {
        None | Some(Reduction::Sum) => ncclRedOp_t::ncclSum,
        Some(Reduction::Prod) => ncclRedOp_t::ncclProd,
        Some(Reduction::Min) => ncclRedOp_t::ncclMin,
        Some(Reduction::Max) => ncclRedOp_t::ncclMax,
        Some(Reduction::Avg) => ncclRedOp_t::ncclAvg,
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: it is aborted once, and no other thread is using it.
        if let Err(error) = unsafe { call!(self.api, ncclCommAbort(self.raw)) } {
            tracing::warn!(%error, "a communicator may not have been freed");
        }
    }
}
