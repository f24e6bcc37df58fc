//! The least of an SDK: arguments, calls with bytes for their payload, and results.

use crate::Result;
use crate::bindings::actors::{self, SpawnOptions};
use crate::bindings::objects::{Actor, Op, Ref, Value};
use crate::bindings::{context, ops, report};

pub fn argument(position: usize) -> String {
    context::arguments().into_iter().nth(position).unwrap_or_default()
}

pub fn bytes(payload: &[u8]) -> Result<Value> {
    Value::pack(payload, &[], &[], &[])
}

pub fn nothing() -> Result<Value> {
    bytes(&[])
}

pub fn spawn(class: &str, worker: u32) -> Result<Actor> {
    let options = SpawnOptions::new();
    options.worker(worker);
    actors::spawn(class, &nothing()?, &[], Some(&options))
}

pub fn invoke(actor: &Actor, method: &str, arguments: &Value) -> Result<Ref> {
    actors::invoke(actor, method, arguments, &[], None)
}

pub fn finish(op: Op) -> Result<Value> {
    ops::wait(&[&op], 1, None).and_then(|_| op.value())
}

/// Waits for a call, and leaves its tensors where they are.
pub fn ask(actor: &Actor, method: &str, arguments: &Value) -> Result<Value> {
    finish(invoke(actor, method, arguments)?.meta()?)
}

/// `text` needs no escape in JSON.
pub fn tell(key: &str, text: &str) -> Result<()> {
    report::set_result(key, &format!("\"{text}\""))
}
