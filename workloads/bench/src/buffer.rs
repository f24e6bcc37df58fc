//! The memory at one end of an iteration's transfers, and the checks on it.

use std::rc::Rc;

use rdt::manual::{self, Region, Stream};
use rdt::{Error, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::job::Job;

/// What fills and checks tensors, which differs between the two levels.
#[derive(Clone)]
pub enum Level {
    Managed,
    Manual(Rc<Stream>),
}

impl Level {
    fn fill(&self, view: &Tensor, seed: u64) -> Result<()> {
        match self {
            Self::Managed => view.fill(seed, 0).and_then(|()| rdt::synchronize()),
            Self::Manual(stream) => stream.fill(view, seed, 0).and_then(|()| stream.synchronize()),
        }
    }

    fn matches(&self, view: &Tensor, seed: u64) -> Result<bool> {
        match self {
            Self::Managed => view.matches(seed, 0),
            Self::Manual(stream) => stream.matches(view, seed, 0),
        }
    }
}

/// One allocation of equal rows. A row is a whole transfer, or else a segment or the gap behind one.
pub struct Buffer {
    level: Level,
    whole: Tensor,
    /// The rows that move, in the order of their bytes.
    rows: Vec<u64>,
    /// A view of those.
    payload: Tensor,
    /// A view for each transfer of an iteration.
    pub transfers: Vec<Tensor>,
    /// The other rows, and the seed of the pattern that they must keep.
    gaps: Option<(Tensor, u64)>,
}

/// A buffer as another actor reaches it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    pub region: Region,
    /// Where each row that moves starts.
    pub offsets: Vec<u64>,
}

impl Buffer {
    /// `seed` decides the order of the segments and what lies between them, so no two buffers should share it.
    pub fn new(job: &Job, level: &Level, bytes: u64, seed: u64) -> Result<Self> {
        let row_bytes = job.segment.unwrap_or(bytes);
        if !bytes.is_multiple_of(row_bytes) || !(row_bytes * 8).is_multiple_of(job.dtype.bits()) {
            return Err(Error::usage(format!("{bytes} bytes are not whole segments of whole elements")));
        }
        let each = bytes / row_bytes;
        let (count, pitch) = (each * u64::from(job.aggregate), 1 + u64::from(job.segment.is_some()));
        let shape = [count * pitch, row_bytes * 8 / job.dtype.bits()];
        let whole = match level {
            Level::Managed => Tensor::zeros(job.dtype, &shape)?,
            Level::Manual(_) => manual::allocate(job.dtype, &shape)?,
        };
        let (mut rows, mut gaps) = (Vec::from_iter((0..count).map(|row| row * pitch)), None);
        if job.segment.is_some() {
            fastrand::Rng::with_seed(seed).shuffle(&mut rows);
            let view = whole.slice_step(0, 1..shape[0], pitch)?;
            level.fill(&view, seed)?;
            gaps = Some((view, seed));
        }
        let transfers = rows.chunks(each as usize).map(|rows| whole.take(rows)).collect::<Result<_>>()?;
        Ok(Self { level: level.clone(), payload: whole.take(&rows)?, whole, rows, transfers, gaps })
    }

    pub fn fill(&self, seed: u64) -> Result<()> {
        self.level.fill(&self.payload, seed)
    }

    /// Whether it has what a buffer that was filled with `seed` sends, and nothing has written between the segments.
    pub fn holds(&self, seed: u64) -> Result<bool> {
        let untouched = self.gaps.as_ref().map_or(Ok(true), |(view, seed)| self.level.matches(view, *seed))?;
        Ok(untouched && self.level.matches(&self.payload, seed)?)
    }

    /// A view of each row that moves.
    pub fn pieces(&self) -> Result<Vec<Tensor>> {
        self.rows.iter().map(|&row| self.whole.slice(0, row..row + 1)).collect()
    }

    pub fn expose(&self) -> Result<Window> {
        let row_bytes = self.payload.byte_size() / self.rows.len() as u64;
        let offsets = self.rows.iter().map(|row| row * row_bytes).collect();
        Ok(Window { region: manual::expose(&self.whole)?, offsets })
    }

    /// Returns once no object or peer holds the memory, so that two sizes never take room together.
    pub fn release(self) -> Result<()> {
        match self.level {
            Level::Managed => self.whole.freed()?.wait(),
            Level::Manual(_) => manual::free_now(&self.whole),
        }
    }
}
