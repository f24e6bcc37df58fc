//! An object that holds its own ref, beside a tensor if the second argument says so.

use std::cell::RefCell;

use crate::Result;
use crate::bindings::actors::Call;
use crate::bindings::context;
use crate::bindings::objects::{Ref, Value};
use crate::bindings::tensors::allocate;
use crate::calls::{argument, ask, finish, invoke, nothing, spawn};

thread_local! {
    static OWN_RESULT: RefCell<Option<Ref>> = const { RefCell::new(None) };
}

pub fn run(call: &Call) -> Result<Value> {
    match &*call.name() {
        "main" => {
            let object = ask(&spawn("maker", 0)?, "begin", &nothing()?)?.refs()?.remove(0);
            assert_eq!(finish(object.meta()?)?.refs()?[0].id(), object.id());
            nothing()
        }
        "begin" => {
            let object = invoke(&context::this_actor().unwrap(), "close", &nothing()?)?;
            OWN_RESULT.set(Some(object.duplicate()));
            Value::pack(&[], &[], &[&object], &[])
        }
        "close" => {
            let tensor = (argument(2) == "tensor").then(|| allocate("U8", &[8], None)).transpose()?;
            Value::pack(&[], &Vec::from_iter(&tensor), &[&OWN_RESULT.take().unwrap()], &[])
        }
        _ => nothing(),
    }
}
