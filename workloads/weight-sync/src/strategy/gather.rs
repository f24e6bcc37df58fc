//! Gather and broadcast, one bucket after another: trainers make whole tensors, the first of them converts those and
//! broadcasts them, and each rollout keeps its part.

use rdt::Result;

use super::buckets::Buckets;
use super::{Membership, Program, ShardsByWeight, staging};
use crate::layout::Held;
use crate::model::{Model, Part};
use crate::shards::Shards;

/// So many trainers each gather the bucket, and so share the work of bringing it to their node as in an all-gather. The
/// other nodes' copies would take no longer, and nobody would read them.
const GATHERERS: u32 = 8;

pub fn buckets(model: &Model) -> Result<Vec<Vec<Part>>> {
    Buckets::of(model, 0..model.weights.len(), model.args.bucket, true)
}

/// Room for each bucket in turn, or for those of its parts for which `held` gives a tensor.
fn stage(model: &Model, buckets: &[Vec<Part>], held: impl Fn(Part) -> Option<Held>) -> Result<Vec<Shards>> {
    staging(model, &Vec::from_iter(buckets.iter().map(|bucket| bucket.iter().cloned().filter_map(&held).collect())))
}

pub fn trainer(program: &mut Program, model: &Model, shards: &Shards, membership: &Membership) -> Result<()> {
    let gathers = membership.all.rank().is_some_and(|rank| rank < GATHERERS);
    let buckets = buckets(model)?;
    let converted = stage(model, &buckets, |part| gathers.then(|| Held::converted(model, part)))?;
    let wide = stage(model, &buckets, |part| {
        (gathers && model.is_quantized(part.weight)).then(|| Held::original(model, part))
    })?;
    let own = ShardsByWeight::new(model, shards);
    for ((bucket, converted), wide) in buckets.iter().zip(converted).zip(wide) {
        let (quantized, others): (Vec<_>, Vec<_>) = converted.shards.into_iter().partition(|it| it.scales.is_some());
        program.add_plan(membership.all, |plan| {
            own.within(bucket)?.iter().try_for_each(|shard| shard.send(model, plan))?;
            others.iter().chain(&wide.shards).try_for_each(|shard| shard.recv(model, plan))
        })?;
        if membership.broadcast.rank().is_some() {
            program.add_quantizations(&wide.shards, quantized);
            program.add_plan(membership.broadcast, |plan| plan.broadcast(&converted.flat, 0))?;
        }
    }
    Ok(())
}

pub fn rollout(program: &mut Program, model: &Model, shards: &Shards, membership: &Membership) -> Result<()> {
    let own = ShardsByWeight::new(model, shards);
    for staged in stage(model, &buckets(model)?, |part| Some(Held::converted(model, part)))? {
        // As a member of the trainers' group, a rollout that is lost fails their launches too.
        membership.all.plan()?.commit()?;
        program.add_plan(membership.broadcast, |plan| {
            plan.broadcast(&staged.flat, 0)?;
            for whole in &staged.shards {
                for target in own.within([&whole.part])? {
                    let source = whole.within(target.part.region)?;
                    plan.copy(&target.view, &source.view)?;
                    if let (Some(target), Some(source)) = (target.scales, source.scales) {
                        plan.copy(&target, &source)?;
                    }
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}
