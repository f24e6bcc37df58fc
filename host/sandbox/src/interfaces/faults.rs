//! `rdt:host/faults`: killing, freezing and restarting workers, and gates.

use rdt_core::message::Fault;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::wit::faults::{Gate, Host, HostGate};
use crate::bindings::wit::objects::Op;
use crate::state::{Answer, State, handle, own, unless_fatal};

impl State {
    async fn end_worker(&mut self, fault: Fault, index: u32) -> Answer<Resource<Op>> {
        let target = self.core().worker_at(index);
        let is_own = self.core().id().index() == target.index();
        unless_fatal(is_own, self.ask_op(|worker, actor| worker.inject_fault(actor, fault, index))).await
    }
}

impl Host for State {
    async fn kill_worker(&mut self, index: u32) -> Answer<Resource<Op>> {
        self.end_worker(Fault::Kill, index).await
    }

    fn freeze_worker(&mut self, index: u32) -> Answer<Resource<Op>> {
        self.ask_op(|worker, actor| worker.inject_fault(actor, Fault::Freeze, index))
    }

    fn resume_worker(&mut self, index: u32) -> Answer<Resource<Op>> {
        self.ask_op(|worker, actor| worker.inject_fault(actor, Fault::Resume, index))
    }

    async fn restart_worker(&mut self, index: u32) -> Answer<Resource<Op>> {
        self.end_worker(Fault::Restart, index).await
    }
}

impl HostGate for State {
    fn close(&mut self) -> Answer<Resource<Gate>> {
        self.ask(|worker, actor| worker.close_gate(actor).map(own))
    }

    fn open(&mut self, gate: Resource<Gate>) -> Result<()> {
        self.tell(|worker, actor| worker.open_gate(*worker.gate(actor, handle(&gate))))
    }

    fn drop(&mut self, gate: Resource<Gate>) -> Result<()> {
        self.drop_handle(&gate)
    }
}
