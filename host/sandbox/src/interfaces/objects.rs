//! `rdt:host/objects`: actors, values, refs and ops as resources.

use rdt_core::id::{ActorId, OpId};
use rdt_core::worker::{self, Handle, Worker};
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::wit::objects::{
    Actor, Contents, Host, HostActor, HostFetchOptions, HostOp, HostPutOptions, HostRef, HostValue, Op, Ref, Value,
};
use crate::bindings::wit::tensors::Tensor;
use crate::state::{Answer, State, handle, handles, own, own_all, unless_fatal};

/// Each list of views is kept alive as a value. A setter cannot fail, so its error waits for the fetch.
#[derive(Clone, Debug, Default)]
pub struct FetchOptions {
    part: Option<rdt_core::Result<Handle>>,
    targets: Option<rdt_core::Result<Handle>>,
    casts: bool,
    transport: Option<String>,
    memory: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct PutOptions {
    copy: bool,
    transport: Option<String>,
}

impl PutOptions {
    pub(super) fn resolve(&self, worker: &Worker) -> rdt_core::Result<rdt_core::message::PutOptions> {
        let transport = self.transport.as_deref().map(|name| worker.fabric().named(name)).transpose()?;
        Ok(rdt_core::message::PutOptions { copy: self.copy, transport })
    }
}

pub(super) fn contents((payload, value): (Vec<u8>, Option<Handle>)) -> Contents {
    (payload, value.map(own))
}

impl State {
    async fn put_value(&mut self, value: Handle, options: PutOptions) -> rdt_core::Result<Handle> {
        let options = options.resolve(&self.core())?;
        let copy = if options.copy { Some(self.host.snapshot(self.actor, value).await?) } else { None };
        let mut worker = self.core();
        let object = worker.put(self.actor, copy.unwrap_or(value), options.transport);
        if let Some(copy) = copy {
            worker.drop_handle(self.actor, copy);
        }
        object
    }

    fn set_views(
        &mut self,
        options: &Resource<FetchOptions>,
        list: fn(&mut FetchOptions) -> &mut Option<rdt_core::Result<Handle>>,
        views: &[Resource<Tensor>],
    ) -> Result<()> {
        let views = self.core().pack(self.actor, Vec::new(), &handles(views), &[], &[]);
        if let Some(Ok(old)) = list(self.table.get_mut(options)?).replace(views) {
            self.core().drop_handle(self.actor, old);
        }
        Ok(())
    }
}

impl Host for State {
    async fn put(&mut self, contents: Resource<Value>, options: Option<Resource<PutOptions>>) -> Answer<Resource<Ref>> {
        let options = self.options(options)?;
        let object = self.put_value(handle(&contents), options).await;
        self.answer(object.map(own))
    }

    fn freed(&mut self, view: Resource<Tensor>) -> Answer<Resource<Op>> {
        self.ask_op(|worker, actor| worker.freed(actor, handle(&view)))
    }
}

impl HostActor for State {
    fn id(&mut self, actor: Resource<Actor>) -> Result<u64> {
        self.tell(|worker, this| worker.actor_address(this, handle(&actor)).identity.0)
    }

    fn name(&mut self, actor: Resource<Actor>) -> Result<String> {
        self.tell(|worker, this| worker.actor_address(this, handle(&actor)).name.to_string())
    }

    fn class(&mut self, actor: Resource<Actor>) -> Result<String> {
        self.tell(|worker, this| worker.actor_address(this, handle(&actor)).class.to_string())
    }

    fn worker(&mut self, actor: Resource<Actor>) -> Result<u32> {
        let place = self.core().actor_address(self.actor, handle(&actor)).worker;
        Ok(place.index().expect("the driver's handle is only for calls"))
    }

    fn duplicate(&mut self, actor: Resource<Actor>) -> Result<Resource<Actor>> {
        self.tell(|worker, this| own(worker.hand_actor(this, worker.actor_address(this, handle(&actor)).clone())))
    }

    async fn kill(&mut self, target: Resource<Actor>) -> Answer<Resource<Op>> {
        let killed = self.ask_op(|worker, actor| Ok(worker.kill(actor, handle(&target))));
        unless_fatal(self.is_self(&target), killed).await
    }

    fn ready(&mut self, target: Resource<Actor>) -> Answer<Resource<Op>> {
        self.ask_op(|worker, actor| Ok(worker.ready(actor, handle(&target))))
    }

    fn drop(&mut self, actor: Resource<Actor>) -> Result<()> {
        self.drop_handle(&actor)
    }
}

impl HostValue for State {
    fn pack(
        &mut self,
        payload: Vec<u8>,
        tensors: Vec<Resource<Tensor>>,
        refs: Vec<Resource<Ref>>,
        actors: Vec<Resource<Actor>>,
    ) -> Answer<Resource<Value>> {
        self.ask(|worker, actor| {
            worker.pack(actor, payload, &handles(&tensors), &handles(&refs), &handles(&actors)).map(own)
        })
    }

    fn bundle(&mut self, parts: Vec<Resource<Value>>) -> Answer<Resource<Value>> {
        self.ask(|worker, actor| worker.bundle(actor, &handles(&parts)).map(own))
    }

    fn payload(&mut self, value: Resource<Value>) -> Result<Vec<u8>> {
        self.tell(|worker, this| worker.value(this, handle(&value)).payload.to_vec())
    }

    fn tensors(&mut self, value: Resource<Value>) -> Answer<Vec<Resource<Tensor>>> {
        self.ask(|worker, actor| worker.value_tensors(actor, handle(&value)).map(own_all))
    }

    fn refs(&mut self, value: Resource<Value>) -> Answer<Vec<Resource<Ref>>> {
        self.ask(|worker, actor| worker.value_refs(actor, handle(&value)).map(own_all))
    }

    fn actors(&mut self, value: Resource<Value>) -> Answer<Vec<Resource<Actor>>> {
        self.ask(|worker, actor| worker.value_actors(actor, handle(&value)).map(own_all))
    }

    fn drop(&mut self, value: Resource<Value>) -> Result<()> {
        self.drop_handle(&value)
    }
}

impl HostRef for State {
    fn id(&mut self, object: Resource<Ref>) -> Result<u64> {
        self.tell(|worker, this| worker.ref_id(this, handle(&object)).0)
    }

    fn duplicate(&mut self, object: Resource<Ref>) -> Result<Resource<Ref>> {
        self.tell(|worker, this| own(worker.hand_ref(this, *worker.ref_id(this, handle(&object)))))
    }

    async fn cancel(&mut self, object: Resource<Ref>, force: bool) -> Result<()> {
        self.core().cancel(self.actor, handle(&object), force);
        let is_fatal = force && self.core().is_own_call(self.actor, handle(&object));
        if is_fatal { std::future::pending().await } else { Ok(()) }
    }

    fn meta(&mut self, object: Resource<Ref>) -> Answer<Resource<Op>> {
        self.ask_op(|worker, actor| worker.meta(actor, handle(&object)))
    }

    fn fetch(&mut self, object: Resource<Ref>, options: Option<Resource<FetchOptions>>) -> Answer<Resource<Op>> {
        let FetchOptions { part, targets, casts, transport, memory } = self.options(options)?;
        self.ask_op(|worker, actor| {
            let options = worker::FetchOptions {
                part: part.transpose()?,
                targets: targets.transpose()?,
                casts,
                transport: transport.as_deref(),
                memory: memory.as_deref(),
            };
            worker.fetch(actor, handle(&object), options)
        })
    }

    async fn get(&mut self, object: Resource<Ref>) -> Answer<Contents> {
        let begin = |worker: &mut Worker, actor| worker.fetch(actor, handle(&object), worker::FetchOptions::default());
        let fetched = self.host.complete(self.actor, begin, Worker::hand_op_contents).await;
        self.answer(fetched.map(contents))
    }

    fn free(&mut self, object: Resource<Ref>) -> Result<()> {
        self.core().free(self.actor, handle(&object));
        Ok(())
    }

    fn drop(&mut self, object: Resource<Ref>) -> Result<()> {
        self.drop_handle(&object)
    }
}

/// An op whose end the guest is about to learn of, if it has one.
fn observed(worker: &mut Worker, actor: ActorId, op: &Resource<Op>) -> OpId {
    worker.observe_op(*worker.op_id(actor, handle(op)))
}

impl HostOp for State {
    fn done(&mut self, op: Resource<Op>) -> Result<bool> {
        self.tell(|worker, this| {
            let op = observed(worker, this, &op);
            worker.op_done(op)
        })
    }

    fn abort(&mut self, op: Resource<Op>) -> Result<()> {
        self.tell(|worker, this| worker.abort(*worker.op_id(this, handle(&op))))
    }

    fn park(&mut self, op: Resource<Op>) -> Result<()> {
        self.tell(|worker, this| worker.park(*worker.op_id(this, handle(&op))))
    }

    fn quiet(&mut self, op: Resource<Op>) -> Answer<Resource<Op>> {
        self.ask_op(|worker, actor| Ok(worker.quiet(actor, *worker.op_id(actor, handle(&op)))))
    }

    fn status(&mut self, op: Resource<Op>) -> Answer<()> {
        self.ask(|worker, actor| {
            let op = observed(worker, actor, &op);
            worker.op_status(op)
        })
    }

    async fn wait(&mut self, op: Resource<Op>) -> Answer<()> {
        let ended = self.host.wait_for(self.actor, handle(&op)).await;
        self.answer(ended)
    }

    fn value(&mut self, op: Resource<Op>) -> Answer<Resource<Value>> {
        self.ask(|worker, actor| {
            let op = observed(worker, actor, &op);
            worker.hand_op_value(actor, op).map(own)
        })
    }

    fn drop(&mut self, op: Resource<Op>) -> Result<()> {
        self.drop_handle(&op)
    }
}

impl HostFetchOptions for State {
    fn new(&mut self) -> Result<Resource<FetchOptions>> {
        self.give_new(FetchOptions::default())
    }

    fn part(&mut self, options: Resource<FetchOptions>, views: Vec<Resource<Tensor>>) -> Result<()> {
        self.set_views(&options, |options| &mut options.part, &views)
    }

    fn targets(&mut self, options: Resource<FetchOptions>, views: Vec<Resource<Tensor>>) -> Result<()> {
        self.set_views(&options, |options| &mut options.targets, &views)
    }

    fn cast(&mut self, options: Resource<FetchOptions>) -> Result<()> {
        self.table.get_mut(&options)?.casts = true;
        Ok(())
    }

    fn transport(&mut self, options: Resource<FetchOptions>, name: String) -> Result<()> {
        self.table.get_mut(&options)?.transport = Some(name);
        Ok(())
    }

    fn memory(&mut self, options: Resource<FetchOptions>, name: String) -> Result<()> {
        self.table.get_mut(&options)?.memory = Some(name);
        Ok(())
    }

    fn drop(&mut self, options: Resource<FetchOptions>) -> Result<()> {
        let FetchOptions { part, targets, .. } = self.table.delete(options)?;
        for views in part.into_iter().chain(targets).flatten() {
            self.core().drop_handle(self.actor, views);
        }
        Ok(())
    }
}

impl HostPutOptions for State {
    fn new(&mut self) -> Result<Resource<PutOptions>> {
        self.give_new(PutOptions::default())
    }

    fn copy(&mut self, options: Resource<PutOptions>, snapshot: bool) -> Result<()> {
        self.table.get_mut(&options)?.copy = snapshot;
        Ok(())
    }

    fn transport(&mut self, options: Resource<PutOptions>, name: String) -> Result<()> {
        self.table.get_mut(&options)?.transport = Some(name);
        Ok(())
    }

    fn drop(&mut self, options: Resource<PutOptions>) -> Result<()> {
        self.drop_own(options)
    }
}
