//! A launch's collectives that NCCL runs. The coordinator's `communicators.rs` has the protocol.

use alloc::vec::Vec;

use crate::Result;
use crate::id::LaunchId;
use crate::message::{NcclOrder, NcclReport, ToCoordinator};
use crate::plan::Task;
use crate::trace::Note;
use crate::work::{CommunicatorId, NcclCollective, StreamId, Work};
use crate::worker::Worker;
use crate::worker::state::launches::NcclStep;
use crate::worker::state::streams::Purpose;

impl Worker {
    pub(super) fn request_nccl(&mut self, id: LaunchId, position: u32, collective: &NcclCollective) {
        let launch = &mut self.launches[id];
        launch.run(position, None);
        launch.nccl_steps.insert(collective.number, NcclStep { position, is_on_device: false, verdict: None });
        self.report_nccl(id, collective.number, NcclReport::Ready);
    }

    /// One that the coordinator has given out already runs to its end, as a two-sided transfer does.
    pub(super) fn withdraw_from_nccl(&mut self, id: LaunchId) {
        for step in Vec::from_iter(self.launches[id].nccl_steps.keys().copied()) {
            self.report_nccl(id, step, NcclReport::Withdrawn);
        }
    }

    fn report_nccl(&mut self, launch: LaunchId, step: u32, report: NcclReport) {
        let rank = self.plans[self.launches[launch].plan].side.rank;
        self.cx.send(ToCoordinator::Nccl { launch, step, rank, report });
    }

    pub(in crate::worker) fn follow_nccl_order(&mut self, id: LaunchId, number: u32, order: NcclOrder) {
        let launch = &mut self.launches[id];
        let step = launch.nccl_steps.get_mut(&number).expect("a step waits for its verdict");
        match order {
            NcclOrder::Run { epoch } => {
                step.is_on_device = true;
                let Task::Nccl(collective) = &launch.program.transfers[step.position as usize].task else {
                    unreachable!("only a collective is reported as ready");
                };
                let work = self.streams.reserve(Purpose::Nccl(id, number), None, &mut self.cx);
                self.cx.note(|| Note::Evaluating { work, launches: [id].into() });
                let collective = Work::Collective(CommunicatorId { group: id.group, epoch }, collective.clone());
                self.streams.start(StreamId::Collectives, work, collective, &mut self.cx);
            }
            NcclOrder::Verdict(verdict) => {
                step.verdict = Some(verdict);
                self.conclude_nccl(id, number);
            }
        }
    }

    pub(super) fn end_nccl_work(&mut self, id: LaunchId, number: u32, result: Result<()>) {
        let step = self.launches[id].nccl_steps.get_mut(&number).expect("a step waits for its work");
        step.is_on_device = false;
        if step.verdict.is_none() {
            let result = result.map_err(|error| error.about(self.config.id));
            self.report_nccl(id, number, NcclReport::Ended(result));
        }
        self.conclude_nccl(id, number);
    }

    fn conclude_nccl(&mut self, id: LaunchId, number: u32) {
        let launch = &mut self.launches[id];
        let step = launch.nccl_steps.get_mut(&number).expect("its caller has found it");
        let position = step.position;
        if step.is_on_device {
            return;
        }
        let Some(verdict) = step.verdict.take() else { return };
        launch.nccl_steps.remove(&number);
        if let (Ok(()), Task::Nccl(collective)) = (&verdict, &launch.program.transfers[position as usize].task) {
            let traffic = &mut self.cx.usage.traffic[usize::from(collective.transport.0)];
            traffic.completed += 1;
            traffic.bytes += collective.output.end - collective.output.start;
        }
        self.end_planned(id, position, verdict);
    }
}
