//! The memory at one end of an iteration's transfers, and the checks on it.

use std::rc::Rc;

use rdt::manual::{self, Region, Stream};
use rdt::{Checksum, Dtype, Error, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::job::Job;

/// What fills and checks tensors, which differs between the two levels.
#[derive(Clone)]
pub enum Level {
    Managed,
    Manual(Rc<Stream>),
}

impl Level {
    pub fn of(job: &Job) -> Result<Self> {
        Ok(if job.is_managed() { Self::Managed } else { Self::Manual(Rc::new(Stream::new()?)) })
    }

    pub fn allocate(&self, dtype: Dtype, shape: &[u64]) -> Result<Tensor> {
        match self {
            Self::Managed => Tensor::zeros(dtype, shape),
            Self::Manual(_) => manual::allocate(dtype, shape),
        }
    }

    /// Returns once no object or peer holds the memory, so that two sizes never take room together.
    pub fn release(&self, tensor: &Tensor) -> Result<()> {
        match self {
            Self::Managed => tensor.freed()?.wait(),
            Self::Manual(_) => manual::free_now(tensor),
        }
    }

    /// Returns when it has ended.
    pub fn fill(&self, view: &Tensor, seed: u64, offset: u64) -> Result<()> {
        match self {
            Self::Managed => view.fill(seed, offset)?,
            Self::Manual(stream) => stream.fill(view, seed, offset)?,
        }
        self.synchronize()
    }

    pub fn write_bytes(&self, view: &Tensor, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Managed => view.write_bytes(bytes),
            Self::Manual(stream) => stream.write_bytes(view, bytes),
        }
    }

    pub fn copy(&self, target: &Tensor, source: &Tensor) -> Result<()> {
        match self {
            Self::Managed => target.copy_from(source),
            Self::Manual(stream) => stream.copy_from(target, source),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        match self {
            Self::Managed => rdt::synchronize(),
            Self::Manual(stream) => stream.synchronize(),
        }
    }

    pub fn matches(&self, view: &Tensor, seed: u64, offset: u64) -> Result<bool> {
        match self {
            Self::Managed => view.matches(seed, offset),
            Self::Manual(stream) => stream.matches(view, seed, offset),
        }
    }

    pub fn checksum(&self, view: &Tensor) -> Result<Checksum> {
        match self {
            Self::Managed => view.checksum(),
            Self::Manual(stream) => stream.checksum(view),
        }
    }
}

/// What a target must come to hold.
#[derive(Clone, Copy)]
pub enum Content {
    /// That of this seed.
    Pattern(u64),
    Cast(Checksum),
}

impl Content {
    /// What a source of this size that was filled with `seed` sends. A cast is held against one within this worker.
    pub fn of(job: &Job, bytes: u64, seed: u64) -> Result<Self> {
        let Some(dtype) = job.cast else { return Ok(Self::Pattern(seed)) };
        let shape = [bytes * 8 / job.dtype.bits() * u64::from(job.aggregate)];
        let source = Tensor::zeros(job.dtype, &shape)?;
        let target = Tensor::zeros(dtype, &shape)?;
        source.fill(seed, 0)?;
        target.cast_from(&source)?;
        Ok(Self::Cast(target.checksum()?))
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
    /// Whatever its `dtype`, it has as many elements as `bytes` of the job's.
    pub fn new(job: &Job, level: &Level, dtype: Dtype, bytes: u64, seed: u64) -> Result<Self> {
        let row_bytes = job.segment.unwrap_or(bytes);
        if !bytes.is_multiple_of(row_bytes) || !(row_bytes * 8).is_multiple_of(job.dtype.bits()) {
            return Err(Error::usage(format!("{bytes} bytes are not whole segments of whole elements")));
        }
        let each = bytes / row_bytes;
        let (count, pitch) = (each * u64::from(job.aggregate), 1 + u64::from(job.segment.is_some()));
        let shape = [count * pitch, row_bytes * 8 / job.dtype.bits()];
        let whole = level.allocate(dtype, &shape)?;
        let (mut rows, mut gaps) = (Vec::from_iter((0..count).map(|row| row * pitch)), None);
        if job.segment.is_some() {
            fastrand::Rng::with_seed(seed).shuffle(&mut rows);
            let view = whole.slice_step(0, 1..shape[0], pitch)?;
            level.fill(&view, seed, 0)?;
            gaps = Some((view, seed));
        }
        let transfers = rows.chunks(each as usize).map(|rows| whole.take(rows)).collect::<Result<_>>()?;
        Ok(Self { level: level.clone(), payload: whole.take(&rows)?, whole, rows, transfers, gaps })
    }

    pub fn fill(&self, seed: u64) -> Result<()> {
        self.level.fill(&self.payload, seed, 0)
    }

    /// Whether it has that content, and nothing has written between the segments.
    pub fn holds(&self, content: Content) -> Result<bool> {
        let untouched = self.gaps.as_ref().map_or(Ok(true), |(view, seed)| self.level.matches(view, *seed, 0))?;
        let is_right = match content {
            Content::Pattern(seed) => self.level.matches(&self.payload, seed, 0)?,
            Content::Cast(checksum) => self.level.checksum(&self.payload)? == checksum,
        };
        Ok(untouched && is_right)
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

    pub fn release(self) -> Result<()> {
        self.level.release(&self.whole)
    }
}
