//! The actor. It does as it is told, and panics at a wrong byte or a call out of order.

use std::collections::{BTreeMap, VecDeque};
use std::hint::black_box;
use std::time::Duration;

use rdt::faults::Gate;
use rdt::manual::Signal;
use rdt::{Checksum, Error, PutOptions, Ref, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::collecting;
use crate::contents::{Contents, JUNK, Layout, check_zeros};
use crate::launching::{Part, Script};
use crate::lending::{Loan, Offer};
use crate::receiving::Way;

/// How many tensors an actor holds on to, to see whether late bytes land in them.
const KEPT: usize = 2;

pub type Micros = u32;

pub fn micros(amount: Micros) -> Duration {
    Duration::from_micros(amount.into())
}

/// One actor from its spawn to its death. The driver is 0.
pub type Life = usize;

/// A call's caller, its callee, and a number that grows with each call of that caller.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ticket(pub Life, pub Life, pub usize);

#[derive(Clone, Serialize, Deserialize)]
pub struct Address(pub NodeHandle, pub Life);

/// A ref to a tensor, or to an object that holds one.
#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    Direct(Ref<Tensor>),
    Nested(Ref<Ref<Tensor>>),
}

impl Source {
    fn open(self) -> Result<Ref<Tensor>> {
        match self {
            Self::Direct(object) => Ok(object),
            Self::Nested(envelope) => envelope.get(),
        }
    }
}

/// What comes between a tensor's allocation and its fill.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Prelude {
    Nothing,
    CheckZeros,
    Compute(Micros),
}

pub struct Node {
    life: Life,
    /// The number of each caller's latest call.
    latest: BTreeMap<Life, usize>,
    calls_made: usize,
    kept: VecDeque<(Tensor, Contents)>,
    /// The last tensor that was put with no copy.
    shared: Option<(Tensor, Contents, Ref<Tensor>)>,
    /// The pages that it has lent, oldest first.
    loans: VecDeque<Loan>,
}

#[rdt::actor]
impl Node {
    pub fn new(life: Life) -> Self {
        Self {
            life,
            latest: BTreeMap::new(),
            calls_made: 0,
            kept: VecDeque::new(),
            shared: None,
            loans: VecDeque::new(),
        }
    }

    pub fn pool_size(&mut self, ticket: Ticket) -> Result<u64> {
        self.enter(ticket).map(|()| rdt::memory_limit())
    }

    pub fn ping(&mut self, ticket: Ticket) -> Result<()> {
        self.enter(ticket)
    }

    pub fn nap(&mut self, ticket: Ticket, length: Micros) -> Result<()> {
        self.enter(ticket)?;
        rdt::sleep(micros(length))
    }

    /// Stays out of the host for a while.
    pub fn spin(&mut self, ticket: Ticket, turns: u32) -> Result<()> {
        self.enter(ticket)?;
        (0..turns).for_each(|turn| _ = black_box(turn));
        give_up_if_cancelled()
    }

    /// Queues device work, and waits for ever.
    pub fn hang(&mut self, ticket: Ticket, contents: Contents, busy: Micros) -> Result<()> {
        let _held = self.make(ticket, contents, Layout::Plain, Prelude::Compute(busy))?;
        rdt::sleep(Duration::MAX)
    }

    pub fn make(&mut self, ticket: Ticket, contents: Contents, layout: Layout, prelude: Prelude) -> Result<Tensor> {
        self.enter(ticket)?;
        let tensor = layout.allocate(contents.width)?;
        match prelude {
            Prelude::Nothing => {}
            Prelude::CheckZeros => check_zeros(&tensor, contents.width)?,
            Prelude::Compute(busy) => rdt::compute(micros(busy))?,
        }
        tensor.fill(contents.seed, 0)?;
        Ok(tensor)
    }

    /// Puts a tensor, and then writes to it. That must fail, or else leave the snapshot alone.
    pub fn put(
        &mut self,
        ticket: Ticket,
        contents: Contents,
        layout: Layout,
        prelude: Prelude,
        copy: bool,
    ) -> Result<Ref<Tensor>> {
        let tensor = self.make(ticket, contents, layout, prelude)?;
        let object = rdt::put_with(&tensor, PutOptions::new().copy(copy))?;
        let write = tensor.fill(JUNK, 0);
        if copy {
            write?;
        } else {
            assert!(write.is_err_and(|error| error.kind() == "shared"), "a live object was not `shared`");
            self.shared = Some((tensor, contents, object.clone()));
        }
        Ok(object)
    }

    /// Frees the object that `put` shared, and overwrites its bytes if their readers finish in time.
    pub fn reclaim(&mut self, ticket: Ticket, contents: Contents, patience: Micros) -> Result<()> {
        self.enter(ticket)?;
        let Some((tensor, _, object)) = self.shared.take_if(|shared| shared.1 == contents) else { return Ok(()) };
        // A maker that gets its own object holds a view of these very bytes.
        self.kept.retain(|kept| kept.1 != contents);
        object.free();
        // A reader may be queued behind a call that waits for this actor.
        match tensor.freed()?.wait_timeout(micros(patience)) {
            Err(error) if error.kind() == "timeout" => Ok(()),
            outcome => outcome.and_then(|()| tensor.fill(JUNK, 0)),
        }
    }

    pub fn check(&mut self, ticket: Ticket, contents: Contents, tensor: Tensor) -> Result<()> {
        self.enter(ticket)?;
        contents.check(&tensor)
    }

    /// Makes a new object of a tensor that it has received.
    pub fn relay(&mut self, ticket: Ticket, contents: Contents, tensor: Tensor) -> Result<Tensor> {
        self.check(ticket, contents, tensor.clone()).map(|()| tensor)
    }

    pub fn checksum(&mut self, ticket: Ticket, contents: Contents, tensor: Tensor) -> Result<Checksum> {
        self.relay(ticket, contents, tensor)?.checksum()
    }

    pub fn receive(&mut self, ticket: Ticket, contents: Contents, source: Source, way: Way) -> Result<()> {
        self.enter(ticket)?;
        let (tensor, contents) = way.receive(source.open()?, contents, spare_seed(ticket))?;
        self.keep(tensor, contents)
    }

    pub fn hand_on(&mut self, ticket: Ticket, source: Source) -> Result<Ref<Tensor>> {
        self.enter(ticket)?;
        source.open()
    }

    /// Has another actor check an object, and returns the ref of that call.
    pub fn forward(&mut self, ticket: Ticket, contents: Contents, source: Source, to: Address) -> Result<Ref<()>> {
        self.enter(ticket)?;
        let checked = to.0.check(self.ticket_for(&to), contents, source.open()?)?;
        // This call waits for no argument, and still must not overtake.
        to.0.ping(self.ticket_for(&to))?;
        Ok(checked)
    }

    /// Sends a tensor whose fill is behind a gate, lets go of it, and fills another of its size.
    pub fn send(&mut self, ticket: Ticket, contents: Contents, hold: Micros, to: Address) -> Result<Ref<()>> {
        self.enter(ticket)?;
        let (tensor, gate) = (Layout::Plain.allocate(contents.width)?, Gate::close()?);
        tensor.fill(contents.seed, 0)?;
        let checked = to.0.check(self.ticket_for(&to), contents, tensor)?;
        rdt::sleep(micros(hold))?;
        drop(gate);

        let (next, seed) = (Layout::Plain.allocate(contents.width)?, spare_seed(ticket));
        next.fill(seed, 0)?;
        self.keep(next, Contents { seed, ..contents })?;
        Ok(checked)
    }

    /// Takes part in a group's commits and launches.
    pub fn play(&mut self, ticket: Ticket, script: Script, part: Part) -> Result<()> {
        self.enter(ticket)?;
        let (tensor, contents) = script.play(&part, spare_seed(ticket))?;
        self.keep(tensor, contents)
    }

    /// Takes part in a group's collectives.
    pub fn collect(&mut self, ticket: Ticket, script: collecting::Script, part: Part) -> Result<()> {
        self.enter(ticket)?;
        let (tensor, contents) = script.play(&part, spare_seed(ticket))?;
        self.keep(tensor, contents)
    }

    pub fn make_signal(&mut self, ticket: Ticket) -> Result<Signal> {
        self.enter(ticket)?;
        Signal::new()
    }

    pub fn lend(&mut self, ticket: Ticket, contents: Contents, revoked: Signal, term: Micros) -> Result<Offer> {
        self.enter(ticket)?;
        let (loan, offer) = Loan::begin(contents, revoked, term)?;
        self.loans.push_back(loan);
        Ok(offer)
    }

    pub fn read_page(&mut self, ticket: Ticket, offer: Offer) -> Result<()> {
        self.enter(ticket)?;
        offer.borrow()
    }

    /// Ends the loans that can be ended. Only the newest is waited for.
    pub fn recall(&mut self, ticket: Ticket, patience: Micros) -> Result<()> {
        self.enter(ticket)?;
        for left in (0..self.loans.len()).rev() {
            let mut loan = self.loans.pop_front().expect("the loans were counted");
            let is_over = loan.recall(if left == 0 { patience } else { 0 })?;
            if !is_over {
                self.loans.push_back(loan);
            }
        }
        Ok(())
    }

    /// Checks all that it has kept, and lets go of everything.
    pub fn clear(&mut self, ticket: Ticket) -> Result<()> {
        self.enter(ticket)?;
        self.shared = None;
        self.kept.drain(..).try_for_each(|(tensor, contents)| contents.check(&tensor))
    }

    /// A call that fails before it starts leaves a gap in the numbers, but none may come late or twice.
    fn enter(&mut self, Ticket(caller, callee, number): Ticket) -> Result<()> {
        assert!(callee == self.life, "call {number} was for life {callee}, but reached life {}", self.life);
        if let Some(latest) = self.latest.insert(caller, number) {
            assert!(latest < number, "call {number} of life {caller} ran after its call {latest}");
        }
        give_up_if_cancelled()
    }

    fn ticket_for(&mut self, callee: &Address) -> Ticket {
        self.calls_made += 1;
        Ticket(self.life, callee.1, self.calls_made)
    }

    fn keep(&mut self, tensor: Tensor, contents: Contents) -> Result<()> {
        self.kept.push_back((tensor, contents));
        let excess = self.kept.len().saturating_sub(KEPT);
        self.kept.drain(..excess).try_for_each(|(tensor, contents)| contents.check(&tensor))
    }
}

/// The driver knows whether this call was the one that it cancelled.
fn give_up_if_cancelled() -> Result<()> {
    if rdt::cancelled() { Err(Error::new("cancelled", "the call saw that it was cancelled")) } else { Ok(()) }
}

/// A seed that no object has, and no other call.
fn spare_seed(Ticket(_, _, number): Ticket) -> u64 {
    (number as u64 + 1) << 32
}
