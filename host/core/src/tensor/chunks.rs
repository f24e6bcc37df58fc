//! Cutting a list of tensors into chunks of about one size. It goes by shapes alone, so all their copies are cut alike.

use alloc::vec::Vec;

use super::Layout;

/// From one tensor and a row of it, up to another.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    start: (usize, u64),
    end: (usize, u64),
}

/// The axis along which a tensor is cut, and its length.
fn rows_of(layout: &Layout) -> (usize, u64) {
    let has_whole_bytes = layout.dtype().bits().is_multiple_of(8);
    layout.shape().into_iter().enumerate().find(|&(_, len)| has_whole_bytes && len > 1).unwrap_or((0, 1))
}

impl Chunk {
    pub const WHOLE: Self = Self { start: (0, 0), end: (usize::MAX, 0) };

    /// Each but the last has at least `bytes`, and the last has some.
    pub fn cut<'a>(layouts: impl Iterator<Item = &'a Layout>, bytes: u64) -> Vec<Self> {
        let mut chunks = Vec::new();
        let mut start = (0, 0);
        let mut held = 0;
        for (number, layout) in layouts.enumerate().filter(|(_, layout)| layout.bytes() > 0) {
            let (_, rows) = rows_of(layout);
            let row_bytes = layout.bytes() / rows;
            let mut row = 0;
            while row < rows {
                let taken = (bytes - held).div_ceil(row_bytes).min(rows - row);
                row += taken;
                held += taken * row_bytes;
                if held >= bytes {
                    let end = if row == rows { (number + 1, 0) } else { (number, row) };
                    chunks.push(Self { start, end });
                    (start, held) = (end, 0);
                }
            }
        }
        chunks.extend((held > 0).then_some(Self { start, ..Self::WHOLE }));
        chunks
    }

    /// Its views of some tensors that have the shapes of those which were cut.
    pub fn of<'a>(self, layouts: impl Iterator<Item = &'a Layout>) -> impl Iterator<Item = Layout> {
        let reached = layouts.enumerate().skip(self.start.0).take_while(move |&(number, _)| (number, 0) < self.end);
        reached.map(move |(number, layout)| {
            let (axis, rows) = rows_of(layout);
            let first = if number == self.start.0 { self.start.1 } else { 0 };
            let end = if number == self.end.0 { self.end.1 } else { rows };
            if end - first == rows {
                layout.clone()
            } else {
                layout.slice(axis, first, end, 1).expect("they are its rows")
            }
        })
    }
}
