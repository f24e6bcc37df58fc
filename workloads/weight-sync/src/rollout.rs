//! The actor that receives its part of the model in place.

use rdt::{Checksum, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::arguments::Args;
use crate::check::check;
use crate::layout;
use crate::model::Model;
use crate::shards::{BATCH, Shards};
use crate::strategy::{Membership, Program};

pub const OUTPUT: &str = "shards";
/// No weight of a made-up model has this seed.
const JUNK_SEED: u64 = u64::MAX;
/// How many bytes at the end of a made-up tensor enter the results.
const TAIL: u64 = 4096;

pub struct Rollout {
    model: Model,
    shards: Shards,
    program: Program,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub bytes: u64,
    pub unchecked_bytes: u64,
    pub checksum: Checksum,
}

#[rdt::actor]
impl Rollout {
    pub fn new(args: Args, rank: u16) -> Result<Self> {
        let model = Model::open(args)?;
        let shards = Shards::allocate(&model, &layout::of_rollout(&model, rank)?)?;
        Ok(Self { model, shards, program: Program::default() })
    }

    pub fn ping(&self) {}

    pub fn connect(&mut self, membership: Membership) -> Result<()> {
        self.program.connect_rollout(&self.model, &self.shards, &membership)
    }

    pub fn sync(&mut self) -> Result<()> {
        self.program.run()
    }

    /// Spoils every weight, so that a round that moved too little cannot pass on the bytes of the one before.
    pub fn overwrite(&self) -> Result<()> {
        self.shards.flat.fill(JUNK_SEED, 0)?;
        for padding in &self.shards.paddings {
            padding.write_bytes(&vec![0; padding.byte_size() as usize])?;
        }
        rdt::synchronize()
    }

    /// Fails unless it holds its part of the model. The checksum is the same however the trainers hold that.
    pub fn check(&self) -> Result<Summary> {
        let unchecked_bytes = check(&self.model, &self.shards)?;
        let mut hash = 0u64;
        let mut add = |number| hash = hash.wrapping_mul(0x100_0000_01b3).wrapping_add(number);
        if self.model.is_made_up() {
            for tensor in self.shards.stored.iter().flat_map(|it| [&it.view].into_iter().chain(&it.scales)) {
                add(tensor.byte_size());
                add(tail_checksum(tensor)?.0);
            }
        } else {
            for batch in self.shards.named(&self.model)?.chunks(BATCH) {
                for checksum in rdt::checksum_each(batch.iter().map(|(_, view)| view))? {
                    add(checksum.0);
                }
            }
        }
        let mut bytes = 0;
        for shard in &self.shards.shards {
            bytes += shard.part.region.elements() * self.model.rollout_dtype(shard.part.weight).bits() / 8;
            bytes += shard.scales.as_ref().map_or(0, Tensor::byte_size);
        }
        Ok(Summary { bytes, unchecked_bytes, checksum: Checksum(hash) })
    }

    pub fn save(&self) -> Result<()> {
        match self.shards.save(&self.model, OUTPUT) {
            // The rollout before this one was lost after it had finished the file, and before it had said so.
            Err(error) if error.kind() == "invalid" && error.message().ends_with("already written this path") => Ok(()),
            saved => saved,
        }
    }
}

/// The checksum of the last bytes of a contiguous tensor.
fn tail_checksum(tensor: &Tensor) -> Result<Checksum> {
    let (bytes, width) = (tensor.byte_size(), tensor.dtype().bits() / 8);
    if bytes <= TAIL {
        return tensor.checksum();
    }
    tensor.reshape(&[bytes / width])?.slice(0, (bytes - TAIL) / width..bytes / width)?.checksum()
}
