//! The workload's one export, which hands each call to the SDK's `run`.

use core::cell::Cell;

use crate::bindings::exports::rdt::host::guest::Guest;
use crate::convert::Returned;
use crate::hooks::{self, hooks};
use crate::python::{self, Global, Owned, Result};
use crate::wit::actors::Call;
use crate::wit::errors::Error;
use crate::wit::objects::Value;
use crate::{decode, handle};

static HAS_STARTED: Global<bool> = Global(Cell::new(false));
static CALL: Global<Option<Call>> = Global(Cell::new(None));

pub struct Workload;

impl Guest for Workload {
    fn run(call: Call) -> core::result::Result<Value, Error> {
        // The build let go of the interpreter's lock. Nothing else will ever want it.
        if !HAS_STARTED.0.replace(true) {
            python::PyGILState_Ensure();
        }
        let (kind, name) = (call.kind(), call.name());
        CALL.0.set(Some(call));
        let answer = (|| hooks().run.call(&[&*kind.into_python()?, &*name.into_python()?]))();
        CALL.0.take();
        let outcome = answer.map(|answer| handle::take(&answer).map(Ok).or_else(|| handle::take(&answer).map(Err)));
        outcome.inspect_err(|_| python::PyErr_Print()).ok().flatten().unwrap_or_else(|| {
            Err(Error::new("failed", "the call raised an exception, and describing it raised another"))
        })
    }
}

/// During the build there is no host, and a call to it would crash the toolchain.
pub fn require_host() -> Result<()> {
    if HAS_STARTED.0.get() { Ok(()) } else { Err(hooks::raise(&hooks().error_outside_a_call, &[])) }
}

/// Also drops the call, which would keep every argument alive until it returned.
pub fn take_arguments() -> Result<Owned> {
    let call = CALL.0.take().ok_or_else(|| python::raise_new(python::VALUE_ERROR, "the arguments have been taken"))?;
    decode::unpack(&call.arguments()?, Some(&call))
}
