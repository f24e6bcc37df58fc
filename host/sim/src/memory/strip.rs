//! A few neighbouring blocks of a quantised matrix. A read works out only its own, since a band may have terabytes.

use rdt_core::Result;
use rdt_core::numeric::Blocks;
use rdt_core::tensor::Dtype;

use super::content::Content;

/// A strip has as many whole blocks as fit in this, or one.
const COLUMNS: u64 = 4096;

pub struct Strip {
    /// It, as a matrix of one band.
    pub blocks: Blocks,
    pub first_scale: u64,
    first_element: u64,
    /// The columns of the whole matrix.
    pitch: u64,
}

impl Strip {
    /// The one whose scales include this one.
    pub fn around(whole: &Blocks, scale: u64) -> Self {
        let in_band = scale % whole.per_band();
        let before = in_band % (COLUMNS / whole.width).max(1);
        let left = (in_band - before) * whole.width;
        let columns = (COLUMNS - COLUMNS % whole.width).max(whole.width).min(whole.columns - left);
        let band = whole.elements_of(scale / whole.per_band());
        let blocks = Blocks { matrices: 1, rows: (band.end - band.start) / whole.columns, columns, ..*whole };
        Self { blocks, first_scale: scale - before, first_element: band.start + left, pitch: whole.columns }
    }

    /// Where an element of the whole lies in it.
    pub fn position_of(&self, element: u64) -> u64 {
        let past = element - self.first_element;
        past / self.pitch * self.blocks.columns + past % self.pitch
    }

    /// How many of its elements from this position on are neighbours in the whole too.
    pub fn run_from(&self, position: u64) -> u64 {
        let Blocks { rows, columns, .. } = self.blocks;
        if columns == self.pitch { rows * columns - position } else { columns - position % columns }
    }

    pub fn scales(&self, dtype: Dtype, whole: &Content) -> Result<Vec<u8>> {
        let size = dtype.size() as u64;
        self.blocks.scales(0, dtype, |at, mut into| {
            let mut position = at / size;
            while !into.is_empty() {
                let count = self.run_from(position).min(into.len() as u64 / size);
                let (row, column) = (position / self.blocks.columns, position % self.blocks.columns);
                let run = into.split_off_mut(..(count * size) as usize).expect("there is room for all");
                whole.read((self.first_element + row * self.pitch + column) * size, run)?;
                position += count;
            }
            Ok(())
        })
    }
}
