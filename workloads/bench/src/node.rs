//! The one actor on each worker, when the job is transfers over links.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use rdt::manual::{self, Stream};
use rdt::{Actor, Dtype, Error, Group, Plan, Ref, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::buffer::{Buffer, Content, Level, Window};
use crate::job::{Job, Operation, Phase};
use crate::lane::{Lane, Turn, Work};
use crate::schedule::Schedule;

/// What the idle end of a link gives to the end that moves the bytes.
#[derive(Clone, Serialize, Deserialize)]
pub enum Offer {
    Object(Ref<Vec<Tensor>>),
    Source(Window),
    Targets(Vec<Window>),
}

/// The buffers of one size.
#[derive(Default)]
struct Buffers {
    bytes: u64,
    seed: u32,
    source: Option<Buffer>,
    /// By sender, one for each turn.
    targets: BTreeMap<u32, Vec<Buffer>>,
    /// The targets of the ways back, by the receiver that they come from.
    echoes: BTreeMap<u32, Buffer>,
    /// What comes from each peer, if that is checked.
    contents: BTreeMap<u32, Content>,
}

impl Buffers {
    /// The seed of one of a worker's buffers. Number 0 is that of what it sends.
    fn seed(&self, worker: u32, number: u32) -> u64 {
        u64::from(self.seed) << 40 ^ u64::from(worker) << 28 ^ u64::from(number)
    }

    fn source(&self) -> Result<&Buffer> {
        self.source.as_ref().ok_or_else(|| Error::failed("this node sends nothing"))
    }
}

pub struct Node {
    job: Job,
    worker: u32,
    is_checked: bool,
    peers: BTreeMap<u32, Actor>,
    /// If the job is planned: all the nodes, whose ranks are their workers.
    group: Option<Group>,
    level: Level,
    /// What starts a phase, if the job's workers meet for that, and the stream that carries it.
    token: Option<(Tensor, Stream)>,
    held: Buffers,
    schedule: Schedule,
}

#[rdt::actor]
impl Node {
    pub fn new(job: Job, worker: u32, is_checked: bool) -> Result<Self> {
        let level = Level::of(&job)?;
        let mut token = None;
        if job.meets() {
            let (tensor, stream) = token.insert((manual::allocate(Dtype::U8, &[1])?, Stream::new()?));
            stream.write_bytes(tensor, &[0])?;
        }
        let (peers, held, schedule) = Default::default();
        Ok(Self { job, worker, is_checked, peers, group: None, level, token, held, schedule })
    }

    pub fn introduce(&mut self, peers: BTreeMap<u32, Actor>, group: Option<Group>) {
        self.peers = peers;
        self.group = group;
    }

    /// Makes the buffers for a size. Returns what each peer needs of them.
    pub fn allocate(&mut self, bytes: u64, seed: u32) -> Result<BTreeMap<u32, Offer>> {
        let (job, worker) = (&self.job, self.worker);
        self.held = Buffers { bytes, seed, ..Buffers::default() };
        if self.is_checked {
            for peer in job.senders(worker).chain(job.receivers(worker).filter(|_| job.echoes())) {
                let content = Content::of(job, bytes, self.held.seed(peer, 0))?;
                self.held.contents.insert(peer, content);
            }
        }
        let target_dtype = job.cast.unwrap_or(job.dtype);
        let mut number = 0;
        let mut buffer = |held: &Buffers, dtype| {
            number += 1;
            Buffer::new(job, &self.level, dtype, bytes, held.seed(worker, number))
        };
        if job.echoes() || job.receivers(worker).next().is_some() {
            let source = buffer(&self.held, job.dtype)?;
            source.fill(self.held.seed(worker, 0))?;
            self.held.source = Some(source);
        }
        for sender in job.senders(worker) {
            let targets = (0..job.depth).map(|_| buffer(&self.held, target_dtype)).collect::<Result<_>>()?;
            self.held.targets.insert(sender, targets);
        }
        for receiver in job.receivers(worker).filter(|_| job.echoes()) {
            let target = buffer(&self.held, target_dtype)?;
            self.held.echoes.insert(receiver, target);
        }
        self.offers()
    }

    fn offers(&self) -> Result<BTreeMap<u32, Offer>> {
        let offer = match (self.job.operation, &self.held.source) {
            (Operation::Fetch, Some(source)) => Offer::Object(rdt::put(&source.transfers)?),
            (Operation::Read, Some(source)) => Offer::Source(source.expose()?),
            (Operation::Write, _) => {
                let expose = |targets: &[Buffer]| targets.iter().map(Buffer::expose).collect::<Result<_>>();
                let each = self.held.targets.iter();
                return each.map(|(&sender, targets)| Ok((sender, Offer::Targets(expose(targets)?)))).collect();
            }
            _ => return Ok(BTreeMap::new()),
        };
        Ok(self.job.receivers(self.worker).map(|receiver| (receiver, offer.clone())).collect())
    }

    /// Lays the lanes, with each peer's offer.
    pub fn connect(&mut self, offers: BTreeMap<u32, Offer>) -> Result<()> {
        self.schedule.turns = Vec::from_iter((0..self.job.depth).map(|_| Turn::default()));
        if let Some(group) = self.group {
            return self.connect_plans(group);
        }
        if self.job.operation == Operation::Send {
            return self.connect_both_ends();
        }
        for (peer, offer) in offers {
            let targets = self.held.targets.get(&peer).into_iter().flatten();
            let lanes: Result<Vec<_>> = match offer {
                Offer::Object(object) => {
                    let casts = self.job.cast.is_some();
                    Ok(targets.map(|target| Lane::fetch(object.clone(), target.transfers.clone(), casts)).collect())
                }
                Offer::Source(window) => {
                    let window = Rc::new(window);
                    targets.map(|target| Lane::manual(Work::Read(target.pieces()?, window.clone()))).collect()
                }
                Offer::Targets(windows) => {
                    let pieces = Rc::<[_]>::from(self.held.source()?.pieces()?);
                    windows.into_iter().map(|window| Lane::manual(Work::Write(pieces.clone(), window))).collect()
                }
            };
            self.schedule.turns.iter_mut().zip(lanes?).for_each(|(turn, lane)| turn.0.push(lane));
        }
        Ok(())
    }

    fn connect_both_ends(&mut self) -> Result<()> {
        let (held, peers, Schedule { turns, echo }) = (&self.held, &self.peers, &mut self.schedule);
        let source = held.source()?;
        let send = |peer| Work::Send(source.transfers.clone(), peers[&peer].clone());
        let receive = |peer, into: &Buffer| Work::Receive(into.transfers.clone(), peers[&peer].clone());
        for (number, turn) in turns.iter_mut().enumerate() {
            let sends = self.job.receivers(self.worker).map(send);
            let receives = held.targets.iter().map(|(&sender, targets)| receive(sender, &targets[number]));
            turn.0 = sends.chain(receives).map(Lane::manual).collect::<Result<_>>()?;
        }
        let sends = self.job.senders(self.worker).filter(|_| self.job.echoes()).map(send);
        let receives = held.echoes.iter().map(|(&receiver, target)| receive(receiver, target));
        // A node with a way back only sends or only receives, so both lists are in the order of its peers.
        echo.0 = turns[0].0.iter().zip(sends.chain(receives)).map(|(lane, work)| lane.beside(work)).collect();
        Ok(())
    }

    /// Commits a plan for each turn, and then one for the way back. Every node does so in the same order.
    fn connect_plans(&mut self, group: Group) -> Result<()> {
        for number in 0..self.schedule.turns.len() {
            let targets = self.held.targets.iter().map(|(&sender, targets)| (sender, &targets[number]));
            let plan = self.commit(group, self.job.receivers(self.worker), targets)?;
            let lane = if self.job.is_managed() { Lane::launch(plan) } else { Lane::manual(Work::Launch(plan))? };
            self.schedule.turns[number].0.push(lane);
        }
        if self.job.echoes() {
            let targets = self.held.echoes.iter().map(|(&receiver, target)| (receiver, target));
            let plan = self.commit(group, self.job.senders(self.worker), targets)?;
            let first = &self.schedule.turns[0].0[0];
            let lane = if self.job.is_managed() { Lane::launch(plan) } else { first.beside(Work::Launch(plan)) };
            self.schedule.echo.0.push(lane);
        }
        Ok(())
    }

    /// A plan that sends the source to each of `receivers`, and receives each target from its sender.
    fn commit<'a>(
        &self,
        group: Group,
        receivers: impl Iterator<Item = u32>,
        targets: impl Iterator<Item = (u32, &'a Buffer)>,
    ) -> Result<Plan> {
        let plan = group.plan()?;
        for receiver in receivers {
            plan.send_each(&self.held.source()?.transfers, receiver)?;
        }
        for (sender, target) in targets {
            if self.job.cast.is_some() {
                plan.recv_each_cast(&target.transfers, sender)?;
            } else {
                plan.recv_each(&target.transfers, sender)?;
            }
        }
        plan.commit()?;
        Ok(plan)
    }

    /// Returns when its part of the phase started and ended.
    pub fn run(&mut self, phase: Phase) -> Result<Range<Duration>> {
        self.meet()?;
        let start = rdt::now();
        self.schedule.run(&self.job, phase, self.held.bytes, !self.held.targets.is_empty())?;
        Ok(start..rdt::now())
    }

    /// The leader hears from all its peers, and then lets them go. Calls alone would reach them further apart
    /// than a short phase lasts.
    fn meet(&self) -> Result<()> {
        let Some((token, stream)) = &self.token else { return Ok(()) };
        let hear = || self.peers.values().try_for_each(|peer| stream.recv(token, peer));
        let say = || self.peers.values().try_for_each(|peer| stream.send(token, peer));
        if self.job.leads(self.worker) { hear().and_then(|()| say()) } else { say().and_then(|()| hear()) }?;
        stream.synchronize()
    }

    /// Fills the targets that a phase writes with what nobody sends.
    pub fn spoil(&self, phase: Phase) -> Result<()> {
        self.reached(phase).try_for_each(|(peer, target)| target.fill(!self.held.seed(*peer, 0)))
    }

    pub fn count_wrong(&self, phase: Phase) -> Result<u64> {
        self.reached(phase).map(|(peer, target)| Ok(u64::from(!target.holds(self.held.contents[peer])?))).sum()
    }

    /// The targets that a phase writes, each with its sender.
    fn reached(&self, phase: Phase) -> impl Iterator<Item = (&u32, &Buffer)> {
        let (held, count) = (&self.held, self.job.targets_reached(phase));
        let forth = held.targets.iter().flat_map(move |(peer, all)| all[..count].iter().map(move |one| (peer, one)));
        let back = held.echoes.iter().filter(move |_| phase == Phase::Latency);
        forth.chain(back)
    }

    pub fn release(&mut self) -> Result<()> {
        self.schedule = Schedule::default();
        let Buffers { source, targets, echoes, .. } = std::mem::take(&mut self.held);
        targets.into_values().flatten().chain(echoes.into_values()).chain(source).try_for_each(Buffer::release)
    }
}
