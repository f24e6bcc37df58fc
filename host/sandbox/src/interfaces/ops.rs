//! `rdt:host/ops`: waiting, timers and the clock.

use rdt_core::worker::Positions;
use wasmtime::component::Resource;

use crate::bindings::wit::objects::Op;
use crate::bindings::wit::ops::Host;
use crate::state::{Answer, State, handle};

impl Host for State {
    async fn wait(&mut self, ops: Vec<Resource<Op>>, count: u32, timeout: Option<u64>) -> Answer<Vec<u32>> {
        let timeout = timeout.map(|length| ((self.host.clock)(), length));
        if let Err(error) = self.ask(|worker, actor| {
            let ops = ops.iter().map(|op| *worker.op_id(actor, handle(op))).collect();
            worker.begin_wait(actor, ops, count as usize, timeout)
        })? {
            return Ok(Err(error));
        }
        let ended = self.host.waited(self.actor).await;
        self.answer(ended.map(Positions::into_vec))
    }

    fn watch(&mut self, op: Resource<Op>, token: u64) -> wasmtime::Result<()> {
        Ok(self.tell(|worker, actor| worker.watch(*worker.op_id(actor, handle(&op)), token))??)
    }

    fn unwatch(&mut self, op: Resource<Op>) -> wasmtime::Result<()> {
        self.tell(|worker, actor| worker.unwatch(*worker.op_id(actor, handle(&op))))
    }

    async fn wait_watched(&mut self, block: bool, timeout: Option<u64>) -> Answer<Vec<u64>> {
        let timeout = timeout.map(|length| ((self.host.clock)(), length));
        if let Err(error) = self.ask(|worker, actor| worker.begin_wait_for_watched(actor, block, timeout))? {
            return Ok(Err(error));
        }
        let waited = self.host.waited(self.actor).await;
        self.ask(|worker, actor| waited.map(|_| worker.take_ended_watches(actor)))
    }

    fn timer(&mut self, nanoseconds: u64) -> Answer<Resource<Op>> {
        let now = (self.host.clock)();
        self.ask_op(|worker, actor| Ok(worker.timer(actor, now, nanoseconds)))
    }

    fn synchronize(&mut self) -> Answer<Resource<Op>> {
        self.ask_op(|worker, actor| Ok(worker.synchronize(actor)))
    }

    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(self.read_clock())
    }
}
