//! The guest of the confinement tests and of the fuzzer of calls. Its first argument names a program.
//!
//! It uses the bare WIT, since an SDK would refuse much of what it tries.

mod babble;
mod bindings;
mod calls;
mod cycle;
mod fuzz;
mod reach;
mod trespass;

use bindings::actors::Call;
use bindings::errors::{Error, explain_trap};
use bindings::objects::Value;
use bindings::ops;

type Result<T> = std::result::Result<T, Error>;

/// Never takes the tokens of the ops, which it drops.
fn watch_for_ever() -> Result<Value> {
    loop {
        ops::watch(&ops::timer(0)?, 0);
    }
}

struct Hostile;

impl bindings::Guest for Hostile {
    /// The driver and every actor run the same program, which tells their calls apart by name.
    fn run(call: Call) -> Result<Value> {
        std::panic::set_hook(Box::new(|panic| explain_trap(&panic.to_string())));
        match &*calls::argument(1) {
            "babble" => babble::run(&call),
            "cycle" => cycle::run(&call),
            "fuzz" => fuzz::run(&call),
            "reach" => reach::run(&call),
            "trespass" => trespass::run(&call),
            "watch" => watch_for_ever(),
            name => Err(Error::new("usage", &format!("there is no program {name:?}"))),
        }
    }
}
