//! `rdt:host/errors`: errors as resources, and the explanation of a trap.

use rdt_core::Error;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::wit::errors::{Host, HostError};
use crate::state::State;

/// Making an error cannot fail, so a longer kind or message is cut.
const LONGEST_TEXT: usize = 64 << 10;

fn cut(text: String) -> String {
    match text.len() {
        ..=LONGEST_TEXT => text,
        _ => format!("{}...", &text[..text.floor_char_boundary(LONGEST_TEXT)]),
    }
}

impl Host for State {
    fn explain_trap(&mut self, message: String) -> Result<()> {
        self.trap_message = Some(cut(message));
        Ok(())
    }
}

impl HostError for State {
    fn new(&mut self, kind: String, message: String) -> Result<Resource<Error>> {
        self.give_new(Error::new(cut(kind), cut(message)))
    }

    fn kind(&mut self, error: Resource<Error>) -> Result<String> {
        Ok(self.table.get(&error)?.kind().into())
    }

    fn message(&mut self, error: Resource<Error>) -> Result<String> {
        Ok(self.table.get(&error)?.message().into())
    }

    fn origin(&mut self, error: Resource<Error>) -> Result<Option<String>> {
        Ok(self.table.get(&error)?.origin().map(String::from))
    }

    fn drop(&mut self, error: Resource<Error>) -> Result<()> {
        self.drop_own(error)
    }
}
