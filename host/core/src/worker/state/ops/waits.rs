//! Guests' waits for ops, and the timers that end waits, ops and sleeps.

use core::time::Duration;

use smallvec::SmallVec;

use super::polls::Polls;
use super::{About, Ops};
use crate::id::{ActorId, OpId};
use crate::worker::Action;
use crate::worker::context::Context;
use crate::{Result, refuse};

/// The ops of one wait, and positions among them.
pub type OpList = SmallVec<[OpId; 2]>;
pub type Positions = SmallVec<[u32; 4]>;

/// A guest that watches more ops than this is not taken to poll, since that would mean looking at all on each turn.
const MOST_POLLED: usize = 64;

#[derive(Debug)]
pub struct Wait {
    /// Among the worker's waits, from 1.
    pub number: u64,
    ops: OpList,
    /// It is for any of its guest's watched ops, and lists none.
    pub(super) is_for_watched: bool,
    /// How many more must end.
    pub missing: usize,
    /// The deadline, and the length that the guest gave.
    pub timeout: Option<(u64, Duration)>,
    expired: bool,
    cancellable: bool,
    /// It is that of a guest whose calls overlap, so each timer in it is one call's sleep.
    is_for_many_calls: bool,
}

impl Wait {
    pub fn count_ended(&mut self, actor: ActorId, count: usize, cx: &mut Context) {
        self.missing = self.missing.saturating_sub(count);
        if self.missing == 0 {
            cx.push(Action::Wake(actor));
        }
    }
}

/// A wait that is over.
pub struct WaitEnd {
    pub number: u64,
    /// It is empty if the wait was for more than `MOST_POLLED` watched ops.
    pub ops: OpList,
    /// How many more of them had to end.
    pub missing: usize,
    pub timeout: Option<(u64, Duration)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Op(OpId),
    Wait(ActorId),
    Alarm(ActorId),
}

/// Which of the [`Deadlines`] a timer counts toward.
enum TimerUse {
    Sleep,
    Timeout,
    Other,
}

/// When the first sleep ends, and the first timeout: at `u64::MAX` if there is none.
#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    pub sleep: u64,
    pub timeout: u64,
    /// When the last timer of any kind ends, or 0 if there is none.
    pub last: u64,
}

impl Ops {
    /// `timeout` has the time now, and its length.
    pub fn begin_wait(&mut self, actor: ActorId, ops: OpList, count: usize, timeout: Option<(u64, u64)>) -> Result<()> {
        if count > ops.len() {
            refuse!(Invalid, "a wait for {count} of {} ops could never end", ops.len());
        }
        let mut missing = count;
        let mut is_for_many_calls = false;
        for op in &ops {
            let op = self.ops.get_mut(op).expect("the guest holds the ops that it waits for");
            op.listed += 1;
            is_for_many_calls |= matches!(op.about, About::NextCall);
            missing = missing.saturating_sub(usize::from(op.has_ended()));
        }
        self.add_wait(actor, Some(ops), missing, is_for_many_calls, timeout);
        Ok(())
    }

    /// A wait for any watched op, which is over at once unless it `blocks`.
    pub fn begin_wait_for_watched(&mut self, actor: ActorId, blocks: bool, timeout: Option<(u64, u64)>) -> Result<()> {
        let watched = self.watched.entry(actor).or_default();
        if blocks && watched.len() == 0 {
            refuse!(Invalid, "a wait for a watched op could never end, since none is watched");
        }
        let missing = usize::from(blocks && watched.ended.is_empty());
        let is_for_many_calls = watched.is_for_many_calls();
        self.add_wait(actor, None, missing, is_for_many_calls, timeout);
        Ok(())
    }

    fn add_wait(
        &mut self,
        actor: ActorId,
        ops: Option<OpList>,
        missing: usize,
        is_for_many_calls: bool,
        timeout: Option<(u64, u64)>,
    ) {
        let timeout = timeout.map(|(now, length)| (now.saturating_add(length), Duration::from_nanos(length)));
        if let Some((deadline, _)) = timeout {
            self.timers.insert((deadline, Timer::Wait(actor)));
        }
        self.wait_count += 1;
        self.waits.insert(
            actor,
            Wait {
                number: self.wait_count,
                is_for_watched: ops.is_none(),
                ops: ops.unwrap_or_default(),
                missing,
                timeout,
                expired: false,
                cancellable: true,
                is_for_many_calls,
            },
        );
    }

    pub fn shield_wait(&mut self, actor: ActorId) {
        if let Some(wait) = self.waits.get_mut(&actor) {
            wait.cancellable = false;
        }
    }

    /// Whether the actor has a wait that is not over.
    pub fn is_waiting(&self, actor: ActorId, is_cancelled: bool) -> bool {
        let is_over = |wait: &Wait| wait.missing == 0 || wait.expired || is_cancelled && wait.cancellable;
        self.waits.get(&actor).is_some_and(|wait| !is_over(wait))
    }

    /// The ops of the actor's wait.
    pub fn awaited_by(&self, actor: ActorId) -> OpList {
        match self.waits.get(&actor) {
            Some(wait) if wait.is_for_watched => {
                let watched = &self.watched[&actor];
                let ended = watched.ended.keys().filter(|op| self.ops.contains_key(op));
                watched.pending.keys().chain(ended).copied().collect()
            }
            Some(wait) => wait.ops.clone(),
            None => OpList::new(),
        }
    }

    fn op_count(&self, actor: ActorId, wait: &Wait) -> usize {
        if wait.is_for_watched { self.watched[&actor].len() } else { wait.ops.len() }
    }

    /// The wait that an op which has yet to end is in.
    fn wait_for(&self, id: OpId) -> Option<(ActorId, &Wait)> {
        let op = self.get(id).filter(|op| op.listed > 0 || op.is_watched)?;
        let wait = self.waits.get(&op.actor)?;
        let is_in_it = op.listed > 0 || wait.is_for_watched && self.watched[&op.actor].pending.contains_key(&id);
        is_in_it.then_some((op.actor, wait))
    }

    pub fn end_wait(&mut self, actor: ActorId) -> Option<WaitEnd> {
        let wait = self.waits.get(&actor)?;
        let polled = (wait.is_for_watched && self.op_count(actor, wait) <= MOST_POLLED).then(|| self.awaited_by(actor));
        let Wait { number, ops, missing, timeout, .. } = self.waits.remove(&actor)?;
        for &op in &ops {
            self.change(op, |op| op.listed = 0);
        }
        if let Some((deadline, _)) = timeout {
            self.timers.remove(&(deadline, Timer::Wait(actor)));
        }
        Some(WaitEnd { number, ops: polled.unwrap_or(ops), missing, timeout })
    }

    /// The actor's wait, even if that is over and its guest has yet to hear so.
    pub fn wait_of(&self, actor: ActorId) -> Option<&Wait> {
        self.waits.get(&actor)
    }

    #[inline]
    pub fn polls(&self, actor: ActorId) -> Option<&Polls> {
        self.polls.get(&actor)
    }

    #[inline]
    pub fn polls_mut(&mut self, actor: ActorId) -> Option<&mut Polls> {
        self.polls.get_mut(&actor)
    }

    /// The actor's call has ended.
    #[inline]
    pub fn forget_polls(&mut self, actor: ActorId) {
        self.polls.remove(&actor);
    }

    pub fn alarm(&self, actor: ActorId) -> Option<u64> {
        self.alarms.get(&actor).copied()
    }

    pub fn set_alarm(&mut self, actor: ActorId, deadline: u64) {
        self.clear_alarm(actor);
        self.alarms.insert(actor, deadline);
        self.timers.insert((deadline, Timer::Alarm(actor)));
    }

    pub fn clear_alarm(&mut self, actor: ActorId) {
        if let Some(deadline) = self.alarms.remove(&actor) {
            self.timers.remove(&(deadline, Timer::Alarm(actor)));
        }
    }

    pub fn timer_count(&self) -> usize {
        self.timers.len()
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<u64> {
        self.timers.first().map(|timer| timer.0)
    }

    /// A timer is a sleep if its guest waits for nothing else.
    pub fn deadlines(&self) -> Deadlines {
        self.deadlines_by(|timer| {
            let is_sleep = match timer {
                Timer::Op(op) => self
                    .wait_for(op)
                    .is_some_and(|(actor, wait)| self.op_count(actor, wait) == 1 || wait.is_for_many_calls),
                Timer::Wait(actor) => self.waits.get(&actor).is_some_and(|wait| self.op_count(actor, wait) == 0),
                Timer::Alarm(_) => true,
            };
            if is_sleep { TimerUse::Sleep } else { TimerUse::Timeout }
        })
    }

    /// For guests that keep timers of their SDK's own among their watched ops. Those are neither sleeps nor timeouts.
    pub fn deadlines_of_ranks(&self) -> Deadlines {
        self.deadlines_by(|timer| match timer {
            Timer::Op(op) if self.wait_for(op).is_none_or(|(_, wait)| wait.is_for_watched) => TimerUse::Other,
            Timer::Op(_) | Timer::Alarm(_) => TimerUse::Sleep,
            Timer::Wait(_) => TimerUse::Timeout,
        })
    }

    fn deadlines_by(&self, use_of: impl Fn(Timer) -> TimerUse) -> Deadlines {
        let mut deadlines = Deadlines { sleep: u64::MAX, timeout: u64::MAX, last: 0 };
        for &(deadline, timer) in &self.timers {
            deadlines.last = deadline;
            match use_of(timer) {
                TimerUse::Sleep => deadlines.sleep = deadlines.sleep.min(deadline),
                TimerUse::Timeout => deadlines.timeout = deadlines.timeout.min(deadline),
                TimerUse::Other => {}
            }
        }
        deadlines
    }

    /// Wakes the guests whose time has come, up to the next op that is due. The caller must end that one.
    pub fn next_due(&mut self, now: u64, cx: &mut Context) -> Option<OpId> {
        while self.next_deadline().is_some_and(|deadline| deadline <= now) {
            let actor = match self.timers.pop_first()?.1 {
                Timer::Op(id) => {
                    if let Some((actor, _)) = self.wait_for(id) {
                        self.polls.entry(actor).or_default();
                    }
                    return Some(id);
                }
                Timer::Wait(actor) => {
                    if let Some(wait) = self.waits.get_mut(&actor) {
                        wait.expired = true;
                    }
                    actor
                }
                Timer::Alarm(actor) => {
                    self.alarms.remove(&actor);
                    actor
                }
            };
            self.polls.entry(actor).or_default();
            cx.push(Action::Wake(actor));
        }
        None
    }

    /// Whether a timer is set whose end would let anything go on.
    pub fn has_awaited_timer(&self) -> bool {
        self.timers.iter().any(|&(_, timer)| match timer {
            Timer::Op(id) => {
                self.quiets.contains_key(&id) || self.wait_for(id).is_some() || !self.waiting_streams(id).is_empty()
            }
            Timer::Wait(_) | Timer::Alarm(_) => true,
        })
    }
}
