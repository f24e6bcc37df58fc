//! How blocks lie in device memory.

use rdt::{Dtype, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::each;
use crate::trace::MOONCAKE_TOKENS;

const LAYERS: u64 = 32;
/// Each layer has its keys and its values.
const PLANES: u64 = 2 * LAYERS;
const FULL_SEGMENT: f64 = (1 << 20) as f64;
/// The host rounds each tensor up to this.
const ALIGNMENT: u64 = 256;
/// How much of each block's end enters the result. The simulator computes checksums byte by byte.
const TAIL: u64 = 64;

/// The bytes in a segment of 512 tokens, before they are rounded.
#[derive(Clone, Copy)]
pub struct Scale(f64);

impl Scale {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (above, below) = text.split_once('/').unwrap_or((text, "1"));
        let (Ok(above), Ok(below)) = (above.parse::<f64>(), below.parse::<f64>()) else {
            return Err("give a number such as 0.001, or a fraction such as 1/1024");
        };
        let segment = above / below * FULL_SEGMENT;
        if !(1.0..=1024.0 * FULL_SEGMENT).contains(&segment.round()) {
            return Err("a scale goes from 0.000001 to 1024");
        }
        Ok(Self(segment))
    }
}

/// A block has one segment in each plane.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BlockSize {
    segment: u64,
}

impl BlockSize {
    pub fn new(Scale(segment): Scale, tokens: u64) -> Self {
        Self { segment: (segment * tokens as f64 / MOONCAKE_TOKENS as f64).round().max(1.0) as u64 }
    }

    pub fn bytes(self) -> u64 {
        PLANES * self.segment
    }

    pub fn memory_for(self, blocks: u64) -> u64 {
        (blocks * self.bytes()).next_multiple_of(ALIGNMENT)
    }

    pub fn blocks_in(self, memory: u64) -> u64 {
        memory / ALIGNMENT * ALIGNMENT / self.bytes()
    }
}

/// A block and the page that holds it. The block's id is the seed of its bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Placed(pub u64, pub u64);

/// Pages for blocks. Memory goes plane by plane, as in a serving engine, so a block is scattered over all of it.
pub struct Pages {
    /// Its axes are page, plane and byte.
    view: Tensor,
    size: BlockSize,
}

impl Pages {
    pub fn new(size: BlockSize, count: u64) -> Result<Self> {
        Ok(Self { view: Tensor::zeros(Dtype::U8, &[PLANES, count, size.segment])?.permute(&[1, 0, 2])?, size })
    }

    pub fn resized(&self, count: u64) -> Result<Self> {
        Self::new(self.size, count)
    }

    pub fn page(&self, page: u64) -> Result<Tensor> {
        self.view.slice(0, page..page + 1)
    }

    pub fn listed(&self, blocks: &[Placed]) -> Result<Tensor> {
        self.view.take(&Vec::from_iter(blocks.iter().map(|&Placed(_, page)| page)))
    }

    pub fn tail_checksum(&self, blocks: &[Placed]) -> Result<u64> {
        let (last, segment) = (self.listed(blocks)?.slice(1, PLANES - 1..PLANES)?, self.size.segment);
        Ok(last.slice(2, segment.saturating_sub(TAIL)..segment)?.checksum()?.0)
    }
}

/// A view of each layer of some listed pages.
pub fn layers(listed: &Tensor) -> Result<Vec<Tensor>> {
    each(0..LAYERS, |layer| listed.slice(1, 2 * layer..2 * layer + 2))
}
