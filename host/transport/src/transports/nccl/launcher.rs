//! The device work of one communicator: its stream, its staging buffer, and the rounds that are queued on them.
//!
//! A round is a pack, a group and an unpack, as far as its side needs them, and then an event. The stream's order
//! keeps one round's use of the stage from the next one's.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use rdt_core::Result;
use rdt_core::tensor::CopyPlan;

use super::communicator::{self, Communicator, Message};
use super::pair::Pair;
use super::rounds::{self, Piece, Round, STAGE_BYTES};
use crate::devices::Stream;
use crate::devices::cuda::device::Shared;
use crate::devices::cuda::driver::call;
use crate::devices::cuda::staging;
use crate::devices::cuda::stream::CudaStream;
use crate::devices::cuda::table::Job;
use crate::os::ulimit;
use crate::transports::{Half, Side};

/// The most rounds on the stream. It is far below what would make a launch block, in the driver or in NCCL.
const DEPTH: usize = 32;
/// A communicator opens sockets and files, and NCCL reports a lack of them only as a system error.
pub(super) const DESCRIPTORS: usize = 32;

struct Stage {
    card: Arc<Shared>,
    address: u64,
}

impl Drop for Stage {
    fn drop(&mut self) {
        // SAFETY: it is freed once, after the stream has drained.
        self.card.context.free(|| unsafe { call!(cuMemFree_v2(self.address)) });
    }
}

/// A round with an event behind it.
struct Queued {
    staged: bool,
    ends_half: bool,
}

/// Making and dropping it may wait for the whole card. Its communicator must be aborted before it is dropped.
pub(super) struct Launcher {
    /// Dropped first, which drains it.
    stream: CudaStream,
    stage: Stage,
    /// What is left of the half that is being launched.
    rounds: VecDeque<Round>,
    /// Its group may not be on the stream yet.
    issued: Option<Round>,
    queued: VecDeque<Queued>,
}

pub(super) enum Launch {
    Waiting,
    Moved,
    /// All of the half is on the stream.
    Done,
}

impl Launcher {
    /// Also loads the library.
    pub fn open(card: &Arc<Shared>) -> Result<Self> {
        ulimit::require_descriptors("NCCL", DESCRIPTORS)?;
        communicator::library()?;
        card.context.enter()?;
        let stream = CudaStream::new(card.clone())?;
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAlloc_v2(&mut address, STAGE_BYTES as usize)) }?;
        let stage = Stage { card: card.clone(), address };
        Ok(Self { stream, stage, rounds: VecDeque::new(), issued: None, queued: VecDeque::new() })
    }

    /// NCCL connects each direction at its first use, which needs the peer and may wait for the card. After this
    /// group, no launch does.
    pub fn warm_up(&self, pair: &Pair) -> Result<()> {
        let byte = |side, at| Message { side, address: self.stage.address + at, len: 1 };
        pair.with(|it| it.group(&[byte(Side::Send, 0), byte(Side::Receive, STAGE_BYTES / 2)], self.stream.queue()))
    }

    /// To be called once that group is on the stream.
    pub fn mark_warm_up(&mut self) -> Result<()> {
        self.stream.mark()?;
        self.queued.push_back(Queued { staged: false, ends_half: false });
        Ok(())
    }

    /// Whether part of a half has been launched, and part has not.
    pub fn is_midway(&self) -> bool {
        self.issued.is_some() || !self.rounds.is_empty()
    }

    /// Whether a kernel of its may be on the card.
    pub fn is_live(&self) -> bool {
        self.is_midway() || !self.queued.is_empty()
    }

    /// Takes one step with a half, and never waits. It must be given the same half until that is done.
    pub fn launch(&mut self, pair: &Pair, half: &Half) -> Result<Launch> {
        let side = half.side;
        let copy_plans = &half.transfer.copy_plans[..];
        if self.issued.is_some() && !pair.with(Communicator::is_ready)? {
            return Ok(Launch::Waiting);
        }
        if let Some(round) = self.issued.take() {
            if side == Side::Receive {
                self.copy(&round, side, copy_plans)?;
            }
            self.stream.mark()?;
            self.queued.push_back(Queued { staged: round.staged > 0, ends_half: self.rounds.is_empty() });
            return Ok(if self.rounds.is_empty() { Launch::Done } else { Launch::Moved });
        }
        if self.rounds.is_empty() {
            let reaches = copy_plans.iter().filter(|copy_plan| copy_plan.bytes() > 0).map(CopyPlan::reach);
            self.stage.card.pool.check(reaches.map(|reach| own(side, reach)).max().unwrap_or(0))?;
            self.rounds = rounds::rounds(copy_plans).into();
        }
        // With all its pinned buffers in flight, the stream would wait for the oldest.
        let has_table = self.queued.iter().filter(|round| round.staged).count() < staging::DEPTH;
        let has_room = self.queued.len() < DEPTH;
        let Some(round) = self.rounds.pop_front_if(|round| has_room && (has_table || round.staged == 0)) else {
            return Ok(Launch::Waiting);
        };
        if side == Side::Send {
            self.copy(&round, side, copy_plans)?;
        }
        let messages = self.messages(&round, side, copy_plans);
        pair.with(|it| it.group(&messages, self.stream.queue()))?;
        self.issued = Some(round);
        Ok(Launch::Moved)
    }

    /// Counts the halves whose last events have fired since the last call. That alone says nothing of their bytes.
    pub fn fired(&mut self) -> Result<u64> {
        let mut halves = 0;
        while !self.queued.is_empty() && self.stream.passed()? {
            halves += self.queued.pop_front().map_or(0, |round| round.ends_half.into());
        }
        Ok(halves)
    }

    fn messages(&self, round: &Round, side: Side, copy_plans: &[CopyPlan]) -> Vec<Message> {
        let mut messages = Vec::new();
        let pool = self.stage.card.pool.base;
        for copy_plan in round.direct.iter().map(|&number| &copy_plans[number]) {
            copy_plan.for_each(0..copy_plan.bytes(), |from, to, len| {
                messages.push(Message { side, address: pool + own(side, (from, to)), len });
            });
        }
        if round.staged > 0 {
            messages.push(Message { side, address: self.stage.address, len: round.staged });
        }
        messages
    }

    /// Packs a round's pieces into the stage for a send, or unpacks them for a receive.
    fn copy(&self, round: &Round, side: Side, copy_plans: &[CopyPlan]) -> Result<()> {
        let copy = |piece: &Piece| match side {
            Side::Send => copy_plans[piece.copy_plan].clone().packed_at(0),
            Side::Receive => copy_plans[piece.copy_plan].reversed().packed_at(0).reversed(),
        };
        let copies = Vec::from_iter(round.pieces.iter().map(copy));
        let pool = self.stage.card.pool.base;
        self.stage.card.context.enter()?;
        self.stream.copy_by_kernel(round.pieces.iter().zip(&copies).map(|(Piece { range, at, .. }, copy_plan)| {
            let stage = (self.stage.address + at).wrapping_sub(range.start);
            let (from, to) = own(side, ((pool, stage), (stage, pool)));
            Job { copy_plan, from, to, range: range.clone() }
        }))
    }
}

/// The one that is this side's.
fn own<T>(side: Side, (send, receive): (T, T)) -> T {
    if side == Side::Send { send } else { receive }
}
