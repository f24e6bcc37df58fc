//! What a script can ask of the host at the managed level. It mirrors the SDKs.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use rdt_core::Result;
use rdt_core::id::{ActorId, OpId};
use rdt_core::message::{ActorSpec, Fault};
use rdt_core::pattern::Pattern;
use rdt_core::tensor::Layout;
use rdt_core::work::Output;
use rdt_core::worker::{CallOptions, Callee, FetchOptions, Handle, SpawnOptions, Worker, WorkerOptions};

use super::script::{host, register, release, running};

/// The site of an operation whose place in the source has no name.
pub(super) const UNNAMED: u32 = 0;

pub trait Script<T>: Future<Output = Result<T>> + Send + 'static {}

impl<T, F: Future<Output = Result<T>> + Send + 'static> Script<T> for F {}

macro_rules! handles {
    ($($name:ident)*) => {$(
        pub struct $name(pub(super) Handle);

        impl Drop for $name {
            fn drop(&mut self) {
                release(self.0);
            }
        }
    )*};
}

handles!(Tensor Ref Op Actor Gate Stream Plan Packed);

#[derive(Default)]
pub struct Value {
    pub tensors: Vec<Tensor>,
    pub refs: Vec<Ref>,
    pub actors: Vec<Actor>,
    /// If there are any, they are the whole value, and each becomes an object.
    pub parts: Vec<Value>,
}

impl Value {
    pub(super) fn pack(&self, payload: Vec<u8>) -> Result<Handle> {
        if !self.parts.is_empty() {
            let parts = self.parts.iter().map(|part| part.pack(Vec::new()).map(Packed)).collect::<Result<Vec<_>>>()?;
            return host(|worker, actor| worker.bundle(actor, &Vec::from_iter(parts.iter().map(|part| part.0))));
        }
        let tensors = Vec::from_iter(self.tensors.iter().map(|it| it.0));
        let refs = Vec::from_iter(self.refs.iter().map(|it| it.0));
        let actors = Vec::from_iter(self.actors.iter().map(|it| it.0));
        host(|worker, actor| worker.pack(actor, payload, &tensors, &refs, &actors))
    }

    /// Adds what a packed value holds, and releases that.
    pub(super) fn take_in(&mut self, packed: Handle) -> Result<()> {
        let packed = Packed(packed);
        self.tensors.extend(host(|worker, actor| worker.value_tensors(actor, packed.0))?.into_iter().map(Tensor));
        self.refs.extend(host(|worker, actor| worker.value_refs(actor, packed.0))?.into_iter().map(Ref));
        self.actors.extend(host(|worker, actor| worker.value_actors(actor, packed.0))?.into_iter().map(Actor));
        Ok(())
    }

    pub fn tensor(mut self) -> Tensor {
        self.tensors.swap_remove(0)
    }

    pub fn object(mut self) -> Ref {
        self.refs.swap_remove(0)
    }
}

impl From<()> for Value {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self { tensors: vec![tensor], ..Self::default() }
    }
}

impl From<&Ref> for Value {
    fn from(object: &Ref) -> Self {
        let duplicate = host(|worker, actor| worker.hand_ref(actor, *worker.ref_id(actor, object.0)));
        Self { refs: vec![Ref(duplicate)], ..Self::default() }
    }
}

impl From<&Actor> for Value {
    fn from(other: &Actor) -> Self {
        let duplicate = host(|worker, actor| worker.hand_actor(actor, worker.actor_address(actor, other.0).clone()));
        Self { actors: vec![Actor(duplicate)], ..Self::default() }
    }
}

pub fn begin(op: impl FnOnce(&mut Worker, ActorId) -> Result<OpId>) -> Result<Op> {
    host(|worker, actor| worker.hand_op(actor, |worker| op(worker, actor))).map(Op)
}

pub(super) fn pattern(seed: u64) -> Pattern {
    Pattern::new(seed, 0)
}

pub fn now() -> Duration {
    Duration::from_nanos((running().host.clock)())
}

pub fn timer(length: Duration) -> Result<Op> {
    let now = now().as_nanos() as u64;
    begin(|worker, actor| Ok(worker.timer(actor, now, length.as_nanos() as u64)))
}

pub async fn sleep(length: Duration) -> Result<()> {
    timer(length)?.wait().await
}

/// Stays out of the host, and is preempted this many times.
pub async fn spin(turns: u32) {
    let mut left = turns;
    poll_fn(|context| {
        if left == 0 {
            return Poll::Ready(());
        }
        left -= 1;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// Queues busy time on the actor's stream.
pub fn compute(length: Duration) -> Result<()> {
    host(|worker, actor| worker.compute(actor, length.as_nanos() as u64))
}

pub fn close_gate() -> Result<Gate> {
    host(|worker, actor| worker.close_gate(actor)).map(Gate)
}

pub fn start_workers(count: u32) -> Result<()> {
    host(|worker, _| worker.start_workers(count, WorkerOptions::default())).map(drop)
}

pub fn spawn(worker: u32, slots: u32) -> Result<Actor> {
    spawn_as(worker, ActorSpec { slots, ..ActorSpec::default() })
}

pub fn spawn_as(worker: u32, spec: ActorSpec) -> Result<Actor> {
    let nothing = Packed(Value::default().pack(Vec::new())?);
    let options = SpawnOptions { worker: Some(worker), spec, ..SpawnOptions::default() };
    host(|worker, actor| worker.spawn(actor, "Actor".into(), nothing.0, &[], options)).map(Actor)
}

pub async fn inject(fault: Fault, index: u32) -> Result<()> {
    begin(|worker, actor| worker.inject_fault(actor, fault, index))?.wait().await
}

pub fn put(value: impl Into<Value>) -> Result<Ref> {
    let packed = Packed(value.into().pack(Vec::new())?);
    host(|worker, actor| worker.put(actor, packed.0, None)).map(Ref)
}

/// An object that is only a payload of this size.
pub fn put_payload(bytes: usize) -> Result<Ref> {
    let packed = Packed(Value::default().pack(vec![0; bytes])?);
    host(|worker, actor| worker.put(actor, packed.0, None)).map(Ref)
}

pub async fn zeros(shape: &[u64]) -> Result<Tensor> {
    let op = begin(|worker, actor| worker.allocate(actor, "U8", shape, None))?;
    Ok(op.value().await?.tensor())
}

impl Tensor {
    pub fn view(&self, change: impl FnOnce(&Layout) -> Result<Layout>) -> Result<Self> {
        host(|worker, actor| worker.view(actor, self.0, |layout, _| change(layout))).map(Self)
    }

    pub fn duplicate(&self) -> Result<Self> {
        self.view(|layout| Ok(layout.clone()))
    }

    pub fn fill(&self, seed: u64) -> Result<()> {
        host(|worker, actor| worker.fill(actor, self.0, pattern(seed)))
    }

    pub fn fill_shard(&self, seed: u64, shape: &[u64], offset: &[u64]) -> Result<()> {
        host(|worker, actor| worker.fill_shard(actor, self.0, seed, shape, offset))
    }

    pub async fn matches_shard(&self, seed: u64, shape: &[u64], offset: &[u64]) -> Result<bool> {
        let matches = begin(|worker, actor| worker.matches_shard(actor, self.0, seed, shape, offset))?;
        Ok(matches.output().await? == Output::Flag(true))
    }

    /// Panics unless it holds the pattern of this seed.
    pub async fn check(&self, seed: u64) -> Result<()> {
        let matches = begin(|worker, actor| worker.matches(actor, self.0, pattern(seed)))?.output().await?;
        assert_eq!(matches, Output::Flag(true), "a tensor does not hold pattern {seed}");
        Ok(())
    }

    pub async fn read(&self) -> Result<Output> {
        begin(|worker, actor| worker.read(actor, self.0))?.output().await
    }

    pub async fn bytes(&self) -> Result<Vec<u8>> {
        let Output::Bytes(bytes) = self.read().await? else { unreachable!("a read gives bytes") };
        Ok(bytes)
    }

    pub fn write(&self, bytes: Vec<u8>) -> Result<()> {
        host(|worker, actor| worker.write(actor, self.0, bytes))
    }

    pub fn freed(&self) -> Result<Op> {
        begin(|worker, actor| worker.freed(actor, self.0))
    }
}

impl Ref {
    pub fn fetch(&self) -> Result<Op> {
        begin(|worker, actor| worker.fetch(actor, self.0, FetchOptions::default()))
    }

    pub fn fetch_into(&self, target: &Tensor) -> Result<Op> {
        self.fetch_in_place(target, false)
    }

    pub fn cast_into(&self, target: &Tensor) -> Result<Op> {
        self.fetch_in_place(target, true)
    }

    fn fetch_in_place(&self, target: &Tensor, casts: bool) -> Result<Op> {
        let targets = Packed(host(|worker, actor| worker.pack(actor, Vec::new(), &[target.0], &[], &[]))?);
        begin(|worker, actor| {
            worker.fetch(actor, self.0, FetchOptions { targets: Some(targets.0), casts, ..FetchOptions::default() })
        })
    }

    pub async fn get(&self) -> Result<Value> {
        self.fetch()?.value().await
    }

    /// A get with one call to the host, which gives the script no op.
    pub async fn get_and_drop(&self) -> Result<()> {
        let guest = running();
        let fetch = |worker: &mut Worker, actor| worker.fetch(actor, self.0, FetchOptions::default());
        guest.host.complete(guest.actor, fetch, |_, _, _| Ok(())).await
    }

    /// Waits until the object is made, and moves no byte.
    pub async fn wait(&self) -> Result<()> {
        begin(|worker, actor| worker.meta(actor, self.0))?.wait().await
    }

    pub fn free(&self) {
        host(|worker, actor| worker.free(actor, self.0));
    }

    pub fn cancel(&self, force: bool) {
        host(|worker, actor| worker.cancel(actor, self.0, force));
    }
}

impl Op {
    pub fn id(&self) -> OpId {
        host(|worker, actor| *worker.op_id(actor, self.0))
    }

    pub async fn wait(&self) -> Result<()> {
        self.wait_within(None).await
    }

    pub async fn wait_for(&self, timeout: Duration) -> Result<()> {
        self.wait_within(Some((now().as_nanos() as u64, timeout.as_nanos() as u64))).await
    }

    async fn wait_within(&self, timeout: Option<(u64, u64)>) -> Result<()> {
        let (op, guest) = (self.id(), running());
        host(|worker, actor| worker.begin_wait(actor, [op][..].into(), 1, timeout))?;
        guest.host.waited(guest.actor).await?;
        host(|worker, _| worker.op_value(op)).map(drop)
    }

    pub async fn value(&self) -> Result<Value> {
        self.wait().await?;
        let (op, mut value) = (self.id(), Value::default());
        value.take_in(host(|worker, actor| worker.hand_op_value(actor, op))?)?;
        Ok(value)
    }

    pub(super) async fn output(&self) -> Result<Output> {
        self.wait().await?;
        let op = self.id();
        host(|worker, _| worker.take_output(op))
    }

    pub fn abort(&self) {
        let op = self.id();
        host(|worker, _| worker.abort(op));
    }

    pub fn park(self) {
        let op = self.id();
        host(|worker, _| worker.park(op));
    }

    pub fn quiet(&self) -> Result<Self> {
        let op = self.id();
        begin(|worker, actor| Ok(worker.quiet(actor, op)))
    }
}

impl Actor {
    /// `body` runs in this actor. It may capture plain data, and gets all handles as its argument.
    pub fn call<T: Into<Value>, F: Script<T>>(
        &self,
        arguments: impl Into<Value>,
        body: impl FnOnce(Value) -> F + Send + 'static,
    ) -> Result<Ref> {
        self.invoke(arguments.into(), &[], body)
    }

    /// The same, with a copy of an object as the argument.
    pub fn call_on<T: Into<Value>, F: Script<T>>(
        &self,
        object: &Ref,
        body: impl FnOnce(Value) -> F + Send + 'static,
    ) -> Result<Ref> {
        self.invoke(Value::default(), &[object.0], body)
    }

    fn invoke<T: Into<Value>, F: Script<T>>(
        &self,
        arguments: Value,
        fetch: &[Handle],
        body: impl FnOnce(Value) -> F + Send + 'static,
    ) -> Result<Ref> {
        let mut body = Some(body);
        let payload = register(move |arguments| {
            let body = body.take().expect("a call runs once");
            async move { body(arguments).await.map(Into::into) }
        });
        let (packed, callee) = (Packed(arguments.pack(payload)?), Callee::Actor(self.0));
        let refs =
            host(|worker, actor| worker.invoke(actor, callee, "run".into(), packed.0, fetch, CallOptions::default()))?;
        Ok(Ref(refs[0]))
    }

    pub fn kill(&self) -> Result<Op> {
        begin(|worker, actor| Ok(worker.kill(actor, self.0)))
    }

    pub fn restart(&self) -> Result<Self> {
        let nothing = Packed(Value::default().pack(Vec::new())?);
        host(|worker, actor| worker.restart(actor, self.0, nothing.0, &[])).map(Self)
    }
}
