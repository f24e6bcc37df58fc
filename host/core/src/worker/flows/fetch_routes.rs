//! From a fetch's sources and targets to its transfers.
//!
//! A tensor that is cast is read where it lies if its transport maps memory. Otherwise it lands in *staging* first.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::Result;
use crate::id::OpId;
use crate::message::Object;
use crate::numeric::{Formula, Formulas};
use crate::tensor::{CopyPlan, Layout};
use crate::work::{Memory, Transfer, TransportId};
use crate::worker::Worker;
use crate::worker::state::fetches::Fetch;
use crate::worker::state::transfers::Cast;
use crate::worker::value::Tensor;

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
    fn route_of(&self, fetch: &Fetch, source: &Tensor, target: &Tensor) -> Result<Route> {
        let &Object { ref maker, transport: named, .. } = fetch.made();
        let (from, to) = ((maker.worker, source.memory), (self.config.id, target.memory));
        let transport = self.config.fabric.route(from, to, named)?;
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
        let mut last = None::<((Memory, Memory, bool), usize)>;
        for (source, target) in fetch.pairs(sources) {
            let kind = (source.memory, target.memory, source.layout.dtype() == target.layout.dtype());
            if last.is_none_or(|last| last.0 != kind) {
                let route = self.route_of(fetch, source, target)?;
                let known = routes.iter().position(|known| known.0 == route);
                last = Some((kind, known.unwrap_or(routes.len())));
                routes.extend(known.is_none().then(|| (route, Vec::new(), Vec::new())));
            }
            let (route, copy_plans, casts) = &mut routes[last.expect("it was just set").1];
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
}
