//! The memory in which a plan's program keeps bytes on their way: operands, partial sums, packed views and casts.

use alloc::format;
use alloc::vec::Vec;

use crate::id::{ActorId, GroupId, OpId, PlanId};
use crate::message::{CommitId, ScratchRequest, ToCoordinator};
use crate::plan::Scratch;
use crate::tensor::{Dtype, Layout};
use crate::work::Memory;
use crate::worker::Worker;
use crate::worker::state::direct_calls::Remembered;
use crate::worker::state::pools::RequestKind;
use crate::worker::value::Tensor;
use crate::{Kind, Result};

fn layouts(sizes: Scratch) -> impl Iterator<Item = (Memory, Layout)> {
    [Memory::Host, Memory::Cuda].into_iter().filter(move |&memory| sizes[memory] > 0).map(move |memory| {
        (memory, Layout::contiguous(Dtype::U8, &[sizes[memory]]).expect("the compiler bounds its scratch"))
    })
}

impl Worker {
    pub(in crate::worker) fn request_scratch(&mut self, request: ScratchRequest) {
        if self.waits_for_scratch(request.actor, request.group) {
            let op = OpId(self.cx.new_id());
            self.pools.request(
                request.actor,
                op,
                RequestKind::Scratch(request.into()),
                layouts(request.sizes).collect(),
            );
        }
    }

    /// Whether the coordinator still waits for a member's scratch. It gives a commit up when the group fails.
    pub(super) fn waits_for_scratch(&self, actor: ActorId, group: GroupId) -> bool {
        self.groups.get(actor, group).is_some_and(|membership| membership.failure.is_none())
    }

    /// The caller's uses of the tensors pass to the plan.
    pub(super) fn deliver_scratch(&mut self, request: ScratchRequest, tensors: Result<Vec<Tensor>>) {
        let ScratchRequest { actor, group, number, id, .. } = request;
        let membership = self.groups.get(actor, group).expect("the coordinator waits for it");
        let rank = membership.rank;
        let plan = match id {
            CommitId::Plan(plan) => Ok(plan),
            CommitId::Call(launch) => self.launches.get(launch).map(|launch| launch.plan).ok_or_else(|| {
                let failure = membership.direct_calls.sent.get(&launch.number).cloned().flatten();
                failure.unwrap_or_else(|| Kind::Aborted.error("the collective was given up"))
            }),
        };
        let starts = match (plan, tensors) {
            (Ok(plan), Ok(tensors)) => {
                self.plans.get_mut(plan).scratch = tensors;
                Ok(self.plans[plan].scratch_extents().0)
            }
            (Ok(plan), Err(error)) => Err(error.about(format!("the scratch of {}", self.plans[plan].name()))),
            (Err(error), tensors) => {
                self.release_tensors(&tensors.unwrap_or_default());
                Err(error)
            }
        };
        self.cx.send(ToCoordinator::Scratch { group, number, rank, starts });
    }

    /// Takes the very bytes that a remembered program was compiled for, if they are free.
    pub(super) fn retake_scratch(&mut self, plan: PlanId, remembered: &Remembered) -> bool {
        let actor = self.plans[plan].actor;
        for (memory, layout) in layouts(remembered.scratch_sizes) {
            let layout = layout.moved(remembered.scratch_starts[memory]);
            let Some(tensor) = self.pools.take_exactly(actor, memory, layout, &mut self.cx) else {
                self.release_scratch(plan);
                return false;
            };
            self.plans.get_mut(plan).scratch.push(tensor);
            self.cx.usage.peak_bytes = self.cx.usage.peak_bytes.max(self.pools.held_bytes());
        }
        true
    }

    pub(super) fn release_scratch(&mut self, plan: PlanId) {
        let scratch = core::mem::take(&mut self.plans.get_mut(plan).scratch);
        self.release_tensors(&scratch);
    }
}
