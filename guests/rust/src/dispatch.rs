//! The workload's one export, which leads each call to `main`, a constructor, a method or a task.

use std::cell::RefCell;
use std::io::{self, Write};
use std::panic;

use crate::arguments::ArgumentReader;
use crate::bindings::exports::rdt::host::guest::Guest;
use crate::bindings::{actors, errors, objects};
use crate::payload::{Value, pack};
use crate::{Error, Result, registry};

/// An actor's state.
pub trait Instance {
    /// Calls a method by name.
    fn __call(&mut self, method: &str, arguments: ArgumentReader) -> Result<Value>;
}

thread_local! {
    static INSTANCE: RefCell<Option<Box<dyn Instance>>> = const { RefCell::new(None) };
}

pub(crate) struct Workload;

impl Guest for Workload {
    fn run(call: actors::Call) -> Result<objects::Value, errors::Error> {
        let outcome = dispatch(call);
        // An instance never exits, so nothing else would flush a last line that has no newline.
        let _ = io::stdout().flush();
        outcome.map(|value| value.0).map_err(Error::into_handle)
    }
}

fn dispatch(call: actors::Call) -> Result<Value> {
    let (kind, name, arguments, fetched) = actors::Call::open(call)?;
    let arguments = || ArgumentReader::new(arguments, fetched);
    match kind.as_str() {
        "method" => INSTANCE.with_borrow_mut(|instance| match instance {
            Some(instance) => instance.__call(&name, arguments()?),
            None => Err(Error::new("invalid", format!("{name} was called on an actor that was not constructed"))),
        }),
        "construct" => {
            explain_panics();
            INSTANCE.set(Some(registry::constructor(&name)?(arguments()?)?));
            pack(&())
        }
        "task" => {
            explain_panics();
            registry::task(&name)?(arguments()?)
        }
        "main" => {
            explain_panics();
            registry::main()?()?;
            pack(&())
        }
        kind => Err(Error::new("invalid", format!("this workload's SDK knows no call of kind {kind:?}"))),
    }
}

/// Replaces the hook that prints, because the host shows the message with the `trap` error.
fn explain_panics() {
    panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        errors::explain_trap(&match panic.location() {
            Some(location) => format!("panicked at {location}: {message}"),
            None => format!("panicked: {message}"),
        });
    }));
}

/// The error for a name that a class does not answer to.
pub fn no_such_method(class: &str, method: &str) -> Error {
    Error::new("invalid", format!("{class} has no method {method}"))
}
