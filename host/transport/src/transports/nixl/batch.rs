//! Copy plans as bounded batches of descriptors: straight into the pool, or by way of a buffer.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::Result;
use rdt_core::tensor::{CopyPlan, CopyPlans, ListIdentity};

use super::extent::Piece;
use crate::devices::Stream;

/// A batch is one request. It ends near these, so that an abort or another actor's fetch does not wait long.
const MOST_BYTES: u64 = 16 << 20;
const MOST_PIECES: usize = 1024;
/// A plan with more runs than this is cut at each launch, since each prepared descriptor takes memory.
const MOST_KEPT_RUNS: u64 = 1 << 20;
/// The size of the buffer.
pub(super) const STAGE: u64 = 4 << 20;
/// A descriptor costs as much as this many bytes, or more. So shorter gaps between runs are read and thrown away.
const GAP: u64 = 2048;
/// The most runs that one batch picks out of the buffer.
const MOST_RUNS: usize = 1 << 16;
/// Copy plans are taken in steps of this many runs, and at most this many bytes.
const STEP_RUNS: u64 = 256;
const STEP_BYTES: u64 = 1 << 20;

/// Whether a copy plan has so many short runs that the buffer is faster than a descriptor for each.
pub(super) fn is_fine(copy_plan: &CopyPlan) -> bool {
    copy_plan.run < GAP && copy_plan.bytes() > 64 * copy_plan.run
}

fn steps(copy_plan: &CopyPlan, most: u64) -> impl Iterator<Item = Range<u64>> + use<> {
    let bytes = copy_plan.bytes();
    let step = copy_plan.run.saturating_mul(STEP_RUNS).clamp(1, most);
    (0..bytes).step_by(step as usize).map(move |at| at..bytes.min(at + step))
}

/// The batches of the plans that read from one source, so that each is cut once and its requests stay prepared.
#[derive(Default)]
pub(super) struct Cuts(Mutex<KnownCuts>);

#[derive(Default)]
struct KnownCuts {
    by_plan: HashMap<usize, (ListIdentity, Batches)>,
    /// Since those of plans that have ended were last dropped.
    reads: usize,
}

type Batches = Arc<[Arc<[Piece]>]>;

impl Cuts {
    /// Gives `read` the batches of the copy plans that are not [fine](is_fine).
    pub fn for_each(&self, copy_plans: &CopyPlans, mut read: impl FnMut(Arc<[Piece]>) -> Result<()>) -> Result<()> {
        let coarse = || copy_plans.iter().filter(|copy_plan| copy_plan.bytes() > 0 && !is_fine(copy_plan));
        let mut cuts = self.0.lock();
        cuts.reads += 1;
        if cuts.reads >= cuts.by_plan.len() {
            cuts.by_plan.retain(|_, (list, _)| !list.is_gone());
            cuts.reads = 0;
        }
        if !copy_plans.is_planned() || copy_plans.runs() > MOST_KEPT_RUNS {
            drop(cuts);
            return in_place(coarse(), |pieces| read(pieces.into()));
        }
        let identity = copy_plans.identity();
        if let Entry::Vacant(place) = cuts.by_plan.entry(identity.number()) {
            let mut batches = Vec::new();
            in_place(coarse(), |pieces| {
                batches.push(pieces.into());
                Ok(())
            })?;
            place.insert((copy_plans.identity(), batches.into()));
        }
        let batches = cuts.by_plan[&identity.number()].1.clone();
        drop(cuts);
        batches.iter().cloned().try_for_each(read)
    }
}

/// Gives `read` the pieces that lead from the source's pool to the receiver's.
pub(super) fn in_place<'a>(
    copy_plans: impl Iterator<Item = &'a CopyPlan>,
    mut read: impl FnMut(&[Piece]) -> Result<()>,
) -> Result<()> {
    let mut pieces = Vec::<Piece>::new();
    let mut bytes = 0;
    for (copy_plan, step) in
        copy_plans.flat_map(|copy_plan| steps(copy_plan, MOST_BYTES).map(move |step| (copy_plan, step)))
    {
        bytes += step.end - step.start;
        copy_plan.for_each(step, |remote, local, len| match pieces.last_mut() {
            Some(last) if (last.remote + last.len, last.local + last.len) == (remote, local) => last.len += len,
            _ => pieces.push(Piece { remote, local, len }),
        });
        if bytes >= MOST_BYTES || pieces.len() >= MOST_PIECES {
            read(&pieces)?;
            pieces.clear();
            bytes = 0;
        }
    }
    if pieces.is_empty() { Ok(()) } else { read(&pieces) }
}

/// Takes the filled buffer.
pub(super) type Unload<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Gives `fetch` the pieces that lead from the source's pool to a buffer of [`STAGE`] bytes, packed from its start.
/// The runs in them are then written on `stream`.
pub(super) fn staged<'a>(
    copy_plans: impl Iterator<Item = &'a CopyPlan>,
    stream: &mut dyn Stream,
    mut fetch: impl FnMut(&[Piece], Unload<'_>) -> Result<()>,
) -> Result<()> {
    let mut load = Load::default();
    for copy_plan in copy_plans.map(in_source_order) {
        let target = copy_plan.reversed().packed_at(0);
        for step in steps(&copy_plan, STEP_BYTES) {
            if !load.has_room() {
                load.deliver(stream, &mut fetch)?;
            }
            match load.parts.last_mut() {
                Some((_, part)) if step.start > 0 => part.end = step.end,
                _ => load.parts.push((target.clone(), step.clone())),
            }
            copy_plan.for_each(step, |from, _, len| load.add(from, len));
        }
    }
    if load.parts.is_empty() { Ok(()) } else { load.deliver(stream, &mut fetch) }
}

/// The same runs, with the source's shortest stride innermost, so that a transposed view is read in long pieces.
fn in_source_order(copy_plan: &CopyPlan) -> CopyPlan {
    let (mut copy_plan, listed) = (copy_plan.clone(), copy_plan.from.index.is_some() || copy_plan.to.index.is_some());
    copy_plan.axes[usize::from(listed)..].sort_by_key(|axis| std::cmp::Reverse(axis.from));
    copy_plan
}

/// One filling of the buffer.
#[derive(Default)]
struct Load {
    pieces: Vec<Piece>,
    /// The wanted bytes of the buffer, in logical order.
    runs: Vec<Range<usize>>,
    bytes: u64,
    /// The targets that they go to, each with a range of its logical bytes.
    parts: Vec<(CopyPlan, Range<u64>)>,
    packed: Vec<u8>,
}

impl Load {
    fn used(&self) -> u64 {
        self.pieces.last().map_or(0, |last| last.local + last.len)
    }

    /// For any step. One may begin and end in the middle of a run.
    fn has_room(&self) -> bool {
        self.used().max(self.bytes) + STEP_BYTES + (STEP_RUNS + 1) * GAP <= STAGE
            && self.pieces.len().max(self.parts.len()) < MOST_PIECES
            && self.runs.len() < MOST_RUNS
    }

    fn add(&mut self, from: u64, len: u64) {
        let local = self.used();
        let at = match self.pieces.last_mut() {
            Some(last) if (last.remote..=last.remote + last.len + GAP).contains(&from) => {
                last.len = last.len.max(from - last.remote + len);
                last.local + (from - last.remote)
            }
            _ => {
                self.pieces.push(Piece { remote: from, local, len });
                local
            }
        };
        match self.runs.last_mut() {
            Some(last) if last.end == at as usize => last.end += len as usize,
            _ => self.runs.push(at as usize..(at + len) as usize),
        }
        self.bytes += len;
    }

    fn deliver(
        &mut self,
        stream: &mut dyn Stream,
        fetch: &mut impl FnMut(&[Piece], Unload<'_>) -> Result<()>,
    ) -> Result<()> {
        let Self { pieces, runs, parts, packed, bytes } = self;
        fetch(pieces, &mut |stage| {
            let mut rest = match &runs[..] {
                [only] => &stage[only.clone()],
                _ => {
                    packed.clear();
                    runs.iter().for_each(|run| packed.extend_from_slice(&stage[run.clone()]));
                    &packed[..]
                }
            };
            parts.iter().try_for_each(|(target, part)| {
                let own = rest.split_off(..(part.end - part.start) as usize).expect("the parts add up to the runs");
                stream.write(target, part.start, own)
            })
        })?;
        pieces.clear();
        runs.clear();
        parts.clear();
        *bytes = 0;
        Ok(())
    }
}
