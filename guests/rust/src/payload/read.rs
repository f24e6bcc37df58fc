//! From payloads to Rust values.

use std::any::type_name;
use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use ciborium::tag::Required;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};

use super::nesting::DEEPEST;
use super::{ACTOR, OUT_OF_PLACE, REF, TENSOR};
use crate::bindings::{errors, objects, tensors};
use crate::{Actor, Error, Ref, Result, Tensor};

thread_local! {
    static READING: RefCell<Option<Rc<RefCell<Lists>>>> = const { RefCell::new(None) };
}

/// A side list. Most payloads mention few kinds of handle, so the host is asked for each on its first use.
type Side<H> = Option<Vec<Rc<H>>>;

struct Lists {
    /// `None` if all its lists are empty.
    value: Option<objects::Value>,
    tensors: Side<tensors::Tensor>,
    refs: Side<objects::Ref>,
    actors: Side<objects::Actor>,
    /// The host's error, whose kind would not survive a trip through serde.
    refusal: Option<Error>,
}

/// The side lists of a value that is being read.
pub(crate) struct Incoming(Rc<RefCell<Lists>>);

impl Incoming {
    pub(crate) fn new(value: Option<objects::Value>) -> Self {
        Self(Rc::new(RefCell::new(Lists { value, tensors: None, refs: None, actors: None, refusal: None })))
    }

    /// Takes one CBOR item off the front of `bytes`.
    pub(crate) fn read<T: DeserializeOwned>(&self, bytes: &mut &[u8]) -> Result<T> {
        let outer = READING.replace(Some(self.0.clone()));
        // The reader also counts a level for a handle or an enum's plain variant.
        let outcome = ciborium::de::from_reader_with_recursion_limit(bytes, DEEPEST + 1);
        READING.set(outer);
        outcome.map_err(|error| self.0.borrow_mut().refusal.take().unwrap_or_else(|| misfit(type_name::<T>(), error)))
    }
}

fn misfit(expected: &str, error: ciborium::de::Error<io::Error>) -> Error {
    let reason = match error {
        ciborium::de::Error::Io(_) => "it ends too soon".to_owned(),
        ciborium::de::Error::Syntax(offset) => format!("byte {offset} is not CBOR"),
        ciborium::de::Error::Semantic(_, reason) => reason,
        ciborium::de::Error::RecursionLimitExceeded => "it is nested too deeply".to_owned(),
    };
    Error::new("invalid", format!("a payload cannot be read as {expected}: {reason}"))
}

/// Takes a value from the host. Handles that `T` does not keep are dropped before this returns.
pub(crate) fn unpack<T: DeserializeOwned>((payload, value): objects::Contents) -> Result<T> {
    Incoming::new(value).read(&mut &payload[..])
}

/// Finds a handle in its side list.
fn look_up<H, E: de::Error>(
    index: usize,
    side: fn(&mut Lists) -> &mut Side<H>,
    load: fn(&objects::Value) -> Result<Vec<H>, errors::Error>,
) -> Result<Rc<H>, E> {
    READING.with_borrow(|lists| {
        let lists = &mut *lists.as_ref().ok_or_else(|| E::custom(OUT_OF_PLACE))?.borrow_mut();
        if side(lists).is_none() {
            match lists.value.as_ref().map_or(Ok(Vec::new()), load) {
                Ok(handles) => *side(lists) = Some(handles.into_iter().map(Rc::new).collect()),
                Err(error) => return Err(E::custom(lists.refusal.insert(error.into()))),
            }
        }
        let handle = side(lists).as_ref().and_then(|handles| handles.get(index));
        handle.cloned().ok_or_else(|| E::custom(format_args!("handle {index} is not in its side list")))
    })
}

impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Required::<_, TENSOR>(index) = Deserialize::deserialize(deserializer)?;
        look_up(index, |lists| &mut lists.tensors, objects::Value::tensors).map(Self)
    }
}

impl<'de, T> Deserialize<'de> for Ref<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Required::<_, REF>(index) = Deserialize::deserialize(deserializer)?;
        look_up(index, |lists| &mut lists.refs, objects::Value::refs).map(Self::wrap)
    }
}

impl<'de> Deserialize<'de> for Actor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Required::<_, ACTOR>(index) = Deserialize::deserialize(deserializer)?;
        look_up(index, |lists| &mut lists.actors, objects::Value::actors).map(Self::wrap)
    }
}
