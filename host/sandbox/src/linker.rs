//! Every host function is linked through here, so none can be left out of a transcript, or be lacking in a native
//! guest.
//!
//! The generated bindings take [`wasmtime_with_transcripts`] for Wasmtime, and so these types for its linker's.

use std::any::Any;
use std::future::{poll_fn, ready};
use std::ops::Deref;
use std::task::Poll;

use rdt_recording::Tag;
use wasmtime::component::{self, ComponentNamedList, Lift, Lower, ResourceType};
use wasmtime::{AsContextMut, Result, StoreContextMut, format_err};
use xxhash_rust::xxh3::xxh3_64;

use crate::cbor::Cbor;
use crate::native::{self, HandleUse, NativeFunction};
use crate::state::State;

pub mod wasmtime_with_transcripts {
    pub use wasmtime::*;

    pub mod component {
        pub use wasmtime::component::*;

        pub use crate::linker::{Linker, LinkerInstance};
    }
}

/// Longer arguments are only there to be compared, so a transcript has their hash.
const LONGEST_ARGUMENTS: usize = 96;
/// But for these: a recording that was cut off has its results nowhere else.
pub const SET_RESULT: &str = "rdt:host/report.set-result";

pub struct Linker<T: 'static> {
    pub real: component::Linker<T>,
    /// A transcript calls a function by its place here.
    pub functions: Vec<String>,
    /// Whether functions take their answers from a transcript.
    pub replaying: bool,
    /// If it is for native guests, each function goes here and not to Wasmtime.
    pub native: Option<Vec<NativeFunction<T>>>,
}

pub struct LinkerInstance<'a, T: 'static> {
    pub real: component::LinkerInstance<'a, T>,
    interface: String,
    functions: &'a mut Vec<String>,
    replaying: bool,
    native: Option<&'a mut Vec<NativeFunction<T>>>,
}

impl<T> Deref for Linker<T> {
    type Target = component::Linker<T>;

    fn deref(&self) -> &Self::Target {
        &self.real
    }
}

impl<T> Linker<T> {
    pub fn instance(&mut self, name: &str) -> Result<LinkerInstance<'_, T>> {
        let interface = name.split_once('@').map_or(name, |(interface, _)| interface).into();
        let Self { real, functions, replaying, native } = self;
        Ok(LinkerInstance {
            real: real.instance(name)?,
            interface,
            functions,
            replaying: *replaying,
            native: native.as_mut(),
        })
    }
}

#[derive(Clone, Copy)]
struct Function {
    number: u32,
    longest_arguments: usize,
    handle_use: HandleUse,
}

/// The bindings are generic over the store's data, which is always the same.
fn state_mut<'a, T: 'static>(store: &'a mut StoreContextMut<'_, T>) -> &'a mut State {
    (store.data_mut() as &mut dyn Any).downcast_mut().expect("each store holds a guest's state")
}

fn state<'a, T: 'static>(store: &'a StoreContextMut<'_, T>) -> &'a State {
    (store.data() as &dyn Any).downcast_ref().expect("each store holds a guest's state")
}

impl Function {
    fn ask(self, state: &State, arguments: &impl Cbor) {
        state.step(Tag::Ask, |body| {
            body.put(self.number);
            let start = body.bytes().len();
            arguments.put(body);
            if body.bytes().len() - start > self.longest_arguments {
                let hash = xxh3_64(&body.bytes()[start..]);
                body.bytes().truncate(start);
                body.with(|to| to.bytes(&hash.to_be_bytes()));
            }
        });
    }
}

fn answer<R: Cbor>(state: &State, result: &Result<R>) {
    if let Ok(result) = result {
        state.step(Tag::Answer, |body| result.put(body));
    }
}

type Suspended<'a, R> = Box<dyn Future<Output = Result<R>> + Send + 'a>;

impl<T> LinkerInstance<'_, T> {
    fn function(&mut self, name: &str) -> Function {
        let name = format!("{}.{name}", self.interface);
        let longest_arguments = if name == SET_RESULT { usize::MAX } else { LONGEST_ARGUMENTS };
        let handle_use = HandleUse::of(&name);
        let known = self.functions.iter().position(|known| *known == name);
        let number = known.unwrap_or_else(|| {
            self.functions.push(name);
            self.functions.len() - 1
        });
        Function { number: number as u32, longest_arguments, handle_use }
    }

    pub fn func_wrap<F, P, R>(&mut self, name: &str, call: F) -> Result<()>
    where
        F: Fn(StoreContextMut<'_, T>, P) -> Result<R> + Send + Sync + 'static,
        P: ComponentNamedList + Lift + Cbor + 'static,
        R: ComponentNamedList + Lower + Cbor + 'static,
    {
        let function = self.function(name);
        if self.replaying {
            return self.replay::<P, R>(name, function);
        }
        if self.native.is_some() {
            self.add_native(name, move |mut store, bytes| {
                let arguments: P = native::read_arguments(state_mut(&mut store), bytes, function.handle_use)?;
                function.ask(state(&store), &arguments);
                let result = call(store.as_context_mut(), arguments);
                answer(state(&store), &result);
                Ok(Box::pin(ready(Ok(native::write_answer(state_mut(&mut store), &result?)))))
            });
            return Ok(());
        }
        self.real.func_wrap(name, move |mut store, arguments: P| {
            function.ask(state(&store), &arguments);
            let result = call(store.as_context_mut(), arguments);
            answer(state(&store), &result);
            result
        })
    }

    pub fn func_wrap_async<P, R, F>(&mut self, name: &str, call: F) -> Result<()>
    where
        T: Send,
        F: Fn(StoreContextMut<'_, T>, P) -> Suspended<'_, R> + Copy + Send + Sync + 'static,
        P: ComponentNamedList + Lift + Cbor + 'static,
        R: ComponentNamedList + Lower + Cbor + 'static,
    {
        let function = self.function(name);
        if self.replaying {
            return self.replay::<P, R>(name, function);
        }
        if self.native.is_some() {
            self.add_native(name, move |mut store, bytes| {
                let arguments: P = native::read_arguments(state_mut(&mut store), bytes, function.handle_use)?;
                function.ask(state(&store), &arguments);
                Ok(Box::pin(async move {
                    let result = Box::into_pin(call(store.as_context_mut(), arguments)).await;
                    answer(state(&store), &result);
                    Ok(native::write_answer(state_mut(&mut store), &result?))
                }))
            });
            return Ok(());
        }
        self.real.func_wrap_async(name, move |mut store, arguments: P| {
            if state(&store).host.journal.is_none() {
                return call(store, arguments);
            }
            function.ask(state(&store), &arguments);
            Box::new(async move {
                let result = Box::into_pin(call(store.as_context_mut(), arguments)).await;
                answer(state(&store), &result);
                result
            })
        })
    }

    fn add_native(
        &mut self,
        name: &str,
        call: impl for<'a> Fn(StoreContextMut<'a, T>, &[u8]) -> Result<native::Answering<'a>> + Send + Sync + 'static,
    ) {
        let number = self.function(name).number as usize;
        let functions = self.native.as_mut().expect("the linker is for native guests");
        assert_eq!(number, functions.len(), "each function is linked once");
        functions.push(Box::new(call));
    }

    /// The guest asks, and is suspended until the replay gives it the recorded answer.
    fn replay<P, R>(&mut self, name: &str, function: Function) -> Result<()>
    where
        P: ComponentNamedList + Lift + Cbor + 'static,
        R: ComponentNamedList + Lower + Cbor + 'static,
    {
        self.real.func_wrap_async(name, move |store, arguments: P| {
            function.ask(state(&store), &arguments);
            let host = state(&store).host.clone();
            Box::new(poll_fn(move |_| {
                let Some(bytes) = host.recorded_answer() else { return Poll::Pending };
                let answer = R::take(&mut minicbor::Decoder::new(&bytes));
                Poll::Ready(answer.map_err(|error| format_err!("the recorded answer does not fit: {error}")))
            }))
        })
    }

    pub fn resource(
        &mut self,
        name: &str,
        kind: ResourceType,
        release: impl Fn(StoreContextMut<'_, T>, u32) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        if self.native.is_some() {
            self.add_native(&format!("[drop]{name}"), move |mut store, bytes| {
                let handle = native::read_dropped(state_mut(&mut store), bytes, kind)?;
                Ok(Box::pin(ready(release(store, handle).map(|()| Vec::new()))))
            });
            return Ok(());
        }
        let replaying = self.replaying;
        self.real.resource(name, kind, move |store, handle| if replaying { Ok(()) } else { release(store, handle) })
    }
}
