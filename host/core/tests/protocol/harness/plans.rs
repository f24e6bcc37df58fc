//! What a script can ask of the host with groups and plans.

use rdt_core::Result;
use rdt_core::id::GroupId;
use rdt_core::plan::{Collective, Role};
use rdt_core::worker::CollectiveCall;

use super::api::{Actor, Op, Plan, Script, Stream, Tensor, UNNAMED, begin};
use super::script::{host, running};

/// One whose root is rank 0, and whose reduction is a sum.
pub fn collective(kind: &str) -> Collective {
    Collective::new(kind, 0, "sum", Vec::new()).unwrap()
}

fn call_of(collective: Collective, out: Option<&Tensor>, x: Option<&Tensor>) -> CollectiveCall {
    CollectiveCall { collective, out: out.map(|it| it.0), x: x.map(|it| it.0), site: UNNAMED }
}

#[derive(Clone, Copy)]
pub struct Group(GroupId);

impl Group {
    pub fn of(members: &[Actor]) -> Result<Self> {
        let members = Vec::from_iter(members.iter().map(|member| member.0));
        host(|worker, actor| worker.create_group(actor, &members)).map(Self)
    }

    pub fn rank(self) -> u32 {
        host(|worker, actor| worker.rank_in(actor, self.0)).expect("only a member asks for its rank")
    }

    pub fn call(self, collective: Collective, out: Option<&Tensor>, x: Option<&Tensor>) -> Result<Op> {
        begin(|worker, actor| worker.collective(actor, self.0, call_of(collective, out, x)))
    }

    pub fn plan(self) -> Result<Plan> {
        host(|worker, actor| worker.create_plan(actor, self.0)).map(Plan)
    }
}

/// Makes a group, runs `body` in each member, and waits for them all.
pub async fn in_each<F: Script<()>>(
    members: &[Actor],
    body: impl Fn(Group) -> F + Copy + Send + 'static,
) -> Result<()> {
    let group = Group::of(members)?;
    let calls = members.iter().map(|member| member.call((), move |_| body(group))).collect::<Result<Vec<_>>>()?;
    for call in calls {
        call.wait().await?;
    }
    Ok(())
}

impl Plan {
    pub fn send(&self, view: &Tensor, to: u32) -> Result<()> {
        host(|worker, actor| worker.plan_transfers(actor, self.0, (Role::Send, &[view.0]), to, UNNAMED))
    }

    pub fn recv(&self, view: &Tensor, from: u32) -> Result<()> {
        host(|worker, actor| worker.plan_transfers(actor, self.0, (Role::Recv, &[view.0]), from, UNNAMED))
    }

    pub fn copy(&self, source: &Tensor, target: &Tensor) -> Result<()> {
        host(|worker, actor| worker.plan_copy(actor, self.0, [source.0, target.0], true, UNNAMED))
    }

    pub fn recv_cast(&self, view: &Tensor, from: u32) -> Result<()> {
        host(|worker, actor| worker.plan_transfers(actor, self.0, (Role::CastingRecv, &[view.0]), from, UNNAMED))
    }

    pub fn shard(&self, role: Role, name: &str, view: &Tensor, offset: &[u64]) -> Result<()> {
        host(|worker, actor| worker.plan_shard(actor, self.0, (role, view.0), name.into(), offset, UNNAMED))
    }

    pub fn add(&self, collective: Collective, out: Option<&Tensor>, x: Option<&Tensor>) -> Result<()> {
        host(|worker, actor| worker.plan_collective(actor, self.0, call_of(collective, out, x)))
    }

    pub async fn commit(&self) -> Result<()> {
        begin(|worker, actor| worker.commit(actor, self.0, UNNAMED))?.wait().await
    }

    pub fn launch(&self) -> Result<Op> {
        begin(|worker, actor| worker.launch(actor, self.0, UNNAMED))
    }

    pub async fn run(&self) -> Result<()> {
        let guest = running();
        guest.host.run_plan(guest.actor, self.0, UNNAMED).await
    }
}

impl Stream {
    pub fn launch(&self, plan: &Plan) -> Result<()> {
        host(|worker, actor| worker.stream_launch(actor, self.0, plan.0, UNNAMED))
    }
}
