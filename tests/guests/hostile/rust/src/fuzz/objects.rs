//! Steps that make, fetch, wait for and end objects.

use fastrand::Rng;

use super::stock::{Stock, pick, some};
use super::{odd, tensors};
use crate::Result;
use crate::bindings::objects::{self, FetchOptions, Op, PutOptions};
use crate::bindings::ops;
use crate::bindings::tensors::allocate;

/// In nanoseconds. No step waits longer for an op.
const LONGEST_WAIT: u64 = 1_000_000;

pub fn put_options(random: &mut Rng) -> PutOptions {
    let options = PutOptions::new();
    options.copy(random.u8(..4) == 0);
    if random.u8(..6) == 0 {
        options.transport(&odd::name(random, &["shm", "tcp", "host", "cuda-ipc"]));
    }
    options
}

pub fn briefly(op: &Op) -> Result<()> {
    ops::wait(&[op], 1, Some(LONGEST_WAIT)).map(drop)
}

pub fn make(stock: &mut Stock) -> Result<()> {
    stock.gates.clear();
    let object = objects::put(&stock.pack()?, Some(&put_options(&mut stock.random)))?;
    stock.refs.push(object);
    Ok(())
}

/// Its parts and targets start as those that fit, and some are then spoiled.
pub fn fetch(stock: &mut Stock) -> Result<()> {
    let (random, options) = (&mut stock.random, FetchOptions::new());
    let object = pick(random, &stock.refs)?;
    if random.u8(..4) > 0 {
        let meta = object.meta()?;
        let mut parts = briefly(&meta).and_then(|()| meta.value())?.tensors()?;
        if random.bool() {
            parts = some(random, &parts, 3).into_iter().filter_map(|it| tensors::view_of(random, it).ok()).collect();
            let most = *odd::among(random, &[0], &[2]);
            let strangers = some(random, &stock.tensors, most);
            options.part(&Vec::from_iter(parts.iter().chain(strangers)));
        }
        let casts = random.u8(..4) == 0;
        if casts {
            options.cast();
        }
        if random.bool() {
            stock.gates.clear();
            let fresh = parts.iter().filter_map(|part| {
                let dtype = if casts && random.bool() { odd::float(random) } else { part.dtype() };
                allocate(&dtype, &part.shape(), None).ok()
            });
            let first = stock.tensors.len();
            stock.tensors.extend(fresh);
            let mut targets = Vec::from_iter(&stock.tensors[first..]);
            match random.u8(..8) {
                0 => targets = some(random, &stock.tensors, 3),
                1 => targets.iter_mut().for_each(|target| *target = &stock.tensors[first]),
                _ => {}
            }
            options.targets(&targets);
        }
        stock.tensors.extend(parts.pop().filter(|_| random.u8(..4) == 0));
    }
    (random.u8(..8) == 0).then(|| options.transport(&odd::name(random, &["host", "tcp", "nccl"])));
    (random.u8(..8) == 0).then(|| options.memory(&odd::name(random, &["host", "cuda"])));
    // A second fetch meets the targets of the first.
    for _ in 0..*odd::among(random, &[1], &[2]) {
        stock.ops.push(object.fetch(Some(&options))?);
    }
    Ok(())
}

pub fn wait(stock: &mut Stock) -> Result<()> {
    let random = &mut stock.random;
    let op = match random.u8(..16) {
        0 => ops::timer(odd::up_to(random, LONGEST_WAIT))?,
        1 => ops::synchronize()?,
        2 => objects::freed(pick(random, &stock.tensors)?)?,
        3 => pick(random, &stock.ops)?.quiet()?,
        4 => pick(random, &stock.refs)?.meta()?,
        5 | 6 => {
            let ops = some(random, &stock.ops, 4);
            let count = odd::up_to(random, ops.len() as u64) as u32;
            let ended = ops::wait(&ops, count, Some(random.u64(..LONGEST_WAIT)))?;
            assert!(ended.len() >= count as usize && ended.iter().all(|&position| ops[position as usize].done()));
            return Ok(());
        }
        7 => return pick(random, &stock.ops)?.status(),
        8 => return ops::wait(&[&ops::timer(1)?], 1, Some(odd::edge(random))).map(drop),
        _ => {
            let op = pick(random, &stock.ops)?;
            let value = briefly(op).and_then(|()| op.value())?;
            return stock.unpack(value);
        }
    };
    stock.ops.push(op);
    Ok(())
}

/// The calls of an event loop, and of a `get` whose wait has timed out.
pub fn watch(stock: &mut Stock) -> Result<()> {
    let random = &mut stock.random;
    let op = pick(random, &stock.ops)?;
    match random.u8(..8) {
        0..3 => ops::watch(op, odd::up_to(random, 4)),
        3 => ops::unwatch(op),
        4 | 5 => assert!(ops::wait_watched(random.bool(), Some(random.u64(..LONGEST_WAIT)))?.is_sorted()),
        6 => op.park(),
        _ => pick(random, &stock.refs)?.fetch(None)?.park(),
    }
    Ok(())
}

/// The waits that take no timeout, for what has been seen to end.
pub fn get(stock: &mut Stock) -> Result<()> {
    stock.gates.clear();
    let object = pick(&mut stock.random, &stock.refs)?;
    let fetch = object.fetch(None)?;
    briefly(&fetch)?;
    fetch.wait()?;
    let (_, value) = object.get()?;
    value.map_or(Ok(()), |value| stock.unpack(value))
}

pub fn end(stock: &mut Stock) -> Result<()> {
    let random = &mut stock.random;
    match random.u8(..16) {
        0..6 => pick(random, &stock.ops)?.abort(),
        6..11 => pick(random, &stock.refs)?.free(),
        11..14 => pick(random, &stock.refs)?.cancel(random.u8(..8) == 0),
        _ => stock.refs.push(pick(random, &stock.refs)?.duplicate()),
    }
    Ok(())
}
