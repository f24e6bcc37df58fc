//! The actors and the calls in flight, as the driver sees them. It replaces actors that it finds dead.

use rdt::{Op, Ref, Result, SpawnOptions};
use serde::de::DeserializeOwned;

use crate::model::{CallId, Input, Model};
use crate::node::{Address, Node, NodeHandle, Ticket};

/// A place in the cluster, which one actor after another fills.
pub type Seat = usize;

/// A call that has been made.
pub struct Call<T> {
    pub id: CallId,
    pub result: Ref<T>,
}

/// A call whose end has yet to be judged.
struct Watch {
    call: CallId,
    ended: Op,
    purpose: Purpose,
}

enum Purpose {
    Step,
    /// The call needs nothing but its actor, so if it fails, the actor is dead.
    Probe,
    /// The call returns the ref of another call, which has this number.
    NestedCall(Op<Ref<()>>, CallId),
}

pub struct Cluster {
    pub model: Model,
    seats: Vec<Address>,
    /// Oldest first.
    watches: Vec<Watch>,
}

pub fn name(seat: Seat) -> String {
    format!("node-{seat}")
}

impl Cluster {
    pub fn start(actors: u32) -> Result<Self> {
        let workers = rdt::start_workers(actors)?;
        let mut model = Model::default();
        let seats = (0..actors).map(|index| {
            // `--workers` can put several actors on a worker, and only one can have its slot.
            let options = SpawnOptions::new().worker(index).name(name(index as Seat)).slots((index < workers).into());
            let life = model.spawn();
            Ok(Address(Node::spawn_with(options, life)?, life))
        });
        Ok(Self { seats: seats.collect::<Result<_>>()?, model, watches: Vec::new() })
    }

    pub fn size(&self) -> usize {
        self.seats.len()
    }

    pub fn in_flight(&self) -> usize {
        self.watches.len()
    }

    pub fn address(&self, seat: Seat) -> &Address {
        &self.seats[seat]
    }

    /// Makes a call that the caller will `await_call`.
    pub fn begin<T>(
        &mut self,
        seat: Seat,
        input: Input,
        method: impl FnOnce(&NodeHandle, Ticket) -> Result<Ref<T>>,
    ) -> Result<Call<T>> {
        let Address(node, life) = &self.seats[seat];
        let id = self.model.call(*life, input);
        Ok(Call { id, result: method(node, Ticket(0, *life, id))? })
    }

    /// Waits for a call and judges it. Gives `None` if it failed in a way that is allowed.
    pub fn await_call<T: DeserializeOwned>(&mut self, call: Call<T>) -> Result<Option<T>> {
        let outcome = call.result.get();
        self.model.judge(call.id, outcome.as_ref().err())?;
        Ok(outcome.ok())
    }

    /// Makes a call that `settle` will judge.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        seat: Seat,
        input: Input,
        method: impl FnOnce(&NodeHandle, Ticket) -> Result<Ref<T>>,
    ) -> Result<Call<T>> {
        let call = self.begin(seat, input, method)?;
        self.watch(&call, Purpose::Step)?;
        Ok(call)
    }

    /// Makes a call that calls the actor at `to` in turn. `settle` will judge both.
    pub fn nested_call(
        &mut self,
        [from, to]: [Seat; 2],
        input: Input,
        method: impl FnOnce(&NodeHandle, Ticket, Address) -> Result<Ref<Ref<()>>>,
    ) -> Result<()> {
        let to = self.seats[to].clone();
        let outer = self.begin(from, input, |node, ticket| method(node, ticket, to.clone()))?;
        let (inner, answer) = (self.model.call(to.1, Input::Caller(outer.id)), outer.result.fetch()?);
        self.watches.push(Watch {
            call: outer.id,
            ended: answer.untyped(),
            purpose: Purpose::NestedCall(answer, inner),
        });
        Ok(())
    }

    /// Stops watching a call, so that the driver holds nothing of its object.
    pub fn forget(&mut self, call: CallId) {
        self.watches.retain(|watch| watch.call != call);
    }

    pub fn respawn(&mut self, seat: Seat) -> Result<()> {
        let Address(old, life) = &self.seats[seat];
        let life = self.model.respawn(*life);
        self.seats[seat] = Address(Node::respawn(old, life)?, life);
        Ok(())
    }

    /// Fills a seat on the driver's node, since no actor can be restarted on a node that is lost.
    pub fn bring_home(&mut self, seat: Seat) -> Result<()> {
        let Address(old, life) = &self.seats[seat];
        let life = self.model.respawn(*life);
        drop(old.kill()?);
        self.seats[seat] = Address(Node::spawn_with(SpawnOptions::new().node(0), life)?, life);
        Ok(())
    }

    /// Judges calls as they end, until no more than `in_flight` are left.
    pub fn settle(&mut self, in_flight: usize) -> Result<()> {
        while self.watches.len() > in_flight {
            let ops = self.watches.iter().map(|watch| &watch.ended);
            let mut positions = rdt::wait(ops, self.watches.len() - in_flight, None)?;
            positions.sort_unstable();
            let ended: Vec<_> = positions.into_iter().rev().map(|position| self.watches.remove(position)).collect();
            ended.into_iter().rev().try_for_each(|watch| self.conclude(watch))?;
        }
        Ok(())
    }

    fn conclude(&mut self, Watch { call, ended, purpose }: Watch) -> Result<()> {
        let error = ended.status().err();
        self.model.judge(call, error.as_ref())?;
        let life = self.model.life_of(call);
        let seat = || self.seats.iter().position(|address| address.1 == life);
        match (error, purpose) {
            (None, Purpose::NestedCall(answer, id)) => self.watch(&Call { id, result: answer.get()? }, Purpose::Step),
            (Some(_), Purpose::Probe) => seat().map_or(Ok(()), |seat| self.respawn(seat)),
            (Some(error), _) if matches!(error.kind(), "killed" | "peer-lost") => {
                seat().map_or(Ok(()), |seat| self.probe(seat))
            }
            _ => Ok(()),
        }
    }

    /// Finds out whether the actor itself has died, or only one that it depended on.
    fn probe(&mut self, seat: Seat) -> Result<()> {
        let life = self.seats[seat].1;
        let mut probes = self.watches.iter().filter(|watch| matches!(watch.purpose, Purpose::Probe));
        if probes.any(|probe| self.model.life_of(probe.call) == life) {
            return Ok(());
        }
        let call = self.begin(seat, Input::None, |node, ticket| node.ping(ticket))?;
        self.watch(&call, Purpose::Probe)
    }

    fn watch<T: DeserializeOwned>(&mut self, call: &Call<T>, purpose: Purpose) -> Result<()> {
        self.watches.push(Watch { call: call.id, ended: call.result.meta()?.untyped(), purpose });
        Ok(())
    }
}
