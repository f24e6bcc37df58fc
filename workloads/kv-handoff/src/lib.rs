//! Replays a trace of LLM requests. For each, a prefill actor makes the KV blocks that a decode actor lacks, and
//! the decode actor fetches them into its paged cache, layer by layer.

mod engine;
mod pages;
mod plan;
mod replay;
mod trace;

use std::collections::BTreeSet;

use clap::{Parser, value_parser};
use rdt::{Checksum, Error, Input, Result, SpawnOptions};

use crate::engine::{Engine, EngineHandle};
use crate::pages::{BlockSize, Scale};
use crate::plan::Plan;
use crate::trace::{MOST_REQUESTS, Request, Selection, TimeUnit, Trace};

/// Replays an LLM trace, handing paged KV blocks from prefill to decode actors.
#[derive(Parser)]
#[command(after_help = "Files, given before the `--`:
  --input trace=PATH  JSON lines from Mooncake or Qwen-Bailian, or CSV from Azure or BurstGPT; without one,
                      conversations are made up

A decode actor evicts blocks when its share of its worker's --memory is full.")]
struct Args {
    /// How many actors make blocks
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=2048))]
    prefill: u32,
    /// How many actors cache them
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=2048))]
    decode: u32,
    /// Replay only the first N requests [default: all, or 100 that are made up]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_REQUESTS as i64))]
    requests: Option<u32>,
    /// 512 tokens take 64 MiB times this, a number or a fraction
    #[arg(long, default_value = "1/4096", value_name = "F", value_parser = Scale::parse)]
    scale: Scale,
    /// Start each request at its timestamp, and not as soon as possible
    #[arg(long)]
    paced: bool,
    /// The tokens in a block [default: what the trace shows, or 512 if it has no hash_ids]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=65_536))]
    block_tokens: Option<u64>,
    /// The unit of timestamps that are numbers [default: that of the trace's publisher]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
}

#[rdt::main]
fn main(args: Args) -> Result<()> {
    let selection = Selection {
        requests: args.requests.map(|count| count as usize),
        paced: args.paced,
        block_tokens: args.block_tokens,
        time_unit: args.time_unit,
    };
    let Trace { requests, block_tokens } = match Input::open("trace")? {
        Some(file) => trace::read(&file, selection)?,
        None => trace::made_up(selection),
    };

    let size = BlockSize::new(args.scale, block_tokens);
    let actors = args.prefill + args.decode;
    let sharing = actors.div_ceil(rdt::start_workers(actors)?);
    let spawn = |worker, name| Engine::spawn_with(SpawnOptions::new().worker(worker).name(name), size);
    let prefills = each(0..args.prefill, |rank| spawn(rank, format!("prefill-{rank}")))?;
    let decodes = each(0..args.decode, |rank| spawn(args.prefill + rank, format!("decode-{rank}")))?;
    let engines = || prefills.iter().chain(&decodes);

    let memory = rdt::get_all(&each(engines(), EngineHandle::memory_limit)?)?.into_iter().min().unwrap_or(0);
    let room = room(&requests, size, memory, sharing.into())?;
    let plan = Plan::new(&requests, prefills.len(), decodes.len(), room);
    let pages = plan.prefill_pages.iter().chain(&plan.decode_pages);
    rdt::get_all(&each(engines().zip(pages), |(engine, &pages)| engine.allocate(pages))?)?;

    let checksum = replay::run(&requests, &plan, &prefills, &decodes)?;
    let sent: usize = plan.handoffs.iter().map(|handoff| handoff.missing.len()).sum();
    let all: usize = requests.iter().map(|request| request.blocks.len()).sum();
    rdt::result("requests", &requests.len())?;
    rdt::result("block_bytes", &size.bytes())?;
    rdt::result("blocks_sent", &sent)?;
    rdt::result("blocks_reused", &(all - sent))?;
    rdt::result("blocks_evicted", &(sent - plan.decode_pages.iter().sum::<u64>() as usize))?;
    rdt::result("checksum", &Checksum(checksum))
}

/// How many blocks each of the actors that share a worker's memory may hold. It must be enough for any one request.
fn room(requests: &[Request], size: BlockSize, memory: u64, sharing: u64) -> Result<u64> {
    let room = size.blocks_in(memory / sharing);
    let sizes = requests.iter().map(|request| BTreeSet::from_iter(&request.blocks).len() as u64);
    match sizes.max() {
        Some(largest) if largest > room => Err(Error::usage(format!(
            "the largest request has {largest} blocks of {} bytes, and an actor has room for {room}; \
             give at least --memory {}K, or lower --scale",
            size.bytes(),
            (size.memory_for(largest) * sharing).div_ceil(1024)
        ))),
        _ => Ok(room),
    }
}

fn each<T, U>(items: impl IntoIterator<Item = T>, action: impl FnMut(T) -> Result<U>) -> Result<Vec<U>> {
    items.into_iter().map(action).collect()
}
