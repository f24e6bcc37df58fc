//! Shard to shard: each actor says what it has or wants, and the host works out the pieces.
//!
//! That is one plan. A weight that is quantised late takes more, since a rollout has room for only a bucket of it.

use rdt::Result;

use super::buckets::Buckets;
use super::{Membership, Program, ShardsByWeight, staging};
use crate::layout::Held;
use crate::model::{Model, Part};
use crate::shards::{Shard, Shards};

/// An engine's ranks share each, so all of them must have some of it.
pub fn buckets(model: &Model, late: &[usize]) -> Result<Vec<Vec<Part>>> {
    let size = model.args.bucket.saturating_mul(model.args.tp().unwrap_or(1).into());
    Buckets::of(model, late.iter().copied(), size, false)
}

fn sent_first<'a>(shards: &'a Shards, membership: &Membership) -> impl Iterator<Item = &'a Shard> {
    shards.shards.iter().filter(|shard| membership.quantized_late.binary_search(&shard.part.weight).is_err())
}

pub fn trainer(program: &mut Program, model: &Model, shards: &Shards, membership: &Membership) -> Result<()> {
    let is_quantized = |shard: &&Shard| model.is_quantized(shard.part.weight);
    let wide = Vec::from_iter(sent_first(shards, membership).filter(is_quantized).cloned());
    let narrow =
        Shards::allocate(model, &Vec::from_iter(wide.iter().map(|it| Held::converted(model, it.part.clone()))))?;
    program.add_quantizations(&wide, narrow.shards.clone());
    program.add_plan(membership.all, |plan| {
        let mut sent = sent_first(shards, membership).filter(|shard| !is_quantized(shard)).chain(&narrow.shards);
        sent.try_for_each(|shard| shard.send(model, plan))
    })?;
    if membership.quantized_late.is_empty() {
        return Ok(());
    }
    let own = ShardsByWeight::new(model, shards);
    for bucket in buckets(model, &membership.quantized_late)? {
        program.add_plan(membership.all, |plan| own.within(&bucket)?.iter().try_for_each(|it| it.send(model, plan)))?;
    }
    Ok(())
}

pub fn rollout(program: &mut Program, model: &Model, shards: &Shards, membership: &Membership) -> Result<()> {
    program.add_plan(membership.all, |plan| {
        sent_first(shards, membership).try_for_each(|shard| shard.recv(model, plan))
    })?;
    if membership.quantized_late.is_empty() {
        return Ok(());
    }
    let own = ShardsByWeight::new(model, shards);
    let targets =
        buckets(model, &membership.quantized_late)?.iter().map(|it| own.within(it)).collect::<Result<Vec<_>>>()?;
    let wide = |targets: &Vec<Shard>| targets.iter().map(|it| Held::original(model, it.part.clone())).collect();
    for (staged, targets) in staging(model, &Vec::from_iter(targets.iter().map(wide)))?.into_iter().zip(targets) {
        program.add_plan(membership.all, |plan| staged.shards.iter().try_for_each(|shard| shard.recv(model, plan)))?;
        program.add_quantizations(&staged.shards, targets);
    }
    Ok(())
}
