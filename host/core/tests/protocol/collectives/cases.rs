//! A random collective, and what plain arithmetic says that it gives. All members make the same one from a seed.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rdt_core::plan::{Collective, CollectiveKind};
use rdt_core::tensor::Dtype;

use crate::harness::*;

pub struct Case {
    seed: u64,
    kind: CollectiveKind,
    dtype: Dtype,
    reduction: &'static str,
    root: usize,
    /// The elements that each rank has for each. A collective that has one part for each rank takes the first row.
    counts: Vec<Vec<usize>>,
    is_planned: bool,
    abort_after: Option<Duration>,
}

impl Case {
    pub fn new(seed: u64, size: u32) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let dtype = [Dtype::F32, Dtype::BF16, Dtype::I32][random.random_range(0..3)];
        let most = [1, 4, 100, 12_000 / size as usize][random.random_range(0..4)];
        let reductions = ["sum", "max", "sum", "avg"];
        let least = if random.random() { most } else { 0 };
        Self {
            seed,
            kind: CollectiveKind::ALL[random.random_range(0..9)],
            dtype,
            reduction: reductions[random.random_range(0..if dtype == Dtype::I32 { 3 } else { 4 })],
            root: random.random_range(0..size as usize),
            counts: (0..size).map(|_| (0..size).map(|_| random.random_range(least..=most)).collect()).collect(),
            is_planned: random.random_ratio(1, 3),
            abort_after: None,
        }
    }

    pub fn aborted_after(self, abort_after: Option<Duration>) -> Self {
        Self { abort_after, ..self }
    }

    fn size(&self) -> usize {
        self.counts.len()
    }

    /// The bits of some of a rank's `x`. The floats differ so much in size that the order of a sum shows.
    fn input(&self, rank: usize, range: std::ops::Range<usize>) -> Vec<u32> {
        let element = |index: usize| {
            let bits = (self.seed << 40 ^ (rank as u64) << 20 ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            let float = bits as u32 & 0x87ff_ffff | 0x3800_0000;
            if self.dtype == Dtype::BF16 { float & 0xffff_0000 } else { float }
        };
        range.map(element).collect()
    }

    fn reduced(&self, range: std::ops::Range<usize>) -> Vec<u32> {
        let mut sums = self.input(0, range.clone());
        for rank in 1..self.size() {
            for (sum, next) in sums.iter_mut().zip(self.input(rank, range.clone())) {
                *sum = match (self.dtype, self.reduction) {
                    (Dtype::I32, "max") => (*sum as i32).max(next as i32) as u32,
                    (Dtype::I32, _) => sum.wrapping_add(next),
                    (_, "max") => f32::from_bits(*sum).max(f32::from_bits(next)).to_bits(),
                    _ => (f32::from_bits(*sum) + f32::from_bits(next)).to_bits(),
                };
            }
        }
        for sum in &mut sums {
            if self.reduction == "avg" {
                *sum = (f32::from_bits(*sum) / self.size() as f32).to_bits();
            }
            if self.dtype == Dtype::BF16 {
                *sum += 0x7fff + (*sum >> 16 & 1);
            }
        }
        sums
    }

    fn bytes(&self, elements: &[u32]) -> Vec<u8> {
        elements.iter().flat_map(|bits| bits.to_le_bytes().into_iter().skip(4 - self.dtype.size())).collect()
    }

    /// The length of a rank's `x`, what its result must be, and whether that is in `out`.
    fn expected(&self, rank: usize) -> (usize, Vec<u32>, bool) {
        let part = |row: &[usize], rank: usize| row[..rank].iter().sum()..row[..=rank].iter().sum();
        let parts = &self.counts[0];
        let total = parts.iter().sum();
        let joined = || (0..self.size()).flat_map(|rank| self.input(rank, 0..parts[rank])).collect();
        match self.kind {
            CollectiveKind::AllReduce => (total, self.reduced(0..total), false),
            CollectiveKind::Broadcast => (total, self.input(self.root, 0..total), false),
            CollectiveKind::Reduce if rank == self.root => (total, self.reduced(0..total), false),
            CollectiveKind::Reduce | CollectiveKind::Barrier => (total, self.input(rank, 0..total), false),
            CollectiveKind::Gather if rank != self.root => (parts[rank], Vec::new(), true),
            CollectiveKind::AllGather | CollectiveKind::Gather => (parts[rank], joined(), true),
            CollectiveKind::ReduceScatter => (total, self.reduced(part(parts, rank)), true),
            CollectiveKind::Scatter => (total, self.input(self.root, part(parts, rank)), true),
            CollectiveKind::AllToAll => {
                let received = (0..self.size()).flat_map(|sender| self.input(sender, part(&self.counts[sender], rank)));
                (self.counts[rank].iter().sum(), received.collect(), true)
            }
        }
    }

    async fn tensor(&self, len: usize, step: u64) -> Result<Tensor> {
        let len = len as u64 * step;
        zeros(&[len * self.dtype.size() as u64]).await?.view(|it| it.reinterpret(self.dtype)?.slice(0, 0, len, step))
    }

    /// Its `x` and its `out`, which may have gaps, or be one a part of the other.
    async fn views(&self, rank: usize, lens: [usize; 2]) -> Result<[Tensor; 2]> {
        let mut random = SmallRng::seed_from_u64(self.seed ^ (rank as u64 + 1) << 32);
        let start = self.counts[0][..rank].iter().sum::<usize>() as u64;
        let part = |whole: &Tensor, len: usize| whole.view(|it| it.slice(0, start, start + len as u64, 1));
        match (self.kind, random.random_ratio(1, 3)) {
            (CollectiveKind::AllGather, true) => {
                let out = self.tensor(lens[1], 1).await?;
                Ok([part(&out, lens[0])?, out])
            }
            (CollectiveKind::ReduceScatter | CollectiveKind::Scatter, true) => {
                let x = self.tensor(lens[0], 1).await?;
                Ok([x.duplicate()?, part(&x, lens[1])?])
            }
            _ => {
                let steps = [(); 2].map(|()| 1 + u64::from(random.random_ratio(1, 4)));
                Ok([self.tensor(lens[0], steps[0]).await?, self.tensor(lens[1], steps[1]).await?])
            }
        }
    }

    pub async fn run(self, group: Group) -> Result<()> {
        let rank = group.rank() as usize;
        let (len, expected, has_out) = self.expected(rank);
        let [x, out] = self.views(rank, [len, if has_out { expected.len() } else { 0 }]).await?;
        x.write(self.bytes(&self.input(rank, 0..len)))?;
        let received = self.counts.iter().map(|row| row[rank] as u64).collect();
        let splits = vec![received, self.counts[rank].iter().map(|&count| count as u64).collect()];
        let collective = Collective::new(self.kind.name(), self.root as u32, self.reduction, splits)?;
        let op = if self.is_planned {
            let plan = group.plan()?;
            plan.add(collective, Some(&out), Some(&x))?;
            plan.commit().await?;
            plan.launch()?
        } else {
            group.call(collective, Some(&out), Some(&x))?
        };
        if let Some(delay) = self.abort_after {
            sleep(delay).await?;
            op.abort();
        }
        op.wait().await?;
        let result = if has_out { out } else { x }.bytes().await?;
        assert!(
            result == self.bytes(&expected),
            "case {}: {:?} of {} is wrong at rank {rank}",
            self.seed,
            self.kind,
            self.dtype
        );
        Ok(())
    }
}
