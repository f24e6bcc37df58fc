//! Starting actors and calling them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use crate::arguments::ArgumentWriter;
use crate::bindings::{actors, objects};
use crate::object::untyped;
use crate::{Error, Op, PutOptions, Ref, Result, this_actor, wait_all};

/// An actor's address. The handle that [`macro@crate::actor`] makes for each class dereferences to it, and is made from
/// it with [`TryFrom`]. Any actor can hold it and pass it on. Dropping it does not end the actor.
///
/// Two are equal if they lead to the same actor.
#[derive(Clone)]
pub struct Actor {
    pub(crate) handle: Rc<objects::Actor>,
    options: Option<Rc<CallOptions>>,
}

/// The choices for the calls through one handle, and the host's copy of them.
pub(crate) struct CallOptions {
    returns: PutOptions,
    retries: Option<u32>,
    pub(crate) handle: actors::InvokeOptions,
}

impl CallOptions {
    pub(crate) fn new(returns: PutOptions, retries: Option<u32>) -> Self {
        let handle = actors::InvokeOptions::new();
        handle.returns(&returns.clone().into_handle());
        if let Some(count) = retries {
            handle.max_retries(count);
        }
        Self { returns, retries, handle }
    }
}

/// A number of restarts or retries that never runs out.
pub const UNLIMITED: u32 = u32::MAX;

/// The default for a class with an `async fn`, as in Ray.
const ASYNC_CONCURRENCY: u32 = 1000;

impl Actor {
    pub(crate) fn wrap(handle: impl Into<Rc<objects::Actor>>) -> Self {
        Self { handle: handle.into(), options: None }
    }

    /// A number that is equal for all handles to one actor, and never used for another in the run.
    /// The actor that `respawn` makes is another, and one that `max_restarts` brings back is the same.
    pub fn id(&self) -> u64 {
        self.handle.id()
    }

    /// The name given in [`SpawnOptions`], or else one made from the class.
    pub fn name(&self) -> String {
        self.handle.name()
    }

    /// The name of its type.
    pub fn class(&self) -> String {
        self.handle.class()
    }

    /// The number of its worker, from 0.
    pub fn worker(&self) -> u32 {
        self.handle.worker()
    }

    /// Another host handle to the same actor. A clone shares this one, and costs less.
    pub fn duplicate(&self) -> Self {
        Self::wrap(self.handle.duplicate())
    }

    /// An op that ends when the actor's constructor has returned, or with the reason why it did not.
    pub fn ready(&self) -> Result<Op> {
        Ok(Op::plain(self.handle.ready()?))
    }

    /// Ends the actor wherever it is. Its running, queued and later calls fail with `killed`, and so do later
    /// fetches of its objects that hold tensors. Killing a dead actor does no harm.
    ///
    /// The op ends when its guest has stopped and its device work has drained, which is also when its slots are free.
    pub fn kill(&self) -> Result<Op> {
        Ok(Op::plain(self.handle.kill()?))
    }

    fn invoke_options(&self) -> Option<&actors::InvokeOptions> {
        self.options.as_ref().map(|options| &options.handle)
    }

    fn require_class(&self, class: &str) -> Result<()> {
        match self.class() {
            actual if actual == class => Ok(()),
            actual => Err(Error::new("mismatch", format!("actor {self:?} is of class {actual}, not {class}"))),
        }
    }
}

impl AsRef<Actor> for Actor {
    fn as_ref(&self) -> &Actor {
        self
    }
}

impl PartialEq for Actor {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Actor {}

impl Hash for Actor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}

/// Choices for a class's `spawn_with`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SpawnOptions {
    worker: Option<u32>,
    node: Option<u32>,
    name: Option<String>,
    slots: Option<u32>,
    max_restarts: Option<u32>,
    max_task_retries: Option<u32>,
    max_concurrency: Option<u32>,
}

impl SpawnOptions {
    /// The defaults: each spawner deals its actors out to the workers in turn, and names come from the class.
    pub fn new() -> Self {
        Self::default()
    }

    /// The worker to run on, modulo the number of workers.
    pub fn worker(self, index: u32) -> Self {
        Self { worker: Some(index), ..self }
    }

    /// The node to run on, modulo the number of nodes. [`worker`](Self::worker) then counts among that node's workers.
    /// A node with no worker makes the spawn an `invalid` error.
    pub fn node(self, index: u32) -> Self {
        Self { node: Some(index), ..self }
    }

    /// The name that a class's `named` finds, and that messages and printed lines show.
    /// If a living actor has it, the new one fails with `name-taken`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How many of its worker's slots the actor holds for life. The default is 0.
    /// Its constructor waits its turn until that many are free.
    pub fn slots(self, count: u32) -> Self {
        Self { slots: Some(count), ..self }
    }

    /// How often the actor is constructed again after a panic or the loss of its worker. The default is 0.
    /// Its handles then lead to the new instance.
    pub fn max_restarts(self, count: u32) -> Self {
        Self { max_restarts: Some(count), ..self }
    }

    /// How often a call runs again if a restart has cut it short, or has taken the tensors that it returned.
    /// The default is 0.
    pub fn max_task_retries(self, count: u32) -> Self {
        Self { max_task_retries: Some(count), ..self }
    }

    /// How many calls may overlap, in a class with an `async fn`. The default is 1000.
    pub fn max_concurrency(self, count: u32) -> Self {
        Self { max_concurrency: Some(count), ..self }
    }

    fn into_handle(self) -> actors::SpawnOptions {
        let handle = actors::SpawnOptions::new();
        if let Some(index) = self.worker {
            handle.worker(index);
        }
        if let Some(index) = self.node {
            handle.node(index);
        }
        if let Some(name) = &self.name {
            handle.name(name);
        }
        if let Some(count) = self.slots {
            handle.slots(count);
        }
        if let Some(count) = self.max_restarts {
            handle.max_restarts(count);
        }
        if let Some(count) = self.max_task_retries {
            handle.max_task_retries(count);
        }
        if let Some(count) = self.max_concurrency {
            handle.max_concurrency(count);
        }
        handle
    }
}

/// Choices for [`start_workers_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WorkerOptions {
    slots: Option<u32>,
}

impl WorkerOptions {
    /// The defaults: one slot on each worker.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many slots each worker has, for actors to claim with [`SpawnOptions::slots`].
    pub fn slots(self, count: u32) -> Self {
        Self { slots: Some(count) }
    }

    fn into_handle(self) -> actors::WorkerOptions {
        let handle = actors::WorkerOptions::new();
        if let Some(count) = self.slots {
            handle.slots(count);
        }
        handle
    }
}

/// Starts the run's workers, and returns how many there are: `count`, unless `--workers` overrides it.
/// Only the driver may ask, once, before its first spawn. If it does not, there is one worker.
pub fn start_workers(count: u32) -> Result<u32> {
    Ok(actors::start_workers(count, None)?)
}

/// Like [`start_workers`], with options.
pub fn start_workers_with(count: u32, options: WorkerOptions) -> Result<u32> {
    Ok(actors::start_workers(count, Some(&options.into_handle()))?)
}

/// Waits for the constructors of all these actors, and fails with the first error among them.
pub fn ready(actors: impl IntoIterator<Item: AsRef<Actor>>) -> Result<()> {
    let ops: Vec<_> = actors.into_iter().map(|actor| actor.as_ref().ready()).collect::<Result<_>>()?;
    wait_all(&ops)
}

/// Ends this actor. This call and all later ones fail with `killed`, and it is not restarted. It returns only in the
/// driver or a task, with an `invalid` error.
pub fn exit_actor() -> Result<()> {
    require_actor("exit")?.kill().map(drop)
}

/// A handle to this actor, for an action that the driver and tasks cannot take.
pub(crate) fn require_actor(action: &str) -> Result<Actor> {
    this_actor()
        .ok_or_else(|| Error::new("invalid", format!("only an actor can {action}, and this is the driver or a task")))
}

/// Queues the construction of an actor.
pub fn spawn(class: &str, is_async: bool, arguments: ArgumentWriter, mut options: SpawnOptions) -> Result<Actor> {
    if is_async {
        options.max_concurrency.get_or_insert(ASYNC_CONCURRENCY);
    } else if options.max_concurrency > Some(1) {
        return Err(Error::new("invalid", format!("max_concurrency needs an `async fn`, and {class} has none")));
    }
    let options = options.into_handle();
    Ok(Actor::wrap(arguments.send(|value, fetch| actors::spawn(class, value, fetch, Some(&options)))??))
}

/// Replaces an actor with a new one. The host takes the class from the old one, so it must be the caller's.
pub fn restart(class: &str, actor: &Actor, arguments: ArgumentWriter) -> Result<Actor> {
    actor.require_class(class)?;
    Ok(Actor::wrap(arguments.send(|value, fetch| actors::restart(&actor.handle, value, fetch))??))
}

/// The living actor of this name, which must be of this class.
pub fn lookup(class: &str, name: &str) -> Result<Option<Actor>> {
    actors::lookup(name)?.map(|found| of_class(class, Actor::wrap(found))).transpose()
}

/// The same actor, which must be of this class.
pub fn of_class(class: &str, actor: Actor) -> Result<Actor> {
    actor.require_class(class)?;
    Ok(actor)
}

/// Queues a call.
pub fn invoke<T>(actor: &Actor, method: &str, arguments: ArgumentWriter) -> Result<Ref<T>> {
    arguments.invoke(&actor.handle, method, actor.invoke_options()).map(Ref::wrap)
}

/// Queues a call that makes `N` objects.
pub fn invoke_many<const N: usize>(actor: &Actor, method: &str, arguments: ArgumentWriter) -> Result<[Ref<()>; N]> {
    let options = actor.invoke_options();
    Ok(untyped(
        arguments
            .send(|value, fetch| actors::invoke_many(&actor.handle, method, value, fetch, N as u32, options))??,
    ))
}

/// The same actor, with options for the objects that calls through this handle return.
pub fn returning(actor: &Actor, returns: PutOptions) -> Actor {
    let retries = actor.options.as_ref().and_then(|options| options.retries);
    Actor { handle: actor.handle.clone(), options: Some(Rc::new(CallOptions::new(returns, retries))) }
}

/// The same actor, with a number of retries for the calls through this handle.
pub fn retrying(actor: &Actor, count: u32) -> Actor {
    let returns = actor.options.as_ref().map(|options| options.returns.clone()).unwrap_or_default();
    Actor { handle: actor.handle.clone(), options: Some(Rc::new(CallOptions::new(returns, Some(count)))) }
}
