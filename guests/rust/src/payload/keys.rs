//! Whether the targets of a fetch have the keys of their sources. The host pairs them by their order alone.

use std::fmt::Write;
use std::iter;
use std::rc::Rc;

use ciborium_ll::Header;

use super::{TENSOR, pull};
use crate::{Error, Result};

/// The payload of targets that have keys or fields.
#[derive(Clone)]
pub(crate) struct Keys(Rc<Vec<u8>>);

impl Keys {
    /// There are none if the tensors are only in plain lists, which pair by their order.
    pub(crate) fn of(targets: Vec<u8>) -> Option<Self> {
        has_keys(&targets).then(|| Self(Rc::new(targets)))
    }

    /// Fails if the payload of the sources has keys too, and they differ.
    pub(crate) fn require_in(&self, sources: &[u8]) -> Result<()> {
        if *self.0 == sources || !has_keys(sources) {
            return Ok(());
        }
        let differing = iter::zip(places(sources), places(&self.0)).find(|(source, target)| source != target);
        differing.map_or(Ok(()), |(source, target)| {
            let pairing = format!("the tensor at {source} pairs with the target at {target}");
            Err(Error::new("mismatch", format!("{pairing}; give the targets the same keys in the same order")))
        })
    }
}

fn has_keys(mut payload: &[u8]) -> bool {
    iter::from_fn(|| pull(&mut payload)).any(|(header, _)| matches!(header, Header::Map(_)))
}

/// The keys and positions that lead to each tensor of a payload, in its order.
fn places(payload: &[u8]) -> Vec<String> {
    let mut walk = Walk { rest: payload, place: String::new(), found: Vec::new() };
    walk.item();
    walk.found
}

/// Its methods give `None` at a break, and at the end of the payload.
struct Walk<'a> {
    rest: &'a [u8],
    place: String,
    found: Vec<String>,
}

impl Walk<'_> {
    fn item(&mut self) -> Option<()> {
        match pull(&mut self.rest)?.0 {
            Header::Break => return None,
            Header::Tag(tag) => {
                self.found.extend((tag == TENSOR).then(|| self.place.clone()));
                self.item()?;
            }
            Header::Array(length) => self.members(length, |_, position| Some(position.to_string())),
            Header::Map(length) => self.members(length, |walk, _| walk.key()),
            _ => {}
        }
        Some(())
    }

    fn members(&mut self, length: Option<usize>, name: fn(&mut Self, usize) -> Option<String>) {
        let outer = self.place.len();
        (0..length.unwrap_or(usize::MAX)).try_for_each(|position| {
            let name = name(self, position)?;
            write!(self.place, "[{name}]").ok()?;
            let outcome = self.item();
            self.place.truncate(outer);
            outcome
        });
    }

    fn key(&mut self) -> Option<String> {
        let start = self.rest;
        self.item()?;
        let written = &start[..start.len() - self.rest.len()];
        Some(match pull(&mut &*written)? {
            (Header::Text(_), text) => format!("{:?}", String::from_utf8_lossy(text)),
            (Header::Positive(number), _) => number.to_string(),
            _ => format!("CBOR {written:02x?}"),
        })
    }
}
