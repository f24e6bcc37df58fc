//! Copy plans in the form that the kernels read.

use std::iter::Peekable;
use std::ops::Range;

use rdt_core::tensor::CopyPlan;

/// The logical bytes that a block of threads takes at a time. `kernels.cu` has the same figure.
const TILE: u64 = 32 << 10;
/// The widest load and store.
const WIDEST: u64 = 16;
pub(super) const WORD: usize = size_of::<u64>();
const AXIS_BYTES: usize = 4 * WORD;

/// Some logical bytes of a copy plan, at least one, and the device addresses that its offsets count from.
#[derive(Clone)]
pub(crate) struct Job<'a> {
    pub copy_plan: &'a CopyPlan,
    pub from: u64,
    pub to: u64,
    pub range: Range<u64>,
}

impl<'a> Job<'a> {
    pub fn whole(copy_plan: &'a CopyPlan, from: u64, to: u64) -> Self {
        Self { copy_plan, from, to, range: 0..copy_plan.bytes() }
    }

    /// The widest access that is aligned on both sides and never leaves a run. Kernels see to a ragged end.
    pub fn width(&self) -> u64 {
        let steps = self.copy_plan.axes.iter().fold(0, |bits, axis| bits | axis.from | axis.to | self.copy_plan.run);
        let (from, to) = self.starts();
        1 << (from | to | self.range.start | steps | WIDEST).trailing_zeros()
    }

    /// The room that it takes in a table.
    pub fn table_bytes(&self) -> usize {
        self.fixed_bytes() + self.positions().len() * self.lists() * WORD
    }

    /// The job as one part, without its axes and index lists.
    pub fn part(&self) -> Part {
        let (from, to) = self.starts();
        Part {
            from,
            to,
            run: self.copy_plan.run,
            run_inverse: u64::MAX / self.copy_plan.run,
            begin: self.range.start,
            end: self.range.end,
            width: self.width(),
            ..Part::default()
        }
    }

    /// A base may lie before its buffer, even below 0, when the range does not start at 0.
    fn starts(&self) -> (u64, u64) {
        (self.from.wrapping_add(self.copy_plan.from.offset), self.to.wrapping_add(self.copy_plan.to.offset))
    }

    fn fixed_bytes(&self) -> usize {
        size_of::<Part>() + self.copy_plan.axes.len() * AXIS_BYTES
    }

    fn lists(&self) -> usize {
        usize::from(self.copy_plan.from.index.is_some()) + usize::from(self.copy_plan.to.index.is_some())
    }

    /// The logical bytes under one position of the first axis.
    fn row(&self) -> u64 {
        self.copy_plan.run * self.copy_plan.axes.iter().skip(1).map(|axis| axis.len).product::<u64>()
    }

    /// The positions of the first axis that the range touches.
    fn positions(&self) -> Range<usize> {
        (self.range.start / self.row()) as usize..self.range.end.div_ceil(self.row()) as usize
    }

    /// Splits off as much of its start as `room` bytes of table can describe.
    fn split(&mut self, room: usize) -> Option<Self> {
        let end = if self.table_bytes() <= room {
            self.range.end
        } else {
            let entries = room.checked_sub(self.fixed_bytes())?.checked_div(self.lists() * WORD)?;
            // A cut inside a word would change the checksum, and narrow the accesses that follow it.
            (self.positions().start + entries) as u64 * self.row() / WIDEST * WIDEST
        };
        (end > self.range.start).then(|| Self { range: std::mem::replace(&mut self.range.start, end)..end, ..*self })
    }
}

/// `Part` of `kernels.cu`, which describes the fields.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Part {
    from: u64,
    to: u64,
    from_index: u64,
    to_index: u64,
    axes: u64,
    rank: u64,
    run: u64,
    run_inverse: u64,
    begin: u64,
    end: u64,
    width: u64,
    first_tile: u64,
}

impl Part {
    pub fn tiles(&self) -> u64 {
        (self.end - self.begin).div_ceil(TILE)
    }

    pub fn words(&self) -> [u64; size_of::<Self>() / WORD] {
        let Self { from, to, from_index, to_index, axes, rank, run, run_inverse, begin, end, width, first_tile } =
            *self;
        [from, to, from_index, to_index, axes, rank, run, run_inverse, begin, end, width, first_tile]
    }
}

/// What a kernel must know of a table that is on the card.
#[derive(Clone, Copy, Default)]
pub(crate) struct Placed {
    pub parts_address: u64,
    pub parts: u64,
    pub tiles: u64,
}

/// The image of a scratch buffer: the axes and index lists of some parts, and then the parts themselves.
#[derive(Default)]
pub(crate) struct Table {
    address: u64,
    pub image: Vec<u8>,
    pub parts: Vec<Part>,
    pub tiles: u64,
}

impl Table {
    pub fn at(address: u64) -> Self {
        Self { address, ..Self::default() }
    }

    /// Takes from `jobs` what fits `len` bytes at `address`. Of a long index list, the rest is left for the next table.
    pub fn pack<'a>(jobs: &mut Peekable<impl Iterator<Item = Job<'a>>>, address: u64, len: usize) -> Self {
        let mut table = Self::at(address);
        while let Some(job) = jobs.peek_mut()
            && let Some(head) = job.split(len - table.image.len() - size_of_val(&table.parts[..]))
        {
            table.add(&head);
            jobs.next_if(|job| job.range.is_empty());
        }
        table.image.extend(table.parts.iter().flat_map(Part::words).flat_map(u64::to_le_bytes));
        table
    }

    pub fn placed(&self) -> Placed {
        let parts_address = self.address + (self.image.len() - size_of_val(&self.parts[..])) as u64;
        Placed { parts_address, parts: self.parts.len() as u64, tiles: self.tiles }
    }

    fn add(&mut self, job: &Job<'_>) {
        let part = Part { first_tile: self.tiles, ..self.describe(job) };
        self.tiles += part.tiles();
        self.parts.push(part);
    }

    /// Appends a job's axes and index lists to the image, and gives the part that points at them.
    pub fn describe(&mut self, job: &Job<'_>) -> Part {
        let copy_plan = job.copy_plan;
        let positions = job.positions();
        let axes =
            self.push(copy_plan.axes.iter().flat_map(|axis| [axis.len, u64::MAX / axis.len, axis.from, axis.to]));
        let [from_index, to_index] = [&copy_plan.from, &copy_plan.to].map(|end| match &end.index {
            Some(index) => self.push(index[positions.clone()].iter().copied()) - (positions.start * WORD) as u64,
            None => 0,
        });
        Part { from_index, to_index, axes, rank: copy_plan.axes.len() as u64, ..job.part() }
    }

    /// Appends words to the image, and gives their device address.
    pub fn push(&mut self, words: impl Iterator<Item = u64>) -> u64 {
        let address = self.address + self.image.len() as u64;
        self.image.extend(words.flat_map(u64::to_le_bytes));
        address
    }
}
