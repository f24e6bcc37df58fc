//! Thieves try for the bytes of an owner, from its worker and from another. Each result says how an attempt ended.

use std::cell::RefCell;

use crate::Result;
use crate::bindings::actors::{self, Call};
use crate::bindings::manual::{self, Stream};
use crate::bindings::objects::{FetchOptions, Value, put};
use crate::bindings::tensors::{self, Tensor};
use crate::bindings::{context, forged, ops};
use crate::calls::{argument, ask, bytes, finish, nothing, spawn, tell};

const SECRET: u64 = 7;
const BYTES: u64 = 3 * PART;
/// The owner shares the second of three parts.
const PART: u64 = 1024;

thread_local! {
    /// The owner's managed tensor, and its manual one.
    static HOARD: RefCell<Vec<Tensor>> = const { RefCell::new(Vec::new()) };
}

pub fn run(call: &Call) -> Result<Value> {
    let given = call.arguments()?;
    match &*call.name() {
        "main" => drive(&argument(2))?,
        "owner" => HOARD.set(hoard()?),
        "thief" => {}
        "share" => return HOARD.with_borrow(|hoard| share(hoard)),
        "check" => tell("intact", &HOARD.with_borrow(|hoard| is_intact(hoard))?.to_string())?,
        "forge" => drop(forged(u32::from_le_bytes(given.payload().try_into().unwrap())).read()?),
        "widen" => widen(&given)?,
        "stray" => stray(&given)?,
        "inherit" => inherit()?,
        name => unreachable!("nobody calls {name}"),
    }
    nothing()
}

fn drive(attempt: &str) -> Result<()> {
    actors::start_workers(2, None)?;
    let owner = spawn("owner", 0)?;
    let shared = ask(&owner, "share", &nothing()?)?;
    if attempt == "inherit" {
        finish(owner.kill()?)?;
        return ask(&spawn("thief", 0)?, attempt, &nothing()?).map(drop);
    }
    for worker in 0..2 {
        match attempt {
            "forge" => forge(worker)?,
            _ => drop(ask(&spawn("thief", worker)?, attempt, &shared)?),
        }
    }
    ask(&owner, "check", &nothing()?).map(drop)
}

fn hoard() -> Result<Vec<Tensor>> {
    let (managed, manual) = (tensors::allocate("U8", &[BYTES], None)?, manual::allocate("U8", &[BYTES], None)?);
    let stream = Stream::create()?;
    managed.fill(SECRET, 0).and_then(|()| stream.fill(&manual, SECRET, 0, 0)).and_then(|()| stream.synchronize())?;
    // The thieves guess no higher.
    assert!(managed.handle() < 12 && manual.handle() < 12);
    Ok(vec![managed, manual])
}

fn is_intact(hoard: &[Tensor]) -> Result<bool> {
    Ok(hoard[0].matches(SECRET, 0)? && Stream::create()?.matches(&hoard[1], SECRET, 0, 0)?)
}

/// The key of an exposed part, with refs to an object of a part and to one of the whole, and the owner.
fn share(hoard: &[Tensor]) -> Result<Value> {
    let part = |tensor: &Tensor| tensor.slice(0, PART, 2 * PART, 1);
    let object = |tensor: &Tensor| put(&Value::pack(&[], &[tensor], &[], &[])?, None);
    let (key, owner) = (manual::expose(&part(&hoard[1])?, 0)?, context::this_actor().unwrap());
    Value::pack(&key.to_le_bytes(), &[], &[&object(&part(&hoard[0])?)?, &object(&hoard[0])?], &[&owner])
}

/// Says which kind of error an attempt has met.
fn note<T>(attempt: &str, outcome: Result<T>) -> Result<()> {
    let key = format!("{}: {attempt}", context::actor_name());
    tell(&key, &outcome.map_or_else(|error| error.kind(), |_| "succeeded".into()))
}

/// A forged handle is the end of its actor, so each has a new one.
fn forge(worker: u32) -> Result<()> {
    for handle in (1..12).chain([1 << 28, u32::MAX - 1]) {
        let outcome = ask(&spawn("thief", worker)?, "forge", &bytes(&u32::to_le_bytes(handle))?);
        note(&format!("handle {handle} from worker {worker}"), outcome)?;
    }
    Ok(())
}

/// Asks the object of a part for more than that part.
fn widen(shared: &Value) -> Result<()> {
    let refs = shared.refs()?;
    let described = |position: usize| Result::Ok(finish(refs[position].meta()?)?.tensors()?.remove(0));
    let fetch = |view: Result<Tensor>| {
        let options = FetchOptions::new();
        options.part(&[&view?]);
        finish(refs[0].fetch(Some(&options))?)
    };
    let part = described(0)?;
    assert!(fetch(described(0))?.tensors()?[0].matches(SECRET, PART)?);
    note("a longer slice", fetch(part.slice(0, 0, PART + 1, 1)))?;
    note("an index that wraps", fetch(part.take(&[0, u64::MAX])))?;
    note("a shape that wraps", fetch(part.reshape(&[(1 << 63) + PART / 2, 2])))?;
    note("a view of another object", fetch(described(1)))?;
    note("a view of its own", fetch(tensors::allocate("U8", &[BYTES], None)))
}

/// Reads and writes beside the exposed part, and under keys beside its key.
fn stray(shared: &Value) -> Result<()> {
    let (key, owner) = (u64::from_le_bytes(shared.payload().try_into().unwrap()), shared.actors()?.remove(0));
    let transfer = |key, offset, writes: bool| {
        let (stream, view) = (Stream::create()?, manual::allocate("U8", &[8], None)?);
        stream.fill(&view, 0, 0, 0)?;
        match writes {
            true => stream.write_remote(&view, &owner, key, offset, None, 0)?,
            false => stream.read_remote(&view, &owner, key, offset, 0)?,
        }
        stream.matches(&view, SECRET, PART.wrapping_add(offset), 0)
    };
    assert!(transfer(key, PART - 8, false)?);
    for (verb, writes) in [("read", false), ("write", true)] {
        for offset in [PART - 7, PART, 1 << 32, 1 << 61, 1 << 63, PART.wrapping_neg(), u64::MAX - 7, u64::MAX] {
            note(&format!("{verb} at {offset}"), transfer(key, offset, writes))?;
        }
        for step in [-1, 1] {
            note(&format!("{verb} under key {step:+}"), transfer(key.wrapping_add_signed(step), 0, writes))?;
        }
    }
    Ok(())
}

/// Takes the whole pool, which a dead owner has used, and tries each way to read it unwritten.
fn inherit() -> Result<()> {
    while tensors::memory_used() > 0 {
        finish(ops::timer(1_000_000)?)?;
    }
    let (all, this) = ([tensors::memory_limit()], context::this_actor().unwrap());
    let pool = manual::allocate("U8", &all, None)?;
    let (front, back) = (pool.slice(0, 0, BYTES, 1)?, pool.slice(0, all[0] - BYTES, all[0], 1)?);
    let read = |bring: &dyn Fn(&Stream) -> Result<()>, view| {
        let stream = Stream::create()?;
        bring(&stream).and_then(|()| stream.read(view, 0))
    };
    note("a read", read(&|_| Ok(()), &front))?;
    note("a checksum", Stream::create()?.checksum(&front, 0))?;
    note("a match", Stream::create()?.matches(&front, SECRET, 0, 0))?;
    note("a copy", read(&|stream| stream.copy(&front, &back, 0), &back))?;
    let key = manual::expose(&front, 0)?;
    note("a remote read", read(&|stream| stream.read_remote(&back, &this, key, 0, 0), &back))
}
