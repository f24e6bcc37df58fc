//! What the ranks of `--nproc` and their driver can call besides the WIT.
//!
//! `guests/python/rdt_ranks` is the other end.

use rdt_core::Finding;
use rdt_core::report::ProcessGroups;
use wasmtime::Result;

use crate::bindings::wit::objects::Actor;
use crate::linker::Linker;
use crate::state::{State, own};

/// A rank calls these only in a run that has a timeline.
pub(super) const FOR_TIMELINES: [&str; 3] = ["rdt:ranks.now", "rdt:ranks.collective", "rdt:ranks.waiting"];

/// A [`rdt_recording::CollectivePart`].
type Part = (u64, String, u64, u32, String, String, u64, u64, u64);

pub(super) fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    let mut ranks = linker.instance("rdt:ranks")?;
    ranks.func_wrap("driver", |mut store, ()| {
        Ok((store.data_mut().tell(|worker, actor| own::<Actor>(worker.hand_driver(actor)))?,))
    })?;
    ranks.func_wrap("describe", |mut store, (ranks, backends, follows_nccl)| {
        store.data_mut().tell(|worker, _| worker.report_process_groups(ProcessGroups { ranks, backends, follows_nccl }))
    })?;
    ranks.func_wrap("warn", |mut store, (kind, message): (String, String)| {
        store.data_mut().tell(|worker, _| worker.report_warning(&kind, message))
    })?;
    ranks.func_wrap("is-traced", |store, ()| {
        Ok((store.data().host.journal.as_ref().is_some_and(|journal| journal.lock().wanted.timeline),))
    })?;
    // Unlike `ops.now`, it leaves a simulated run as it would be without the call.
    ranks.func_wrap("now", |store, ()| Ok(((store.data().host.clock)(),)))?;
    ranks.func_wrap("collective", |store, part| trace(store.data(), true, part))?;
    // For a part that may never end. It stands until the rank tells of that part again.
    ranks.func_wrap("waiting", |store, part| trace(store.data(), false, part))?;
    ranks.func_wrap("finding", |mut store, (kind, message, actors, operations)| {
        store
            .data_mut()
            .tell(|worker, _| worker.report_finding(Finding { kind, message, actors, operations, bytes: None }))
    })
}

fn trace(state: &State, has_ended: bool, part: Part) -> Result<()> {
    let (group, group_name, number, size, name, site, bytes, begin, end) = part;
    let part = (group, &*group_name, number, size, &*name, &*site, bytes, begin, end);
    state.host.trace(|journal, _| journal.collective(state.core().address(state.actor), has_ended, part));
    Ok(())
}
