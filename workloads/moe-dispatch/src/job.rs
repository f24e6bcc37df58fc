//! The arguments, and the sizes that follow from them and from the model's config.

use clap::{Parser, ValueEnum, value_parser};
use model_config::{Config, parse_dtype};
use rdt::{Dtype, Error, Result};
use serde::{Deserialize, Serialize};

const MOST_RANKS: u32 = 1024;
const MOST_HIDDEN: u32 = 1 << 20;
const MOST_EXPERTS: u32 = 1 << 16;
const MOST_TOP_K: u32 = 64;
/// Ranks times tokens times top-k. Under a strong skew, one rank keeps a list of nearly all.
const MOST_CHOICES: u64 = 1 << 26;
const MOST_SKEW: f64 = 8.0;
/// So many FP8 elements share an `F32` scale.
const SCALE_BLOCK: u64 = 128;
/// What DeepEP's low-latency kernels put before each token.
const HEADER_BYTES: u64 = 16;

/// Sends tokens to their experts' ranks and brings the outputs back, as DeepEP does.
#[derive(Parser)]
#[command(after_help = "Files, given before the `--`:
  --input config=PATH  A model's config.json, or its folder; without one, the sizes are those of DeepSeek-V3")]
pub struct Args {
    /// How many actors share the experts
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = up_to(MOST_RANKS))]
    ranks: u32,
    /// How many tokens each rank sends
    #[arg(long, default_value_t = 128, value_name = "N", value_parser = up_to(1 << 16))]
    tokens: u32,
    /// How many rounds to time
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Which of DeepEP's kernels to follow
    #[arg(long, default_value = "normal")]
    mode: Mode,
    /// The dtype of dispatched tokens, F8_E4M3 or BF16; outputs come back in BF16
    #[arg(long, default_value = "F8_E4M3", value_name = "NAME", value_parser = token_dtype)]
    dtype: Dtype,
    /// The n-th most popular expert has the weight 1 / n^S, so 0 is even
    #[arg(long, default_value = "0", value_name = "S", value_parser = skew)]
    skew: f64,
    /// Decides which experts are popular, and each token's choice
    #[arg(long, default_value_t = 0, value_name = "N")]
    routing_seed: u64,
    /// The elements in a token [default: the model's]
    #[arg(long, value_name = "N", value_parser = up_to(MOST_HIDDEN))]
    hidden: Option<u32>,
    /// How many experts there are [default: the model's]
    #[arg(long, value_name = "N", value_parser = up_to(MOST_EXPERTS))]
    experts: Option<u32>,
    /// How many of them a token chooses [default: the model's]
    #[arg(long, value_name = "N", value_parser = up_to(MOST_TOP_K))]
    top_k: Option<u32>,
    /// How many groups the experts form [default: the model's]
    #[arg(long, value_name = "N", value_parser = up_to(MOST_EXPERTS))]
    groups: Option<u32>,
    /// How many groups a token may choose from [default: the model's]
    #[arg(long, value_name = "N", value_parser = up_to(MOST_EXPERTS))]
    top_groups: Option<u32>,
}

fn up_to(most: u32) -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=most.into())
}

fn token_dtype(name: &str) -> Result<Dtype, String> {
    parse_dtype(name, &[Dtype::F8E4M3, Dtype::BF16])
}

fn skew(text: &str) -> Result<f64, String> {
    match text.parse() {
        Ok(skew) if (0.0..=MOST_SKEW).contains(&skew) => Ok(skew),
        _ => Err(format!("give a number from 0 to {MOST_SKEW}")),
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Mode {
    /// A token goes once to each node, and from there once to each rank
    Normal,
    /// A token goes straight to each of its experts
    LowLatency,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Job {
    pub ranks: u32,
    /// At each rank.
    pub tokens: u32,
    pub mode: Mode,
    pub experts: u32,
    pub top_k: u32,
    pub groups: u32,
    pub top_groups: u32,
    pub skew: f64,
    pub routing_seed: u64,
    /// What is dispatched for one token, and what comes back for it.
    pub token_bytes: u64,
    pub output_bytes: u64,
}

impl Job {
    pub fn new(args: &Args, config: Option<&Config>) -> Result<Self> {
        // An argument goes before the config, and that before DeepSeek-V3's figure.
        let size = |argument: Option<u32>, key: &str, most: u32, of_v3: u32| match (argument, config) {
            (Some(size), _) => Ok(size),
            (None, Some(config)) => bounded(config, key, most),
            (None, None) => Ok(of_v3),
        };
        let experts = size(args.experts, "num_experts", MOST_EXPERTS, 256)?;
        let top_k = size(args.top_k, "num_experts_per_tok", MOST_TOP_K, 8)?;
        let hidden = u64::from(size(args.hidden, "hidden_size", MOST_HIDDEN, 7168)?);
        let (groups, top_groups) = config.map_or(Ok((8, 4)), group_limit)?;
        let groups = args.groups.unwrap_or(groups);
        let top_groups = args.top_groups.unwrap_or(top_groups.min(groups));

        let output_bytes = 2 * hidden;
        let header_bytes = if args.mode == Mode::LowLatency { HEADER_BYTES } else { 0 };
        let scale_bytes = if args.dtype == Dtype::F8E4M3 { 4 * hidden.div_ceil(SCALE_BLOCK) } else { 0 };
        let token_bytes = header_bytes + hidden * args.dtype.bits() / 8 + scale_bytes;
        let Args { ranks, tokens, mode, skew, routing_seed, .. } = *args;
        let job = Self {
            ranks,
            tokens,
            mode,
            experts,
            top_k,
            groups,
            top_groups,
            skew,
            routing_seed,
            token_bytes,
            output_bytes,
        };
        job.check()?;
        Ok(job)
    }

    fn check(&self) -> Result<()> {
        let Self { ranks, tokens, experts, top_k, groups, top_groups, .. } = *self;
        for (flag, count, most) in [("--ranks", ranks, MOST_RANKS), ("--groups", groups, MOST_EXPERTS)] {
            if !experts.is_multiple_of(count) {
                let divisors = (1..=most.min(experts)).filter(|&count| experts.is_multiple_of(count));
                let choices = Vec::from_iter(divisors.map(|count| count.to_string())).join(", ");
                return Err(Error::usage(format!(
                    "{flag} {count} does not divide the {experts} experts; choose from {choices}"
                )));
            }
        }
        if top_groups > groups {
            return Err(Error::usage(format!("--top-groups {top_groups} is more than the {groups} of --groups")));
        }
        let open = experts / groups * top_groups;
        if top_k > open {
            return Err(Error::usage(format!(
                "--top-k {top_k} is more than the {open} experts that a token may choose from, \
                 in {top_groups} of {groups} groups"
            )));
        }
        let choices = u64::from(ranks) * u64::from(tokens) * u64::from(top_k);
        if choices > MOST_CHOICES {
            return Err(Error::usage(format!(
                "--ranks times --tokens times --top-k is {choices}, and the limit is {MOST_CHOICES}"
            )));
        }
        Ok(())
    }
}

fn bounded(config: &Config, key: &str, most: u32) -> Result<u32> {
    if key == "num_experts" && !config.has(key) {
        return Err(config.bad("it names no experts; choose a mixture-of-experts model, or give --experts and --top-k"));
    }
    match config.size(key)? {
        size if size > most.into() => Err(config.bad(format_args!("{key} is {size}, and the limit is {most}"))),
        size => Ok(size as u32),
    }
}

/// How many groups the experts form, and how many of them a token may use.
fn group_limit(config: &Config) -> Result<(u32, u32)> {
    if config.number("n_group")?.unwrap_or(0) <= 1 || config.texts("topk_method")? == ["greedy"] {
        return Ok((1, MOST_EXPERTS));
    }
    Ok((bounded(config, "n_group", MOST_EXPERTS)?, bounded(config, "topk_group", MOST_EXPERTS)?))
}
