//! A launch as a step of a manual stream. The checks see all its reads and writes, merged for each allocation.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;
use core::task::Poll;

use super::Manual;
use super::allocations::Access;
use super::streams::{Command, Head};
use crate::id::{ActorId, BufferId, LaunchId, PlanId, StreamKey};
use crate::limits::Limit;
use crate::order::{Clock, Defect, Mode, Operation, Verb};
use crate::worker::Worker;
use crate::worker::state::launches::{Launcher, Origin};
use crate::worker::value::Handle;
use crate::{Error, Result, refuse};

impl Manual {
    pub fn forget_plan(&mut self, plan: PlanId) {
        self.plans.remove(&plan);
    }
}

impl Worker {
    /// Works out, once, what each launch of a plan reads and writes.
    pub(in crate::worker) fn prepare_manual_plan(&mut self, id: PlanId) -> Result<()> {
        let plan = &self.plans[id];
        let mut merged = BTreeMap::<(BufferId, bool), Access>::new();
        let mut runs = 0;
        for (position, (buffer, view)) in plan.views().enumerate() {
            if let Some(free) = &self.manual.allocations[&buffer].freed {
                refuse!(UseAfterFree, "{} uses memory after {free}", plan.side.step(position));
            }
            let mode = if view.role.writes() { Mode::Write } else { Mode::Read };
            let access = self.access_of(buffer, view.memory, view.layout.clone(), mode);
            let access = access.map_err(|error| error.about(plan.side.step(position)))?;
            runs += access.runs.len();
            self.config.limits.check(Limit::Runs, "separate runs in one manual plan", runs)?;
            match merged.get_mut(&(buffer, view.role.writes())) {
                Some(all) => all.runs.extend(access.runs),
                None => _ = merged.insert((buffer, view.role.writes()), access),
            }
        }
        // Writes come first, so that the reads can leave out the bytes which the plan itself brings.
        let mut accesses = Vec::<Access>::new();
        for ((buffer, _), mut access) in merged.into_iter().rev() {
            let written = accesses.last().filter(|last| last.buffer == buffer).map_or(&[][..], |last| &last.runs);
            access.runs = without(joined(access.runs.into_vec()), written).into();
            accesses.push(access);
        }
        self.manual.plans.insert(id, accesses);
        Ok(())
    }

    pub fn stream_launch(&mut self, actor: ActorId, stream: Handle, plan: Handle, site: u32) -> Result<()> {
        let plan = *self.plan_id(actor, plan);
        let program = self.plans[plan].program()?.clone();
        let id = self.next_launch(plan)?;
        if !self.plans[plan].is_manual() && !self.plans[plan].storages.is_empty() {
            refuse!(Invalid, "the plan has managed tensors, so it cannot be launched on a stream");
        }
        let operation = self.next_operation(actor, stream, Verb::Launch, site)?;
        let accesses = self.manual.plans.get(&plan).map_or(&[][..], Vec::as_slice);
        let is_gone = |access: &Access| {
            self.manual.allocations[&access.buffer].freed.is_some() || self.pools.has_stranded_bytes(access.buffer)
        };
        let has_lost_memory = accesses.iter().any(is_gone);
        let accesses = accesses.iter().cloned().collect();
        if has_lost_memory {
            self.check_manual_steps(plan, &operation)?;
        }
        let (key, site) = (operation.stream, operation.site.clone());
        self.enqueue(operation, accesses, Command::Launch(id))?;
        self.add_launch(id, plan, (program, Origin::Planned), Launcher::Stream(key), site);
        self.advance_launch(id);
        Ok(())
    }

    /// Names the first step whose memory is gone.
    fn check_manual_steps(&mut self, plan: PlanId, launch: &Operation) -> Result<()> {
        let side = self.plans[plan].side.clone();
        for (position, buffer) in Vec::from_iter(self.plans[plan].views().map(|view| view.0)).into_iter().enumerate() {
            let layout = &side.views[position].layout;
            let allocation = &self.manual.allocations[&buffer];
            if let Some(free) = allocation.freed.clone() {
                let span = layout.span();
                let bytes = span.start.saturating_sub(allocation.start)..span.end.saturating_sub(allocation.start);
                return Err(self.report_defect(Defect::PlannedAfterFree(
                    free,
                    launch.clone(),
                    side.step(position),
                    bytes,
                )));
            }
            self.pools.check_not_stranded(buffer, layout).map_err(|error| error.about(side.step(position)))?;
        }
        Ok(())
    }

    /// The step ends when its launch is quiet. With a `fault`, that only tells the peers, which would otherwise wait.
    pub(super) fn begin_stream_launch(
        &mut self,
        key: StreamKey,
        id: LaunchId,
        fault: Option<Error>,
    ) -> Poll<Result<()>> {
        let stream = self.manual.stream_mut(key);
        stream.head = Head::Moving;
        let step = &stream.steps[0];
        // A peer's launch can end while this one still has transfers with others.
        self.launches[id].own_clock = step.clock.before(&step.operation);
        self.begin_launch(id, fault);
        Poll::Pending
    }

    pub(in crate::worker) fn end_stream_launch(&mut self, key: StreamKey, peers: &Clock, outcome: Result<()>) {
        self.manual.stream_mut(key).clock.join(peers);
        self.end_head(key, outcome);
        self.manual.dirty.push(key);
    }
}

/// The same bytes as ranges that neither overlap nor touch, in order.
fn joined(mut runs: Vec<Range<u64>>) -> Vec<Range<u64>> {
    runs.sort_unstable_by_key(|run| run.start);
    let mut joined = Vec::<Range<u64>>::new();
    for run in runs {
        match joined.last_mut() {
            Some(last) if last.end >= run.start => last.end = last.end.max(run.end),
            _ => joined.push(run),
        }
    }
    joined
}

/// Both lists are in order.
fn without(runs: Vec<Range<u64>>, holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut left = Vec::new();
    for mut run in runs {
        let first = holes.partition_point(|hole| hole.end <= run.start);
        for hole in holes[first..].iter().take_while(|hole| hole.start < run.end) {
            if run.start < hole.start {
                left.push(run.start..hole.start);
            }
            run.start = hole.end;
        }
        if !run.is_empty() {
            left.push(run);
        }
    }
    left
}
