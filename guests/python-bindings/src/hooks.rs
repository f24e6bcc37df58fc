//! What this module asks of the SDK's Python code. `_wit.pyi` describes each.

use alloc::boxed::Box;
use core::cell::Cell;

use crate::python::{self, Global, Object, Owned, Result};

pub struct Hooks {
    pub run: Owned,
    pub error_outside_a_call: Owned,
    pub error_of_host: Owned,
    pub error_of_argument: Owned,
    pub take_apart: Owned,
    pub rebuild: Owned,
    /// The public classes of tensors, refs and actors, in the order of their tags.
    pub classes: [Owned; 3],
    /// The name of the attribute in which their instances keep a handle.
    pub handle: Owned,
}

static HOOKS: Global<Option<&'static Hooks>> = Global(Cell::new(None));

pub fn hooks() -> &'static Hooks {
    HOOKS.0.get().expect("importing rdt attaches the hooks")
}

pub fn attach(source: &Object) -> Result<()> {
    let get = |name: &str| source.attribute(&*python::text(name.as_bytes())?);
    let hooks = Hooks {
        run: get("run")?,
        error_outside_a_call: get("error_outside_a_call")?,
        error_of_host: get("error_of_host")?,
        error_of_argument: get("error_of_argument")?,
        take_apart: get("take_apart")?,
        rebuild: get("rebuild")?,
        classes: [get("tensor")?, get("ref")?, get("actor")?],
        handle: get("handle")?,
    };
    HOOKS.0.set(Some(Box::leak(Box::new(hooks))));
    Ok(())
}

/// Raises the exception that a hook makes.
pub fn raise(hook: &Object, arguments: &[&Object]) -> python::Raised {
    hook.call(arguments).map_or_else(|raised| raised, |exception| python::raise(&exception))
}
