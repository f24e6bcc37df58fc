//! `rdt:host/plans`: groups, and plans with their commits and launches.

use rdt_core::id::GroupId;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::wit::manual::Stream;
use crate::bindings::wit::objects::{Actor, Op};
use crate::bindings::wit::plans::{Host, HostPlan, Plan};
use crate::bindings::wit::tensors::Tensor;
use crate::state::{Answer, State, handle, handles, own};

impl Host for State {
    fn create_group(&mut self, members: Vec<Resource<Actor>>) -> Answer<u64> {
        self.ask(|worker, actor| worker.create_group(actor, &handles(&members)).map(|group| group.0))
    }

    fn group_rank(&mut self, group: u64) -> Result<Option<u32>> {
        self.tell(|worker, actor| worker.rank_in(actor, GroupId(group)))
    }
}

impl HostPlan for State {
    fn create(&mut self, group: u64) -> Answer<Resource<Plan>> {
        self.ask(|worker, actor| worker.create_plan(actor, GroupId(group)).map(own))
    }

    fn send(&mut self, plan: Resource<Plan>, views: Vec<Resource<Tensor>>, to: u32, at: u32) -> Answer<()> {
        self.ask(|worker, actor| worker.plan_send(actor, handle(&plan), &handles(&views), to, at))
    }

    fn recv(&mut self, plan: Resource<Plan>, views: Vec<Resource<Tensor>>, source: u32, at: u32) -> Answer<()> {
        self.ask(|worker, actor| worker.plan_recv(actor, handle(&plan), &handles(&views), source, at))
    }

    fn copy(
        &mut self,
        plan: Resource<Plan>,
        source: Resource<Tensor>,
        target: Resource<Tensor>,
        at: u32,
    ) -> Answer<()> {
        self.ask(|worker, actor| worker.plan_copy(actor, handle(&plan), handle(&source), handle(&target), at))
    }

    fn commit(&mut self, plan: Resource<Plan>, at: u32) -> Answer<Resource<Op>> {
        self.ask_op(|worker, actor| worker.commit(actor, handle(&plan), at))
    }

    fn launch(&mut self, plan: Resource<Plan>, at: u32) -> Answer<Resource<Op>> {
        self.ask_and_flush(|worker, actor| worker.hand_op(actor, |it| it.launch(actor, handle(&plan), at)).map(own))
    }

    async fn run(&mut self, plan: Resource<Plan>, at: u32) -> Answer<()> {
        let ended = self.host.run_plan(self.actor, handle(&plan), at).await;
        self.answer(ended)
    }

    fn launch_on(&mut self, plan: Resource<Plan>, stream: Resource<Stream>, at: u32) -> Answer<()> {
        self.ask_and_flush(|worker, actor| worker.stream_launch(actor, handle(&stream), handle(&plan), at))
    }

    fn drop(&mut self, plan: Resource<Plan>) -> Result<()> {
        self.drop_handle(&plan)
    }
}
