//! From a fetch's sources and targets to its transfers.
//!
//! A tensor that is cast is read where it lies if its transport maps memory. Otherwise it lands in *staging* first.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::Result;
use crate::fabric::End;
use crate::id::{OpId, WorkerId};
use crate::message::{ChunkRequest, MOST_CHUNKS, ObjectRequest};
use crate::numeric::{Formula, Formulas};
use crate::tensor::{Chunk, CopyPlan, Layout};
use crate::work::{Memory, Transfer, TransportId};
use crate::worker::Worker;
use crate::worker::state::fetches::Fetch;
use crate::worker::state::transfers::Cast;
use crate::worker::value::Tensor;

/// Each chunk costs a round trip to the coordinator, so it is this many times the least that is relayed: 64 MiB.
const RELAYS_IN_A_CHUNK: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Plain,
    Borrowed,
    Staged,
}

/// Tensors that have this in common go in one transfer.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Route {
    from: Memory,
    to: Memory,
    transport: TransportId,
    way: Way,
}

impl Worker {
    /// The transport that a fetch must take, if any. The one that its object names is ignored if it cannot reach the
    /// driver, or another kind of memory that the guest has asked for.
    pub(super) fn named_transport(&self, fetch: &Fetch, from: End, to: End) -> Option<TransportId> {
        let fabric = &self.config.fabric;
        let applies = |&named: &TransportId| {
            to.0 != WorkerId::DRIVER && fabric.agree(from, to) || fabric.joining(from, to).any(|id| id == named)
        };
        fetch.transport.or(fetch.made().transport.filter(applies))
    }

    fn route_of(&self, fetch: &Fetch, source: &Tensor, target: &Tensor) -> Result<Route> {
        let (from, to) = ((fetch.made().maker.worker, source.memory), (self.config.id, target.memory));
        let transport = self.config.fabric.route(from, to, self.named_transport(fetch, from, to))?;
        let way = if source.layout.dtype() == target.layout.dtype() {
            Way::Plain
        } else if self.config.fabric.can_borrow(from, to, transport) {
            Way::Borrowed
        } else {
            Way::Staged
        };
        Ok(Route { from: from.1, to: to.1, transport, way })
    }

    /// What a fetch must allocate before its transfers, in the order of its tensors.
    pub(super) fn staging_for(&self, op: OpId, sources: &[Tensor]) -> Result<Vec<(Memory, Layout)>> {
        let fetch = &self.fetches[op];
        let mut layouts = Vec::new();
        for (source, target) in fetch.pairs(sources).filter(|(source, target)| !source.layout.fits(&target.layout)) {
            if self.route_of(fetch, source, target)?.way == Way::Staged {
                layouts.push((target.memory, source.layout.packed()));
            }
        }
        Ok(layouts)
    }

    pub(super) fn route_fetch(&mut self, op: OpId, sources: &[Tensor]) -> Result<Vec<(Transfer, Option<Cast>)>> {
        let fetch = &self.fetches[op];
        let peer = fetch.made().maker.worker;
        let mut staging = fetch.staging.iter();
        let mut routes = Vec::<(Route, Vec<CopyPlan>, Vec<Formula>)>::new();
        // Neighbouring tensors are mostly of one kind, and so have one route.
        let mut last_kind = None;
        let mut position = 0;
        for (source, target) in fetch.pairs(sources) {
            let kind = (source.memory, target.memory, source.layout.dtype() == target.layout.dtype());
            if last_kind != Some(kind) {
                last_kind = Some(kind);
                let route = self.route_of(fetch, source, target)?;
                position = routes.iter().position(|known| known.0 == route).unwrap_or(routes.len());
                if position == routes.len() {
                    routes.push((route, Vec::new(), Vec::new()));
                }
            }
            let (route, copy_plans, casts) = &mut routes[position];
            let (source, target) = (&source.layout, &target.layout);
            match route.way {
                Way::Plain => copy_plans.push(CopyPlan::between(source, target)),
                Way::Borrowed => {
                    copy_plans.push(CopyPlan::gather(source));
                    casts.push(Formula::cast((peer != self.config.id).then_some(0), source, target));
                }
                Way::Staged => {
                    let staged = &staging.next().expect("each has its staging").layout;
                    copy_plans.push(CopyPlan::between(source, staged));
                    casts.push(Formula::cast(None, staged, target));
                }
            }
        }
        let mut transfers = Vec::with_capacity(routes.len());
        for (Route { from, to, transport, way }, copy_plans, casts) in routes {
            let borrows = way == Way::Borrowed;
            let lenders = Vec::from_iter((borrows && peer != self.config.id).then_some((peer, transport)));
            let cast = (way != Way::Plain)
                .then(|| Cast { borrows, formulas: Some(Arc::new(Formulas::new(to, lenders, casts))) });
            let copy_plans = CopyPlan::merged(copy_plans.into_iter());
            transfers.push((Transfer { id: self.transfers.new_id(), peer, transport, from, to, copy_plans }, cast));
        }
        Ok(transfers)
    }

    /// A copy that has come by an unusual way would be a slow source for the others.
    pub(super) fn is_worth_relaying(&self, op: OpId, transfer: &Transfer) -> bool {
        let own = self.config.id;
        transfer.peer != own
            && own != WorkerId::DRIVER
            && self.fetches[op].transport.is_none()
            && self.config.fabric.agree((transfer.peer, transfer.from), (own, transfer.to))
            && self.config.fabric.transport(transfer.transport).relayed
            && transfer.bytes() >= self.config.queues.relay_bytes
    }

    /// The transfers, each with its request for a source, that take the place of a fetch's one.
    pub(super) fn cut_into_chunks(
        &mut self,
        op: OpId,
        sources: &[Tensor],
        whole: &Transfer,
    ) -> Vec<(Transfer, Option<Cast>, Option<ChunkRequest>)> {
        let fetch = &self.fetches[op];
        let object = Arc::new(request_of(fetch));
        let written = sources.iter().zip(&fetch.targets).filter(|(_, claim)| claim.tied_to.is_none());
        let sources = Vec::from_iter(written.map(|(source, _)| &source.layout));
        let count = (whole.bytes() / (RELAYS_IN_A_CHUNK * self.config.queues.relay_bytes)).min(MOST_CHUNKS as u64);
        let chunks = match count {
            0 | 1 => alloc::vec![Chunk::WHOLE],
            _ => Chunk::cut(sources.iter().copied(), whole.bytes().div_ceil(count)),
        };
        let is_cut = chunks.len() > 1;
        let mut transfers = Vec::with_capacity(chunks.len());
        for (number, chunk) in chunks.into_iter().enumerate() {
            let mut transfer = Transfer { id: self.transfers.new_id(), ..whole.clone() };
            self.fetches.add_chunk(op, transfer.id, chunk);
            if is_cut {
                let sources = Vec::from_iter(chunk.of(sources.iter().copied()));
                transfer.copy_plans = CopyPlan::fewest(sources.iter().zip(&self.fetches[op].targets_of(transfer.id)));
            }
            transfers.push((transfer, None, Some(ChunkRequest { object: object.clone(), fetch: op, chunk: number })));
        }
        transfers
    }
}

fn request_of(fetch: &Fetch) -> ObjectRequest {
    let part = fetch.part().unwrap_or_default().iter().map(|view| (view.memory, view.layout.clone())).collect();
    let tied = (0..).zip(&fetch.targets).filter(|(_, claim)| claim.tied_to.is_some()).map(|(position, _)| position);
    ObjectRequest { object: fetch.id, part, tied: tied.collect() }
}
