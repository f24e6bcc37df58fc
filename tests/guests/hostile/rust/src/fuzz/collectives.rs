//! Steps that call collectives, directly and in plans.

use super::objects::briefly;
use super::odd;
use super::plans::{Group, site};
use super::stock::{Stock, pick};
use crate::Result;
use crate::bindings::plans::{self, Plan};
use crate::bindings::tensors::allocate;

const KINDS: &[&str] = &[
    "all_reduce",
    "broadcast",
    "reduce",
    "all_gather",
    "reduce_scatter",
    "all_to_all",
    "gather",
    "scatter",
    "barrier",
];
const REDUCTIONS: &[&str] = &["sum", "prod", "min", "max", "avg"];

pub fn call(stock: &mut Stock) -> Result<()> {
    let mut group = *pick(&mut stock.random, &stock.groups)?;
    if stock.random.u8(..12) == 0 {
        group.id = group.id.wrapping_add(odd::edge(&mut stock.random));
    }
    add(stock, group, None)
}

/// With no plan it calls the collective, perhaps again so that the host remembers it. Most fit a group of one.
pub fn add(stock: &mut Stock, group: Group, plan: Option<&Plan>) -> Result<()> {
    stock.gates.clear();
    let random = &mut stock.random;
    let (kind, reduction) = (odd::name(random, KINDS), odd::name(random, REDUCTIONS));
    let root = odd::up_to(random, u64::from(group.size) - 1) as u32;
    let x = pick(random, &stock.tensors)?;
    let rows = x.shape().first().copied().unwrap_or(1);
    let mut splits = Vec::new();
    for _ in 0..*odd::among(random, &[0, 2], &[1, 3]) {
        let count = *odd::among(random, &[group.size], &[0, group.size + 1]);
        let even = rows / u64::from(group.size);
        splits.push(Vec::from_iter((0..count).map(|_| if random.u8(..6) == 0 { odd::edge(random) } else { even })));
    }

    let fresh = allocate(&x.dtype(), &x.shape(), None)?;
    let stranger = pick(random, &stock.tensors)?;
    let out = *odd::among(random, &[Some(&fresh)], &[None, Some(x), Some(stranger)]);
    let x = *odd::among(random, &[Some(x)], &[None]);
    let at = site(random);
    if let Some(plan) = plan {
        plan.collective(&kind, out, x, root, &reduction, &splits, at)?;
    } else {
        for _ in 0..random.u8(1..3) {
            let op = plans::begin_collective(group.id, &kind, out, x, root, &reduction, &splits, at)?;
            stock.judge(briefly(&op).and_then(|()| op.status()));
            stock.ops.push(op);
        }
    }
    stock.tensors.push(fresh);
    Ok(())
}
