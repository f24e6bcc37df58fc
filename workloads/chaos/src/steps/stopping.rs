//! The steps that cancel calls, and end actors and workers.

use rdt::{Op, Ref, Result, faults};

use super::Stepper;
use crate::cluster::{Call, Seat, name};
use crate::model::{CallId, Input, is_fault};
use crate::node::{Node, Source, micros};

/// Waits for a fault that the driver has asked for. Another fault may spoil it.
pub(super) fn await_fault(op: Result<Op>) -> Result<()> {
    op.and_then(|op| op.wait()).or_else(|error| if is_fault(&error) { Ok(()) } else { Err(error) })
}

impl Stepper<'_> {
    /// Cancels a call at about the time that it runs or ends. The calls behind it must not notice.
    pub(super) fn race_cancel(&mut self) -> Result<()> {
        let (seat, time, force) = (self.any_seat(), self.any_time(), self.rng.u32(..4) == 0);
        let (object, contents, way) = (self.any_object()?, self.any_contents(), self.any_way());
        let marker = self.marker(seat)?;
        let victim = match self.rng.u32(..6) {
            0 => self.cluster.call(seat, Input::None, |node, ticket| node.hang(ticket, contents, time)),
            1 => self.cluster.call(seat, Input::None, |node, ticket| node.spin(ticket, 16 * time)),
            2 => self.cluster.call(seat, Input::Ref(object.call), |node, ticket| {
                node.receive(ticket, object.contents, object.source, way)
            }),
            _ => self.cluster.call(seat, Input::None, |node, ticket| node.nap(ticket, time / 4)),
        }?;
        // Once this has returned, the model knows that the victim had ended, and allows the actor no death.
        if force {
            self.cluster.call(seat, Input::None, |node, ticket| node.ping(ticket))?;
        }
        let length = 2 * self.any_time();
        self.cluster.call(seat, Input::None, |node, ticket| node.nap(ticket, length))?;
        self.await_marker(marker)?;
        self.cancel(victim.id, &victim.result, force);
        Ok(())
    }

    /// Cancels the call behind an object, which may be queued, running or long over.
    pub(super) fn cancel_object(&mut self) -> Result<()> {
        let (object, force) = (self.any_object()?, self.rng.u32(..4) == 0);
        match &object.source {
            Source::Direct(tensor) => self.cancel(object.call, tensor, force),
            Source::Nested(envelope) => self.cancel(object.call, envelope, force),
        }
        Ok(())
    }

    /// Replaces an actor wherever it is, or in a call with device work queued. The new actor needs its slot.
    pub(super) fn kill(&mut self) -> Result<()> {
        let (seat, contents, busy) = (self.any_seat(), self.any_contents(), 4 * self.any_time());
        if self.rng.bool() {
            let marker = self.marker(seat)?;
            self.cluster.call(seat, Input::None, |node, ticket| node.hang(ticket, contents, busy))?;
            self.await_marker(marker)?;
        }
        if self.rng.bool() {
            let address = self.cluster.address(seat).clone();
            self.cluster.model.kill(address.1);
            drop(address.0.kill()?);
            self.cluster.call(seat, Input::None, |node, ticket| node.ping(ticket))?;
        }
        self.cluster.respawn(seat)
    }

    /// The name must lead to the seat's present actor, which checks that the ticket is its own.
    pub(super) fn look_up(&mut self) -> Result<()> {
        let seat = self.any_seat();
        let found = Node::named(&name(seat))?;
        let call = self.cluster.call(seat, Input::None, |node, ticket| found.as_ref().unwrap_or(node).ping(ticket))?;
        if found.is_none() {
            self.cluster.model.not_found(call.id);
        }
        Ok(())
    }

    /// Lets the actors get ahead of the driver.
    pub(super) fn pause(&mut self) -> Result<()> {
        rdt::sleep(micros(self.any_time()))
    }

    /// The driver learns of the deaths as it would of any others, from the calls that fail.
    pub(super) fn lose_worker(&mut self) -> Result<()> {
        let worker = self.any_seat() as u32;
        await_fault(if self.rng.bool() { faults::kill_worker(worker) } else { faults::restart_worker(worker) })
    }

    fn cancel<T>(&mut self, call: CallId, result: &Ref<T>, force: bool) {
        self.cluster.model.cancel(call, force);
        if force { result.force_cancel() } else { result.cancel() }
    }

    /// A call whose end tells that the driver's next call to that actor is starting.
    fn marker(&mut self, seat: Seat) -> Result<Call<()>> {
        self.cluster.begin(seat, Input::None, |node, ticket| node.ping(ticket))
    }

    /// Now and then it does not wait, so that what follows meets a call that is still queued.
    fn await_marker(&mut self, marker: Call<()>) -> Result<()> {
        if self.rng.u32(..4) > 0 {
            self.cluster.await_call(marker)?;
        }
        Ok(())
    }
}
