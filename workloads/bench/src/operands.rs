//! What the members reduce: small whole numbers, whose result is exact in every dtype and in any order.

use rdt::{Dtype, Result, Tensor};

use crate::buffer::Level;
use crate::job::Reduce;

/// The values repeat after this many elements. It is a prime, so that a block in the wrong place shows, and it is above
/// the number of workers, so that each has a turn to count.
const PERIOD: u64 = 4099;
/// At each place this many ranks give 1 or 2, and the rest change nothing. Two bits of mantissa hold every result.
const COUNTING: u64 = 4;

pub struct Operands {
    pub reduce: Reduce,
    pub members: u64,
    pub seed: u64,
}

impl Operands {
    /// Writes what `rank` gives into a tensor of one axis.
    pub fn write_input(&self, level: &Level, tensor: &Tensor, rank: u32) -> Result<()> {
        tile(level, tensor, 0, |place| self.operand(place, (u64::from(rank) + place) % self.members))
    }

    /// Writes the reduction, from its element `first` on.
    pub fn write_result(&self, level: &Level, tensor: &Tensor, first: u64) -> Result<()> {
        tile(level, tensor, first, |place| {
            let operands = (0..self.members.min(COUNTING)).map(|turn| self.operand(place, turn));
            match self.reduce {
                Reduce::Sum => operands.sum(),
                Reduce::Prod => operands.product(),
                Reduce::Min => operands.fold(u64::MAX, u64::min),
                Reduce::Max => operands.fold(0, u64::max),
                Reduce::Avg => operands.sum::<u64>() / self.members.min(COUNTING),
            }
        })
    }

    fn operand(&self, place: u64, turn: u64) -> u64 {
        let coins = fastrand::Rng::with_seed(self.seed ^ place << 48).u64(..);
        match self.reduce {
            Reduce::Avg if turn == 0 => 3 + (coins & 1),
            Reduce::Avg if turn == 1 => 1 + (coins & 1),
            Reduce::Avg => 2 + (coins & 1),
            _ if turn < COUNTING => 1 + (coins >> turn & 1),
            Reduce::Sum | Reduce::Max => 0,
            Reduce::Prod => 1,
            Reduce::Min => 2,
        }
    }
}

/// Writes one period, and has the device double it until the tensor is full.
fn tile(level: &Level, tensor: &Tensor, first: u64, value: impl Fn(u64) -> u64) -> Result<()> {
    let dtype = tensor.dtype();
    let elements = tensor.shape()[0];
    let mut done = elements.min(PERIOD);
    let mut bytes = Vec::new();
    for place in first..first + done {
        bytes.extend(&encode(value(place % PERIOD), dtype).to_le_bytes()[..dtype.bits() as usize / 8]);
    }
    level.write_bytes(&tensor.slice(0, 0..done)?, &bytes)?;
    while done < elements {
        let more = done.min(elements - done);
        level.copy(&tensor.slice(0, done..done + more)?, &tensor.slice(0, 0..more)?)?;
        done += more;
    }
    level.synchronize()
}

/// The bits of a number that the dtype holds exactly.
fn encode(number: u64, dtype: Dtype) -> u64 {
    let (bias, mantissa_bits) = match dtype {
        Dtype::F64 => (1023, 52),
        Dtype::F32 => (127, 23),
        Dtype::F16 => (15, 10),
        Dtype::BF16 => (127, 7),
        Dtype::F8E4M3 => (7, 3),
        Dtype::F8E5M2 => (15, 2),
        _ => return number,
    };
    let Some(exponent) = number.checked_ilog2() else { return 0 };
    let mantissa = (number << mantissa_bits >> exponent) - (1 << mantissa_bits);
    u64::from(bias + exponent) << mantissa_bits | mantissa
}
