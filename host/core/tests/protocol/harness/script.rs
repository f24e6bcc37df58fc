//! A kind of guest whose calls are Rust closures. A call's payload is its closure's place in a table.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use rdt_core::id::ActorId;
use rdt_core::message::{Address, CallKind};
use rdt_core::worker::{Handle, OpenedCall, Worker};
use rdt_core::{Kind, Result};
use rdt_guest::{CallEnd, CallFuture, Guest, Host, Program};

use super::api::{Script, Tensor, Value};

type Body = Box<dyn FnMut(Value) -> Pin<Box<dyn Script<Value>>> + Send>;

#[derive(Clone)]
pub struct Scripts {
    /// It gives a new body for each run.
    main: Arc<dyn Fn() -> Body + Send + Sync>,
    methods: Arc<Mutex<Vec<Body>>>,
}

impl Scripts {
    pub fn new<F: Script<()>>(driver: fn() -> F) -> Self {
        let main = move || -> Body { Box::new(move |_| Box::pin(async move { driver().await.map(Value::from) })) };
        Self { main: Arc::new(main), methods: Arc::default() }
    }
}

impl Program for Scripts {
    fn instantiate(&self, host: &Arc<Host>, actor: &Address) -> Box<dyn Guest> {
        Box::new(Scripted { host: host.clone(), actor: actor.id, scripts: self.clone(), kept: Arc::default() })
    }
}

#[derive(Clone)]
pub struct Scripted {
    pub host: Arc<Host>,
    pub actor: ActorId,
    scripts: Scripts,
    kept: Arc<Mutex<Vec<Tensor>>>,
}

thread_local! {
    /// The guest that is being polled.
    static RUNNING: RefCell<Option<Scripted>> = const { RefCell::new(None) };
}

pub fn running() -> Scripted {
    RUNNING.with_borrow(|guest| guest.clone().expect("only a script calls the host"))
}

/// Calls the running guest's worker.
pub fn host<T>(call: impl FnOnce(&mut Worker, ActorId) -> T) -> T {
    let guest = running();
    call(&mut guest.host.worker.lock(), guest.actor)
}

/// A guest that is destroyed, or panics, releases nothing itself.
pub fn release(handle: Handle) {
    if RUNNING.with_borrow(Option::is_some) && !std::thread::panicking() {
        host(|worker, actor| worker.drop_handle(actor, handle));
    }
}

/// The payload of a call that is to run `body`.
pub fn register<F: Script<Value>>(mut body: impl FnMut(Value) -> F + Send + 'static) -> Vec<u8> {
    let scripts = running().scripts;
    let mut bodies = scripts.methods.lock().unwrap();
    bodies.push(Box::new(move |arguments| Box::pin(body(arguments))));
    (bodies.len() - 1).to_le_bytes().into()
}

/// A call that ends with this kills its guest.
pub fn trap<T>() -> Result<T> {
    Err(Kind::Trap.error(TRAP))
}

const TRAP: &str = "the script has trapped";

/// The run's seed.
pub fn seed() -> u64 {
    running().host.environment.seed
}

/// Holds a tensor beyond the end of the call.
pub fn keep(tensor: Tensor) {
    running().kept.lock().unwrap().push(tensor);
}

/// Takes back the tensor that this actor has kept last.
pub fn kept() -> Tensor {
    running().kept.lock().unwrap().pop().expect("an earlier call has kept a tensor")
}

/// Ends a guest's turn, even by a panic.
struct Turn;

impl Drop for Turn {
    fn drop(&mut self) {
        RUNNING.take();
    }
}

impl Scripted {
    async fn call(&self, call: Handle) -> Result<Handle> {
        let OpenedCall { kind, arguments: (payload, given), fetched, .. } =
            host(|worker, actor| worker.open_call(actor, call))?;
        let place = payload[..].try_into().map(usize::from_le_bytes);
        let mut arguments = Value::default();
        for value in given.into_iter().chain(fetched.into_iter().filter_map(|(_, value)| value)) {
            arguments.take_in(value)?;
        }
        let body = match kind {
            CallKind::Method | CallKind::Task => self.scripts.methods.lock().unwrap()[place.unwrap()](arguments),
            CallKind::Main => (self.scripts.main)()(arguments),
            CallKind::Construct | CallKind::Ready => return Value::default().pack(Vec::new()),
        };
        body.await?.pack(Vec::new())
    }
}

impl Guest for Scripted {
    fn run(&mut self, call: Handle) -> CallFuture<'_> {
        let guest = &*self;
        let mut call = Box::pin(guest.call(call));
        Box::pin(poll_fn(move |context| {
            RUNNING.set(Some(guest.clone()));
            let _turn = Turn;
            call.as_mut().poll(context).map(|end| match end {
                Ok(value) => CallEnd::Returned(value),
                Err(error) if error == trap::<()>().unwrap_err() => CallEnd::Trapped(error),
                Err(error) => CallEnd::Failed(error),
            })
        }))
    }
}
