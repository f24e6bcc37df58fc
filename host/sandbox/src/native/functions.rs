//! What a native guest can call besides the WIT.
//!
//! Some reach the pool's memory. Others do the work of several calls of the WIT, since each costs a change of process.

use rdt_core::limits::{Limit, Limits};
use rdt_core::tensor::Layout;
use rdt_core::worker::{Handle, Worker};
use rdt_core::{Error, refuse};
use rdt_guest::{CallEnd, PoolAccess, World};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::guest::yield_now;
use crate::bindings::wit::actors::{Call, HostCall};
use crate::bindings::wit::objects::{Actor, Contents, HostFetchOptions, HostOp, HostRef, Op, Ref, Tensor, Value};
use crate::linker::Linker;
use crate::state::{Answer, State, handle, handles, own, own_all};

/// The numbers of the first two that [`add_to_linker`] adds.
pub(super) const OPEN: usize = 0;
pub(super) const END_OF_CALL: usize = 1;

/// Its dtype, shape and memory; its offset in the pool, if it is contiguous and can be used there at once; and whether it
/// only describes a tensor of an object.
type Described = (Resource<Tensor>, (String, Vec<u64>, String), Option<u64>, bool);
/// A value's payload and side lists.
type Parts = (Vec<u8>, Vec<Described>, Vec<Resource<Ref>>, Vec<Resource<Actor>>);
/// The same from the guest; its small tensors; and whether tied tensors are to stay so, as those of a `state_dict` must.
type Lists = (Vec<u8>, Vec<Listed>, Vec<Resource<Ref>>, Vec<Resource<Actor>>, Vec<Small>, bool);
/// A handle, or a position among the small tensors.
type Listed = Result<Resource<Tensor>, u32>;
/// A dtype, a shape and perhaps a memory.
type Wanted = (String, Vec<u64>, Option<String>);
/// A tensor that is yet to be made, and its bytes.
type Small = (Wanted, Vec<u8>);
type Views = Option<Vec<Resource<Tensor>>>;
/// An object, and the part, targets, cast, transport and memory of its options.
type Fetch = (Resource<Ref>, Views, Views, bool, Option<String>, Option<String>);
type Opened = (String, String, Parts, Vec<Parts>);
/// An offset, strides, and whether the bytes may be written.
type Place = (u64, Vec<u64>, bool);

macro_rules! attempt {
    ($answer:expr) => {
        match $answer {
            Ok(value) => value,
            Err(error) => return Ok(Err(error)),
        }
    };
}

impl State {
    pub(super) fn pools(&self) -> &dyn PoolAccess {
        self.host.pools.as_deref().expect("no native run is replayed")
    }

    fn describe(&self, worker: &Worker, view: Handle) -> Described {
        let tensor = worker.tensor(self.actor, view);
        let layout = &tensor.layout;
        let is_ready = matches!(self.host.world, World::Live)
            && layout.is_contiguous()
            && layout.is_aligned()
            && tensor.is_local()
            && tensor.buffer().is_ok_and(|buffer| !worker.has_queued_work(buffer))
            && worker.is_writable(tensor) == Ok(true);
        let offset = is_ready.then(|| layout.start());
        let facts = (layout.dtype().name().into(), layout.shape().to_vec(), tensor.memory.name().into());
        (own(view), facts, offset, !tensor.is_local())
    }

    /// Takes the values' handles, and gives one for each thing in them.
    fn take_apart(&mut self, values: Vec<Contents>) -> Answer<Vec<Parts>> {
        let actor = self.actor;
        let mut worker = self.core();
        let held = Vec::from_iter(values.iter().filter_map(|(_, value)| value.as_ref().map(handle)));
        let count = held.iter().map(|&value| worker.value(actor, value).handle_count()).sum();
        let parts = worker.room_for_handles(actor, count).and_then(|()| {
            let mut all = Vec::with_capacity(values.len());
            for (payload, value) in values {
                let mut parts: Parts = (payload, Vec::new(), Vec::new(), Vec::new());
                if let Some(value) = value.as_ref().map(handle) {
                    let tensors = worker.value_tensors(actor, value)?;
                    parts.1 = tensors.into_iter().map(|tensor| self.describe(&worker, tensor)).collect();
                    parts.2 = own_all(worker.value_refs(actor, value)?);
                    parts.3 = own_all(worker.value_actors(actor, value)?);
                }
                all.push(parts);
            }
            Ok(all)
        });
        for value in held {
            worker.drop_handle(actor, value);
        }
        drop(worker);
        self.answer(parts)
    }

    async fn pack_lists(&mut self, lists: Lists) -> rdt_core::Result<Handle> {
        let (payload, listed, refs, actors, small, keeps_ties) = lists;
        let (wanted, contents): (Vec<_>, Vec<_>) = small.into_iter().unzip();
        let made = if wanted.is_empty() { Vec::new() } else { self.blank_views(&wanted).await? };
        let (mut worker, actor) = (self.core(), self.actor);
        let written = made.iter().zip(contents).try_for_each(|(&view, bytes)| worker.write(actor, view, bytes));
        let value = written.and_then(|()| {
            let views = listed.iter().map(|tensor| match tensor {
                Ok(view) => Some(handle(view)),
                Err(position) => made.get(*position as usize).copied(),
            });
            let Some(views) = views.collect::<Option<Vec<_>>>() else {
                refuse!(Invalid, "a value names a small tensor that it does not have");
            };
            worker.pack(actor, payload, &views, &handles(&refs), &handles(&actors))
        });
        for view in made {
            worker.drop_handle(actor, view);
        }
        value.map(|value| if keeps_ties { worker.keep_ties(actor, value) } else { value })
    }

    fn fetch_with(&mut self, (object, part, targets, casts, transport, memory): Fetch) -> Answer<Resource<Op>> {
        let options = HostFetchOptions::new(self)?;
        let lent = || Resource::new_borrow(options.rep());
        if let Some(part) = part {
            HostFetchOptions::part(self, lent(), part)?;
        }
        if let Some(targets) = targets {
            HostFetchOptions::targets(self, lent(), targets)?;
        }
        if casts {
            HostFetchOptions::cast(self, lent())?;
        }
        if let Some(transport) = transport {
            HostFetchOptions::transport(self, lent(), transport)?;
        }
        if let Some(memory) = memory {
            HostFetchOptions::memory(self, lent(), memory)?;
        }
        let op = HostRef::fetch(self, object, Some(lent()));
        HostFetchOptions::drop(self, options)?;
        op
    }

    fn parts(&mut self, contents: Contents) -> Answer<Parts> {
        Ok(self.take_apart(vec![contents])?.map(|mut all| all.remove(0)))
    }

    fn open_parts(&mut self, call: Resource<Call>) -> Answer<Opened> {
        let (kind, name, arguments, mut values) = attempt!(HostCall::open(self, call)?);
        self.note_call(match kind.as_str() {
            "construct" => "__init__",
            "main" => "main",
            _ => &name,
        })?;
        values.push(arguments);
        let mut fetched = attempt!(self.take_apart(values)?);
        Ok(Ok((kind, name, fetched.pop().expect("the arguments are the last"), fetched)))
    }

    async fn get_parts(&mut self, object: Resource<Ref>) -> Answer<Parts> {
        let contents = attempt!(HostRef::get(self, object).await?);
        self.parts(contents)
    }

    fn op_parts(&mut self, op: Resource<Op>) -> Answer<Parts> {
        let value = attempt!(HostOp::value(self, op)?);
        let payload = self.core().value(self.actor, handle(&value)).payload.to_vec();
        self.parts((payload, Some(value)))
    }

    async fn blank_views(&mut self, wanted: &[Wanted]) -> rdt_core::Result<Vec<Handle>> {
        let begin = |worker: &mut Worker, actor| worker.allocate_blank(actor, wanted);
        let views = self.host.complete(self.actor, begin, Worker::hand_op_tensors).await?;
        if !matches!(self.host.world, World::Live) {
            // The simulator marks memory that was given back only after a turn, and this may be such memory.
            yield_now().await;
        }
        Ok(views)
    }

    async fn allocate_blank(&mut self, wanted: Vec<Wanted>) -> rdt_core::Result<Vec<(Resource<Tensor>, String, u64)>> {
        let views = self.blank_views(&wanted).await?;
        let mut made = Vec::with_capacity(views.len());
        for &view in &views {
            let tensor = self.core().tensor(self.actor, view).clone();
            if let Err(error) = self.pools().expose(tensor.memory, tensor.layout.span()) {
                for view in views {
                    self.core().drop_handle(self.actor, view);
                }
                return Err(error);
            }
            made.push((own(view), tensor.memory.name().into(), tensor.layout.start()));
        }
        Ok(made)
    }

    /// Waits for the work that is queued on the view.
    async fn locate(&mut self, view: Handle) -> rdt_core::Result<Place> {
        let tensor = self.core().tensor(self.actor, view).clone();
        let buffer = tensor.buffer()?;
        let Some(strides) = tensor.layout.strides() else {
            refuse!(
                Invalid,
                "this {} has no strides, since it lists its indices or its elements are not whole, aligned bytes; \
                 copy it into a new tensor first",
                tensor.layout
            );
        };
        if self.core().has_queued_work(buffer) {
            self.host.finish_shielded(self.actor, |worker, actor| Ok(worker.after_work_on(actor, &[buffer]))).await?;
        }
        let is_writable = self.core().is_writable(&tensor)?;
        self.pools().expose(tensor.memory, tensor.layout.span())?;
        Ok((tensor.layout.start(), strides, is_writable))
    }

    /// The pool's capacity and the slab's length. Its descriptor goes with the answer.
    fn slab(&mut self, view: Handle, offset: u64) -> rdt_core::Result<(u64, u64)> {
        let tensor = self.core().tensor(self.actor, view).clone();
        tensor.buffer()?;
        let slab = self.pools().slab(tensor.memory, offset)?;
        self.native.descriptor = Some(slab.descriptor);
        Ok((slab.capacity, slab.len))
    }

    /// The guest drops what it held for the call before it says that the call has ended.
    fn set_outcome(&mut self, outcome: rdt_core::Result<Handle>) {
        let end = outcome.map_or_else(CallEnd::Failed, CallEnd::Returned);
        if let Some(CallEnd::Returned(earlier)) = self.native.outcome.replace(end) {
            self.core().drop_handle(self.actor, earlier);
        }
    }

    pub(super) fn end_call(&mut self) -> Result<CallEnd> {
        self.check_holds()?;
        if let Some(error) = self.native.holds.error.take() {
            self.set_outcome(Err(error));
        }
        self.native.outcome.take().ok_or_else(|| wasmtime::format_err!("it ended a call that has no outcome"))
    }
}

pub(super) fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    let mut native = linker.instance("rdt:native")?;
    native.func_wrap("open", |mut store, (call,)| Ok((store.data_mut().open_parts(call)?,)))?;
    native.func_wrap("end-of-call", |_, ()| Ok(()))?;
    native.func_wrap("return", |mut store, (outcome,): (Result<Resource<Value>, Resource<Error>>,)| {
        let state = store.data_mut();
        let outcome = match outcome {
            Ok(value) => Ok(handle(&value)),
            Err(error) => Err(state.table.delete(error)?),
        };
        state.set_outcome(outcome);
        Ok(())
    })?;
    native.func_wrap_async("return-parts", |mut store, lists| {
        Box::new(async move {
            let value = store.data_mut().pack_lists(lists).await;
            store.data_mut().set_outcome(value);
            Ok(())
        })
    })?;
    native.func_wrap_async("pack", |mut store, lists| {
        Box::new(async move {
            let value = store.data_mut().pack_lists(lists).await;
            Ok((store.data_mut().answer(value.map(own::<Value>))?,))
        })
    })?;
    native.func_wrap_async("get", |mut store, (object,)| {
        Box::new(async move { Ok((store.data_mut().get_parts(object).await?,)) })
    })?;
    native.func_wrap("fetch", |mut store, fetch| Ok((store.data_mut().fetch_with(fetch)?,)))?;
    native.func_wrap("follow", |mut store, (op, token): (Resource<Op>, u64)| {
        store.data_mut().follow(handle(&op), token);
        Ok(())
    })?;
    native.func_wrap("unfollow", |mut store, (op,): (Resource<Op>,)| {
        store.data_mut().unfollow(handle(&op));
        Ok(())
    })?;
    native.func_wrap("op-value", |mut store, (op,)| Ok((store.data_mut().op_parts(op)?,)))?;

    native.func_wrap_async("allocate-blank", |mut store, (wanted,)| {
        Box::new(async move {
            let made = store.data_mut().allocate_blank(wanted).await;
            Ok((store.data_mut().answer(made)?,))
        })
    })?;
    native.func_wrap_async("locate", |mut store, (view,): (Resource<Tensor>,)| {
        Box::new(async move {
            let place = store.data_mut().locate(handle(&view)).await;
            Ok((store.data_mut().answer(place)?,))
        })
    })?;
    type Strided = (Resource<Tensor>, String, Vec<u64>, Vec<u64>, u64);
    native.func_wrap("strided", |mut store, (base, dtype, shape, strides, offset): Strided| {
        let change = |layout: &Layout, limits: &Limits| {
            limits.check(Limit::Rank, "axes", shape.len())?;
            layout.reach().strided(dtype.parse()?, &shape, &strides, offset)
        };
        let view = store.data_mut().ask(|worker, actor| worker.view(actor, handle(&base), change).map(own::<Tensor>));
        Ok((view?,))
    })?;
    native.func_wrap("slab", |mut store, (view, offset): (Resource<Tensor>, u64)| {
        let slab = store.data_mut().slab(handle(&view), offset);
        Ok((store.data_mut().answer(slab)?,))
    })?;

    type Export = (Resource<Tensor>, String, bool, bool);
    native.func_wrap("export", |mut store, (view, name, has_version, has_uncounted_writes): Export| {
        store.data_mut().export(handle(&view), name, has_version, has_uncounted_writes)
    })?;
    native.func_wrap("wrote-held", |mut store, (view,): (Resource<Tensor>,)| {
        store.data_mut().report_write(handle(&view));
        Ok(())
    })?;
    native.func_wrap("wrote", |mut store, (view,): (Resource<Tensor>,)| {
        store.data_mut().tell(|worker, actor| worker.note_written(&worker.tensor(actor, handle(&view)).clone()))
    })?;

    // A Wasm guest has these from WASI.
    native.func_wrap("date", |store, ()| {
        let date = store.data().date();
        Ok((date.seconds * 1_000_000_000 + u64::from(date.nanoseconds),))
    })?;
    native.func_wrap_async("sleep", |store, (nanoseconds,): (u64,)| {
        let (host, actor) = (store.data().host.clone(), store.data().actor);
        Box::new(async move {
            let now = (host.clock)();
            let slept = host.finish_shielded(actor, |worker, actor| Ok(worker.timer(actor, now, nanoseconds))).await;
            Ok(slept?)
        })
    })
}
