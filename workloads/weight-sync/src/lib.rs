//! Trainers hold a model split on its first axis. Each round, every rollout receives its part of it in place.

mod made_up;
mod model;
mod rollout;
mod sharding;
mod shards;
mod trainer;

use std::collections::BTreeSet;

use clap::{Parser, value_parser};
use rdt::{Actor, Group, Output, Ref, Result, SpawnOptions};

use crate::model::Source;
use crate::rollout::{Rollout, RolloutHandle};
use crate::sharding::{Sharding, Split};
use crate::trainer::{Trainer, TrainerHandle};

/// Moves a model from trainers to rollouts, resharding it on the way.
#[derive(Parser)]
#[command(after_help = "Files, given before the `--`:
  --input model=PATH   A safetensors file, index file or folder; without one, a model is made up
  --output shards=DIR  Gets rollout-N.safetensors, with what each rollout holds")]
struct Args {
    /// How many trainers share the model's rows
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    trainers: u16,
    /// How many rollouts receive it
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    rollouts: u16,
    /// How the rollouts share each tensor
    #[arg(long, default_value = "none")]
    split: Split,
    /// How many rounds to time
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rounds: u64,
    /// The size of the made-up model; K, M and G are powers of 1024
    #[arg(long, default_value = "64M", value_parser = size)]
    size: u64,
}

fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

#[rdt::main]
fn main(args: Args) -> Result<()> {
    let sharding = Sharding { trainers: args.trainers.into(), rollouts: args.rollouts.into(), split: args.split };
    let source = Source::open(args.size)?;
    source.require_whole_bytes(sharding)?;
    rdt::result("tensors", &source.weights.len())?;
    let sources: Vec<_> = (0..sharding.rollouts).map(|rollout| sharding.sources(&source.weights, rollout)).collect();
    let made_up = source.is_made_up();
    drop(source);
    let save = Output::open("shards")?.is_some();

    rdt::start_workers(sharding.trainers + sharding.rollouts)?;
    let place = |worker, name| SpawnOptions::new().worker(worker).name(name);
    let trainers = each(0..sharding.trainers, |rank| {
        Trainer::spawn_with(place(rank, format!("trainer-{rank}")), sharding, rank, args.size)
    })?;
    let rollouts = each(0..sharding.rollouts, |rank| {
        Rollout::spawn_with(place(sharding.trainers + rank, format!("rollout-{rank}")), sharding, rank, args.size)
    })?;
    rdt::ready(&trainers)?;
    rdt::ready(&rollouts)?;
    let members = trainers.iter().map(AsRef::<Actor>::as_ref).chain(rollouts.iter().map(AsRef::as_ref));
    let group = Group::new(members)?;
    wait_for_both(each(&trainers, |it| it.connect(group))?, each(&rollouts, |it| it.connect(group))?)?;

    for round in 0..args.rounds {
        rdt::progress(round, args.rounds);
        rdt::get_all(&each(&rollouts, RolloutHandle::overwrite)?)?;
        rdt::timed("sync", || {
            wait_for_both(each(&trainers, TrainerHandle::sync)?, each(&rollouts, RolloutHandle::sync)?)
        })?;
    }
    rdt::progress(args.rounds, args.rounds);

    if made_up {
        rdt::get_all(&each(&rollouts, RolloutHandle::check_patterns)?)?;
    } else {
        compare_pieces(&trainers, &rollouts, &sources)?;
    }
    let summaries = rdt::get_all(&each(&rollouts, RolloutHandle::summary)?)?;
    rdt::result("bytes_per_round", &summaries.iter().map(|summary| summary.bytes).sum::<u64>())?;
    for (rollout, summary) in rollouts.iter().zip(&summaries) {
        rdt::result(&rollout.name(), &summary.checksum)?;
    }
    if save {
        rdt::get_all(&each(&rollouts, RolloutHandle::save)?)?;
    }
    Ok(())
}

fn wait_for_both(mut calls: Vec<Ref<()>>, more: Vec<Ref<()>>) -> Result<()> {
    calls.extend(more);
    rdt::get_all(&calls).map(drop)
}

/// Compares each piece that a rollout holds with the slice of a trainer's tensor that it came from.
fn compare_pieces(trainers: &[TrainerHandle], rollouts: &[RolloutHandle], sources: &[BTreeSet<u32>]) -> Result<()> {
    for (to, (rollout, sources)) in (0u32..).zip(rollouts.iter().zip(sources)) {
        rdt::get_all(&each(sources, |&from| rollout.compare(from, trainers[from as usize].checksums(to)?))?)?;
    }
    Ok(())
}

fn each<T, U>(items: impl IntoIterator<Item = T>, action: impl FnMut(T) -> Result<U>) -> Result<Vec<U>> {
    items.into_iter().map(action).collect()
}
