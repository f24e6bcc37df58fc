//! The driver's trainers and rollouts. A rollout that is lost is restarted, and catches up once the others have their
//! weights.

use std::collections::BTreeMap;
use std::time::Duration;

use rdt::{Actor, Error, Group, Ref, Result, SpawnOptions};
use serde::de::DeserializeOwned;

use crate::arguments::Args;
use crate::rollout::{Rollout, RolloutHandle};
use crate::strategy::Membership;
use crate::trainer::{Trainer, TrainerHandle};

/// A round that fails more often than this, and once more for each rollout, would go on failing.
const SPARE_FAILURES: usize = 16;
const RESTARTS_IN_PLACE: u32 = 2;

pub struct Fleet {
    args: Args,
    quantized_late: Vec<usize>,
    pub trainers: Vec<TrainerHandle>,
    rollouts: Vec<RolloutHandle>,
    /// Of the trainers, and then of the rollouts.
    workers: Vec<u32>,
    /// The rollouts for which the trainers have committed their plans.
    connected: Vec<u16>,
    /// The rollouts that have been restarted and have no weights, with the time of the first restart and their count.
    behind: BTreeMap<u16, (Duration, u32)>,
    failures: usize,
}

impl Fleet {
    pub fn start(args: Args, quantized_late: Vec<usize>) -> Result<Self> {
        let count = u32::from(args.trainers) + u32::from(args.rollouts());
        if rdt::start_workers(count)? < count && args.lose.is_some() {
            return Err(Error::usage(format!(
                "--lose kills a worker, so each actor needs its own; give --workers {count}"
            )));
        }
        let mut workers = Vec::from_iter(0..count);
        if args.tp().is_some() {
            // As on a real cluster, the trainers fill the first nodes, and an engine's ranks are neighbours.
            workers.sort_by_cached_key(|&worker| rdt::worker_node(worker));
        }
        let mut free = workers.iter();
        let mut place = |name| SpawnOptions::new().worker(*free.next().expect("each has a worker")).name(name);
        let trainers = (0..args.trainers).map(|rank| Trainer::spawn_with(place(format!("trainer-{rank}")), args, rank));
        let trainers = trainers.collect::<Result<_>>()?;
        let rollouts =
            (0..args.rollouts()).map(|rank| Rollout::spawn_with(place(format!("rollout-{rank}")), args, rank));
        let rollouts = rollouts.collect::<Result<_>>()?;
        let (connected, behind) = Default::default();
        Ok(Self { args, quantized_late, trainers, rollouts, workers, connected, behind, failures: 0 })
    }

    /// Spoils the rollouts' weights, and times their sync. It may kill a rollout's worker once that has begun.
    pub fn round(&mut self, mut lose: Option<u16>) -> Result<()> {
        self.failures = 0;
        self.on_rollouts(RolloutHandle::overwrite)?;
        let mut members = Vec::from_iter(0..self.args.rollouts());
        self.without_lost(&mut members, Self::connect)?;
        rdt::timed("sync", || self.without_lost(&mut members, |fleet, members| fleet.sync(members, lose.take())))?;
        self.catch_up()
    }

    /// Calls every rollout. One that is lost before it has answered catches up, and is called again.
    pub fn on_rollouts<T: DeserializeOwned>(
        &mut self,
        call: impl Fn(&RolloutHandle) -> Result<Ref<T>>,
    ) -> Result<Vec<T>> {
        let mut answers = Vec::from_iter(self.rollouts.iter().map(|_| None));
        while answers.iter().any(Option::is_none) {
            self.catch_up()?;
            let unanswered = answers.iter_mut().zip(&self.rollouts).filter(|(answer, _)| answer.is_none());
            let calls = unanswered.map(|(answer, rollout)| Ok((answer, call(rollout)?))).collect::<Result<Vec<_>>>()?;
            let mut failure = None;
            for (answer, call) in calls {
                match call.get() {
                    Ok(value) => *answer = Some(value),
                    Err(error) if is_loss(&error) => failure = Some(error),
                    Err(error) => return Err(error),
                }
            }
            if let Some(error) = failure {
                self.restart_lost(error)?;
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }

    fn catch_up(&mut self) -> Result<()> {
        while !self.behind.is_empty() {
            let mut members = Vec::from_iter(self.behind.keys().copied());
            self.without_lost(&mut members, |fleet, members| fleet.sync(members, None))?;
            for (since, _) in members.iter().filter_map(|rank| self.behind.remove(rank)) {
                rdt::observe("catch_up", "s", (rdt::now() - since).as_secs_f64())?;
            }
        }
        Ok(())
    }

    /// Takes a step with some rollouts, and again with those of them that are left until it succeeds.
    fn without_lost(
        &mut self,
        members: &mut Vec<u16>,
        mut step: impl FnMut(&mut Self, &[u16]) -> Result<()>,
    ) -> Result<()> {
        while !members.is_empty() {
            let Err(error) = step(self, members) else { break };
            let lost = self.restart_lost(error)?;
            members.retain(|rank| !lost.contains(rank));
        }
        Ok(())
    }

    /// Finds out who is gone after a failure, which for a silent worker takes until it answers or is fenced.
    fn restart_lost(&mut self, failure: Error) -> Result<Vec<u16>> {
        self.failures += 1;
        self.connected.clear();
        rdt::get_all(&self.trainers.iter().map(TrainerHandle::ping).collect::<Result<Vec<_>>>()?)?;
        let pings = self.rollouts.iter().map(RolloutHandle::ping).collect::<Result<Vec<_>>>()?;
        let mut lost = Vec::new();
        for (rank, ping) in (0..).zip(pings) {
            match ping.get() {
                Ok(()) => {}
                Err(error) if is_loss(&error) => lost.push(rank),
                Err(error) => return Err(error),
            }
        }
        if !is_loss(&failure) || self.failures > SPARE_FAILURES + self.rollouts.len() {
            return Err(failure);
        }
        for &rank in &lost {
            self.restart(rank, &lost)?;
        }
        Ok(lost)
    }

    /// If its worker does not come back, as on a lost node, it moves in with a rollout that is not lost.
    fn restart(&mut self, rank: u16, lost: &[u16]) -> Result<()> {
        let (_, restarts) = self.behind.entry(rank).or_insert_with(|| (rdt::now(), 0));
        *restarts += 1;
        let must_move = *restarts > RESTARTS_IN_PLACE;
        let living = Vec::from_iter((0..self.args.rollouts()).filter(|it| lost.binary_search(it).is_err()));
        let position = usize::from(rank);
        self.rollouts[position] = if must_move && !living.is_empty() {
            let worker = self.workers[self.trainers.len() + usize::from(living[position % living.len()])];
            println!("rollout-{rank} is lost again, and moves to worker {worker}");
            self.workers[self.trainers.len() + position] = worker;
            Rollout::spawn_with(SpawnOptions::new().worker(worker).name(format!("rollout-{rank}")), self.args, rank)?
        } else {
            println!("rollout-{rank} is lost, and is restarted");
            Rollout::respawn(&self.rollouts[position], self.args, rank)?
        };
        Ok(())
    }

    fn connect(&mut self, members: &[u16]) -> Result<()> {
        if self.connected == members {
            return Ok(());
        }
        let group = |trainers: &[TrainerHandle]| {
            let rollouts = members.iter().map(|&rank| self.rollouts[usize::from(rank)].as_ref());
            Group::new(trainers.iter().map(AsRef::<Actor>::as_ref).chain(rollouts))
        };
        let membership = Membership {
            all: group(&self.trainers)?,
            broadcast: group(&self.trainers[..1])?,
            quantized_late: self.quantized_late.clone(),
        };
        wait_or_cancel(&self.call(
            members,
            |it| it.connect(membership.clone()),
            |it| it.connect(membership.clone()),
        )?)?;
        self.connected = members.into();
        Ok(())
    }

    fn sync(&mut self, members: &[u16], lose: Option<u16>) -> Result<()> {
        self.connect(members)?;
        let calls = self.call(members, TrainerHandle::sync, RolloutHandle::sync)?;
        if let Some(rank) = lose {
            rdt::faults::kill_worker(self.workers[self.trainers.len() + usize::from(rank)])?.wait()?;
        }
        wait_or_cancel(&calls)
    }

    fn call(
        &self,
        members: &[u16],
        trainer: impl Fn(&TrainerHandle) -> Result<Ref<()>>,
        rollout: impl Fn(&RolloutHandle) -> Result<Ref<()>>,
    ) -> Result<Vec<Ref<()>>> {
        let rollouts = members.iter().map(|&rank| rollout(&self.rollouts[usize::from(rank)]));
        self.trainers.iter().map(trainer).chain(rollouts).collect()
    }
}

fn is_loss(error: &Error) -> bool {
    matches!(error.kind(), "peer-lost" | "stalled")
}

/// Waits for calls that need each other. Once one has failed, the rest could wait for it for ever.
fn wait_or_cancel(calls: &[Ref<()>]) -> Result<()> {
    let mut waiting = calls.iter().map(Ref::fetch).collect::<Result<Vec<_>>>()?;
    while !waiting.is_empty() {
        for position in rdt::wait(&waiting, 1, None)?.into_iter().rev() {
            if let Err(error) = waiting.swap_remove(position).wait() {
                calls.iter().for_each(Ref::cancel);
                return Err(error);
            }
        }
    }
    Ok(())
}
