//! Puts control characters into every text that a guest gives the host, and ends as its second argument says.

use crate::Result;
use crate::bindings::actors::{self, Call, SpawnOptions};
use crate::bindings::errors::Error;
use crate::bindings::objects::Value;
use crate::bindings::{manual, ops, report, tensors};
use crate::calls::{argument, ask, finish, invoke, nothing};

/// Escapes in 7 and in 8 bits, a title, an overwritten line, and a change of direction.
const TEXT: &str = "<\x1b[2J\u{9b}2J\x1b]0;title\x07\r\x08\x7f\0\u{202e}>";
const JSON: &str = r#""<\u001b[2J\u009b2J\r\u007f\u202e>""#;

pub fn run(call: &Call) -> Result<Value> {
    println!("{TEXT}");
    eprintln!("{TEXT}");
    match (&*call.kind(), &*argument(2)) {
        ("main", ending) => drive(ending),
        ("construct", _) => nothing(),
        (_, "error") => Err(Error::new(TEXT, TEXT)),
        (_, "finding") => {
            let (tensor, site) = (manual::allocate("U8", &[8], None)?, manual::name_site(TEXT)?);
            manual::free_now(&tensor, site).and_then(|()| manual::free_now(&tensor, site)).and_then(|()| nothing())
        }
        (_, "deadlock") => finish(manual::notification()?),
        (_, "refusal") => tensors::allocate(TEXT, &[], None).and_then(|_| nothing()),
        _ => panic!("{TEXT}"),
    }
}

fn drive(ending: &str) -> Result<Value> {
    report::set_result(TEXT, JSON)?;
    report::set_result("nested", &format!("{{{JSON}: [{JSON}]}}"))?;
    report::observe(TEXT, TEXT, 1.0)?;
    let options = SpawnOptions::new();
    options.name(TEXT);
    let actor = actors::spawn(TEXT, &nothing()?, &[], Some(&options))?;
    match ending {
        "warning" => ops::wait(&[&invoke(&actor, TEXT, &nothing()?)?.meta()?], 1, None).and_then(|_| nothing()),
        "usage" => Err(Error::new("usage", TEXT)),
        _ => ask(&actor, TEXT, &nothing()?),
    }
}
