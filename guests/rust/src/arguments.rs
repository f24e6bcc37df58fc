//! A call's arguments: one CBOR array, in which an item may stand for an object in the `fetch` list.

use std::rc::Rc;

use ciborium::tag::Required;
use ciborium_ll::{Decoder, Encoder, Header};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::{actors, objects};
use crate::payload::{FETCHED, Incoming, Outgoing, Value, unpack};
use crate::{Error, Ref, Result};

/// What can be passed for a parameter of type `T`: a `T` or a [`Ref<T>`], by value or by reference.
///
/// The object behind a `Ref<T>` is fetched before the call starts, so the method sees a `T`.
/// A parameter whose own type is `Ref<T>` gets the ref, and nothing is fetched.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither a `{T}` nor a `Ref<{T}>`")]
pub trait Arg<T>: sealed::Write<T> {}

impl<T, A: sealed::Write<T>> Arg<T> for A {}

mod sealed {
    #[diagnostic::on_unimplemented(message = "`{Self}` is neither a `{T}` nor a `Ref<{T}>`")]
    pub trait Write<T> {
        fn write(&self, arguments: &mut super::ArgumentWriter) -> crate::Result<()>;
    }
}

impl<T: Serialize> sealed::Write<T> for T {
    fn write(&self, arguments: &mut ArgumentWriter) -> Result<()> {
        arguments.inline(self)
    }
}

impl<T: Serialize> sealed::Write<T> for &T {
    fn write(&self, arguments: &mut ArgumentWriter) -> Result<()> {
        arguments.inline(*self)
    }
}

impl sealed::Write<String> for &str {
    fn write(&self, arguments: &mut ArgumentWriter) -> Result<()> {
        arguments.inline(*self)
    }
}

impl<T: Serialize> sealed::Write<Vec<T>> for &[T] {
    fn write(&self, arguments: &mut ArgumentWriter) -> Result<()> {
        arguments.inline(*self)
    }
}

impl<T> sealed::Write<T> for Ref<T> {
    fn write(&self, arguments: &mut ArgumentWriter) -> Result<()> {
        arguments.fetched(&self.handle)
    }
}

impl<T> sealed::Write<T> for &Ref<T> {
    fn write(&self, arguments: &mut ArgumentWriter) -> Result<()> {
        arguments.fetched(&self.handle)
    }
}

/// The caller's side.
pub struct ArgumentWriter {
    payload: Vec<u8>,
    lists: Outgoing,
    fetch: Vec<Rc<objects::Ref>>,
}

impl ArgumentWriter {
    /// Starts an array of `count` arguments.
    pub fn new(count: usize) -> Self {
        let mut payload = Vec::with_capacity(64);
        Encoder::from(&mut payload).push(Header::Array(Some(count))).expect("a Vec takes any write");
        Self { payload, lists: Outgoing::default(), fetch: Vec::new() }
    }

    /// Adds the next argument.
    pub fn push<T>(mut self, argument: impl Arg<T>) -> Result<Self> {
        argument.write(&mut self)?;
        Ok(self)
    }

    fn inline(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.lists.write(value, &mut self.payload)
    }

    fn fetched(&mut self, object: &Rc<objects::Ref>) -> Result<()> {
        self.fetch.push(object.clone());
        self.inline(&Required::<_, FETCHED>(self.fetch.len() as u32 - 1))
    }

    /// Gives `send` the `arguments` and the `fetch` list of a call.
    pub(crate) fn send<R>(self, send: impl FnOnce(&objects::Value, &[&objects::Ref]) -> R) -> Result<R> {
        let Value(value) = self.lists.finish(&self.payload)?;
        let fetch: Vec<_> = self.fetch.iter().map(Rc::as_ref).collect();
        Ok(send(&value, &fetch))
    }

    pub(crate) fn invoke(
        self,
        actor: &objects::Actor,
        method: &str,
        options: Option<&actors::InvokeOptions>,
    ) -> Result<objects::Ref> {
        if !self.lists.is_empty() {
            return Ok(self.send(|value, fetch| actors::invoke(actor, method, value, fetch, options))??);
        }
        let fetch: Vec<_> = self.fetch.iter().map(Rc::as_ref).collect();
        Ok(actors::invoke_plain(actor, method, &self.payload, &fetch, options)?)
    }
}

/// The callee's side. It holds every argument alive, so it must be dropped before the method runs.
pub struct ArgumentReader {
    payload: Vec<u8>,
    position: usize,
    lists: Incoming,
    fetched: Vec<Option<objects::Contents>>,
}

impl ArgumentReader {
    pub(crate) fn new((payload, value): objects::Contents, fetched: Vec<objects::Contents>) -> Result<Self> {
        let mut rest = &payload[..];
        let Ok(Header::Array(_)) = Decoder::from(&mut rest).pull() else {
            return Err(Error::new("invalid", "a call's arguments are not a CBOR array"));
        };
        let position = payload.len() - rest.len();
        Ok(Self { payload, position, lists: Incoming::new(value), fetched: fetched.into_iter().map(Some).collect() })
    }

    /// Takes the next argument.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut rest = &self.payload[self.position..];
        let argument = if matches!(Decoder::from(rest).pull(), Ok(Header::Tag(FETCHED))) {
            let Required::<usize, FETCHED>(index) = self.lists.read(&mut rest)?;
            let value = self.fetched.get_mut(index).and_then(Option::take);
            unpack(value.ok_or_else(|| Error::new("invalid", format!("argument object {index} was not fetched")))?)?
        } else {
            self.lists.read(&mut rest)?
        };
        self.position = self.payload.len() - rest.len();
        Ok(argument)
    }
}
