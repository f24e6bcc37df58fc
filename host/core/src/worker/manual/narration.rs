//! Telling the checkers and a story of the manual level's operations.

use alloc::vec::Vec;

use super::allocations::Access;
use super::streams::{Command, Step};
use crate::Error;
use crate::message::peer::RemoteAccess;
use crate::narration::{Detail, Operand, View};
use crate::order::Operation;
use crate::trace::Note;
use crate::work::Work;
use crate::worker::Worker;

impl Worker {
    pub(super) fn narrate_step(&mut self, step: &Step) {
        if !step.accesses.is_empty() || step.command.peer().is_some() {
            self.cx.note(|| Note::Requested { actor: step.operation.site.actor });
        }
        self.narrate(|worker| Detail::Requested {
            operation: step.operation.clone(),
            views: step.accesses.iter().map(|access| worker.view_of(access)).collect(),
            operand: worker.operand_of(&step.command),
            op: step.command.event(),
        });
    }

    /// For an operation that the guest does by itself, on no stream.
    pub(super) fn narrate_use(&mut self, operation: &Operation, view: impl FnOnce(&Self) -> View) {
        self.cx.note(|| Note::Requested { actor: operation.site.actor });
        self.narrate(|worker| Detail::Requested {
            operation: operation.clone(),
            views: Vec::from([view(worker)]),
            operand: Operand::None,
            op: None,
        });
    }

    pub(super) fn narrate_served(&mut self, request: &RemoteAccess, access: &Access) {
        self.narrate(|worker| Detail::Served {
            operation: request.operation.clone(),
            owner: request.owner,
            view: worker.view_of(access),
        });
    }

    pub(super) fn narrate_end(&mut self, step: &Step, error: Option<&Error>) {
        if step.command.peer().is_some() {
            self.narrate(|_| Detail::Ended { operation: step.operation.clone(), error: error.cloned() });
        }
    }

    fn operand_of(&self, command: &Command) -> Operand {
        match *command {
            Command::Work(Work::Fill(_, pattern) | Work::Matches(_, pattern), _) => Operand::Pattern(pattern.seed),
            Command::Work(Work::Busy { nanoseconds }, _) => Operand::Nanoseconds(nanoseconds),
            Command::Send(peer, number) | Command::Recv(peer, number) => Operand::Message(peer, number),
            Command::Signal { owner, key, change } => Operand::Signal { owner, key, change },
            Command::Wait(op) => Operand::Awaited(op, self.kind_of(op)),
            _ => command.peer().map_or(Operand::None, Operand::Owner),
        }
    }
}
