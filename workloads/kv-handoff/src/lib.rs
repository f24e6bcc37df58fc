//! Replays a trace of LLM requests. For each, a prefill engine makes the KV blocks that a decode engine lacks, and
//! the decode engine fetches them into its paged cache, layer by layer. Each rank of an engine is an actor.

mod engine;
mod model;
mod pages;
mod plan;
mod replay;
mod shards;
mod trace;

use std::collections::BTreeSet;

use clap::{Parser, value_parser};
use model_config::{Config, parse_dtype};
use rdt::{Checksum, Dtype, Error, Input, Result, SpawnOptions};

use crate::engine::{Engine, EngineHandle};
use crate::model::{CACHE_DTYPES, MOST_RANKS, Model};
use crate::pages::{BlockSize, Scale};
use crate::plan::Plan;
use crate::shards::Shards;
use crate::trace::{MOST_REQUESTS, Request, Selection, TimeUnit, Trace};

const MOST_ACTORS: u32 = 4096;

/// Replays an LLM trace, handing paged KV blocks from prefill to decode actors.
#[derive(Parser)]
#[command(after_help = "Files, given before the `--`:
  --input trace=PATH   JSON lines from Mooncake or Qwen-Bailian, or CSV from Azure or BurstGPT; without one,
                       conversations are made up
  --input config=PATH  A model's config.json, or its folder; without one, the cache is that of Llama 3 8B

A decode actor evicts blocks when its share of its worker's --memory is full.")]
struct Args {
    /// How many engines make blocks
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=2048))]
    prefill: u32,
    /// How many engines cache them
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=2048))]
    decode: u32,
    /// The tensor-parallel size of a prefill engine; each rank is an actor
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_RANKS as i64))]
    prefill_tp: u32,
    /// The same for a decode engine
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_RANKS as i64))]
    decode_tp: u32,
    /// The dtype of the cache: F32, BF16, F16, F8_E4M3 or F8_E5M2 [default: that of the model]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| parse_dtype(name, &CACHE_DTYPES))]
    dtype: Option<Dtype>,
    /// Replay only the first N requests [default: all, or 100 that are made up]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_REQUESTS as i64))]
    requests: Option<u32>,
    /// A block has its real size times this, a number or a fraction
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
    let config = Config::open()?;
    let has_config = config.is_some();
    let model = Model::new(config, args.dtype)?;
    let (prefill_tp, decode_tp) = (args.prefill_tp.into(), args.decode_tp.into());
    model.require_divisible("--prefill-tp", prefill_tp)?;
    model.require_divisible("--decode-tp", decode_tp)?;
    let prefill_actors = args.prefill * args.prefill_tp;
    let actors = prefill_actors + args.decode * args.decode_tp;
    if actors > MOST_ACTORS {
        return Err(Error::usage(format!("the engines have {actors} ranks in all, and the limit is {MOST_ACTORS}")));
    }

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

    let shards = Shards::new(model.kv_heads, prefill_tp, decode_tp);
    let size = BlockSize::new(&model, shards, args.scale, block_tokens);
    let parts = |tp| Vec::from_iter((0..tp).map(|rank| size.part(shards.held(rank, tp))));
    let (prefill_parts, decode_parts) = (parts(prefill_tp), parts(decode_tp));
    let sharing = u64::from(actors.div_ceil(rdt::start_workers(actors)?));
    let prefill = Side::spawn("prefill", 0, args.prefill, &prefill_parts)?;
    let decode = Side::spawn("decode", prefill_actors, args.decode, &decode_parts)?;
    let engines = || prefill.engines.iter().chain(&decode.engines);

    let memory = rdt::get_all(&each(engines().flatten(), EngineHandle::memory_limit)?)?.into_iter().min().unwrap_or(0);
    require_room(&requests, &parts(prefill_tp.min(decode_tp))[0], memory, sharing)?;
    let [prefill_room, decode_room] = [prefill_parts, decode_parts].map(|parts| parts[0].blocks_in(memory / sharing));
    let plan = Plan::new(&requests, prefill.engines.len(), decode.engines.len(), prefill_room, decode_room);
    let mut allocations = Vec::new();
    for (ranks, &pages) in engines().zip(plan.prefill_pages.iter().chain(&plan.decode_pages)) {
        allocations.extend(each(ranks, |rank| rank.allocate(pages))?);
    }
    rdt::get_all(&allocations)?;

    let reads = Vec::from_iter((0..decode_tp).map(|rank| shards.reads(rank, decode_tp, prefill_tp)));
    let checksum = replay::run(&requests, &plan, &prefill, &decode, &reads)?;
    let sent: usize = plan.handoffs.iter().map(|handoff| handoff.missing.len()).sum();
    let all: usize = requests.iter().map(|request| request.blocks.len()).sum();
    rdt::result("requests", &requests.len())?;
    if has_config {
        rdt::result("token_bytes", &model.token_bytes())?;
    }
    rdt::result("block_bytes", &size.bytes())?;
    rdt::result("blocks_sent", &sent)?;
    rdt::result("blocks_reused", &(all - sent))?;
    rdt::result("blocks_evicted", &(sent - plan.decode_pages.iter().sum::<u64>() as usize))?;
    rdt::result("checksum", &Checksum(checksum))
}

/// The engines that prefill, or those that decode.
struct Side {
    /// The ranks of each.
    engines: Vec<Vec<EngineHandle>>,
}

impl Side {
    /// `parts` has what each rank of an engine holds of a block.
    fn spawn(name: &str, first_worker: u32, engines: u32, parts: &[BlockSize]) -> Result<Self> {
        let spawn = |(number, part): (u32, &BlockSize)| {
            Engine::spawn_with(SpawnOptions::new().worker(first_worker + number).name(format!("{name}-{number}")), part)
        };
        Ok(Self { engines: each(0..engines, |engine| each((engine * parts.len() as u32..).zip(parts), spawn))? })
    }
}

/// Each of the actors that share a worker's memory must have room for its part of any one request.
fn require_room(requests: &[Request], part: &BlockSize, memory: u64, sharing: u64) -> Result<()> {
    let room = part.blocks_in(memory / sharing);
    let sizes = requests.iter().map(|request| BTreeSet::from_iter(&request.blocks).len() as u64);
    match sizes.max() {
        Some(largest) if largest > room => Err(Error::usage(format!(
            "the largest request has {largest} blocks of {} bytes, and an actor has room for {room}; \
             give at least --memory {}K, or lower --scale",
            part.bytes(),
            (part.memory_for(largest) * u128::from(sharing)).div_ceil(1024)
        ))),
        _ => Ok(()),
    }
}

fn each<T, U>(items: impl IntoIterator<Item = T>, action: impl FnMut(T) -> Result<U>) -> Result<Vec<U>> {
    items.into_iter().map(action).collect()
}
