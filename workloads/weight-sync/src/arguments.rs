//! The command line.

use clap::{Parser, ValueEnum, value_parser};
use model_config::parse_dtype;
use rdt::{Dtype, Error, Result};
use serde::{Deserialize, Serialize};

/// Those that the host casts among.
pub const FLOATS: [Dtype; 6] = [Dtype::F64, Dtype::F32, Dtype::F16, Dtype::BF16, Dtype::F8E4M3, Dtype::F8E5M2];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ValueEnum)]
pub enum Split {
    /// Each gets the whole tensor
    None,
    /// Each gets a part of the first axis
    Rows,
    /// Each gets a part of the last axis
    Columns,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ValueEnum)]
pub enum TrainerLayout {
    /// Split on the first axis
    Fsdp,
    /// As Megatron-Core holds it
    Megatron,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ValueEnum)]
pub enum Strategy {
    /// Shard to shard
    Direct,
    /// Gather whole tensors in buckets, and broadcast those
    Gather,
}

/// Moves a model from trainers to rollouts, resharding it on the way.
#[derive(Clone, Copy, Parser, Serialize, Deserialize)]
#[command(after_help = "Files, given before the `--`:
  --input model=PATH           A safetensors file, index file or folder; without one, a model is made up
  --input config=FILE          The model's config.json; a model's folder supplies its own
  --input rules=FILE           Rules for a family that is not built in
  --output shards=DIR          Gets rollout-N.safetensors, with what each rollout holds
  --output trainer-shards=DIR  The same for the trainers")]
pub struct Args {
    /// How many trainers share the model
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub trainers: u16,
    /// How many rollouts receive it [default: 3, or one engine]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    rollouts: Option<u16>,
    /// How the rollouts share each tensor
    #[arg(long, default_value = "none")]
    pub split: Split,
    /// Rollouts form engines of N ranks, and each holds what vLLM's loader would
    #[arg(long, value_name = "N", conflicts_with = "split", value_parser = value_parser!(u16).range(1..))]
    tp: Option<u16>,
    /// Deal experts out whole among an engine's ranks
    #[arg(long, requires = "tp")]
    pub ep: bool,
    /// How the trainers hold the model
    #[arg(long, default_value = "fsdp", value_name = "LAYOUT")]
    pub trainer_layout: TrainerLayout,
    /// Megatron's tensor-parallel size
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub trainer_tp: u16,
    /// Megatron's pipeline stages
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub trainer_pp: u16,
    /// Megatron's expert-parallel size
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub trainer_ep: u16,
    /// The rollouts' dtype for floating tensors, such as BF16 or bfloat16; F8_E4M3 quantises linear layers in blocks
    #[arg(long, value_name = "NAME", value_parser = |name: &str| parse_dtype(name, &FLOATS))]
    pub dtype: Option<Dtype>,
    /// How the bytes get there
    #[arg(long, default_value = "direct")]
    pub strategy: Strategy,
    /// How much is gathered at a time, or waits at a rollout to be quantised
    #[arg(long, default_value = "512M", value_name = "SIZE", value_parser = size)]
    pub bucket: u64,
    /// Kill this rollout's worker in the last round
    #[arg(long, value_name = "N")]
    pub lose: Option<u16>,
    /// How many rounds to time
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub rounds: u64,
    /// The size of the model that is made up without a config; K, M and G are powers of 1024
    #[arg(long, default_value = "64M", value_parser = size)]
    pub size: u64,
}

fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

impl Args {
    pub fn rollouts(self) -> u16 {
        self.rollouts.or(self.tp).unwrap_or(3)
    }

    pub fn quantizes(self) -> bool {
        self.dtype == Some(Dtype::F8E4M3)
    }

    /// The ranks of an engine, if the rollouts form engines. Only those know what to quantise.
    pub fn tp(self) -> Option<u16> {
        self.tp.or(self.quantizes().then_some(1))
    }

    /// The argument that needs to know what each tensor is, if there is one.
    pub fn needs_family(self) -> Option<&'static str> {
        let needs = [
            (self.tp.is_some(), "--tp"),
            (self.quantizes(), "--dtype F8_E4M3"),
            (self.trainer_layout == TrainerLayout::Megatron, "--trainer-layout megatron"),
        ];
        needs.into_iter().find(|(is_given, _)| *is_given).map(|(_, flag)| flag)
    }

    /// Refuses those that do not go together.
    pub fn check(self) -> Result<()> {
        let (trainers, rollouts) = (self.trainers, self.rollouts());
        let replica = [self.trainer_tp, self.trainer_pp, self.trainer_ep].into_iter().map(u64::from).product::<u64>();
        let fault = if let Some(tp) = self.tp.filter(|&tp| !rollouts.is_multiple_of(tp)) {
            format!("--rollouts {rollouts} does not make whole engines of --tp {tp}; give a multiple of {tp}")
        } else if self.quantizes() && self.split != Split::None {
            "--dtype F8_E4M3 quantises an engine's linear layers, so give --tp and not --split".into()
        } else if replica > 1 && self.trainer_layout == TrainerLayout::Fsdp {
            "--trainer-tp, --trainer-pp and --trainer-ep need --trainer-layout megatron".into()
        } else if !u64::from(trainers).is_multiple_of(replica) {
            format!("--trainers {trainers} must be a multiple of {replica}, which is --trainer-tp times -pp times -ep")
        } else if let Some(lost) = self.lose.filter(|&lost| lost >= rollouts) {
            format!("--lose {lost} names no rollout; they are 0 to {}", rollouts - 1)
        } else {
            return Ok(());
        };
        Err(Error::usage(fault))
    }
}
