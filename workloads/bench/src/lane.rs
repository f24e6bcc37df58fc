//! One end of a link, a node's side of a plan, or a member's collectives, with room for one iteration in flight.

use std::rc::Rc;

use rdt::manual::Stream;
use rdt::{Actor, Group, Op, Plan, Ref, Result, Tensor};

use crate::buffer::Window;
use crate::member::Call;

pub enum Lane {
    Fetch { object: Ref<Vec<Tensor>>, targets: Vec<Tensor>, casts: bool, in_flight: Option<Op<Vec<Tensor>>> },
    Calls { group: Group, calls: Vec<Call>, in_flight: Vec<Op> },
    Launch { plan: Plan, in_flight: Option<Op> },
    Manual { work: Work, stream: Rc<Stream>, in_flight: bool },
}

/// What an iteration queues. The far end of a one-sided transfer is one range, so those go piece by piece.
pub enum Work {
    Send(Vec<Tensor>, Actor),
    Receive(Vec<Tensor>, Actor),
    Read(Vec<Tensor>, Rc<Window>),
    Write(Rc<[Tensor]>, Window),
    Launch(Plan),
}

impl Lane {
    pub fn fetch(object: Ref<Vec<Tensor>>, targets: Vec<Tensor>, casts: bool) -> Self {
        Self::Fetch { object, targets, casts, in_flight: None }
    }

    pub fn calls(group: Group, calls: Vec<Call>) -> Self {
        Self::Calls { group, calls, in_flight: Vec::new() }
    }

    pub fn launch(plan: Plan) -> Self {
        Self::Launch { plan, in_flight: None }
    }

    pub fn manual(work: Work) -> Result<Self> {
        Ok(Self::Manual { work, stream: Rc::new(Stream::new()?), in_flight: false })
    }

    /// Other work on the same stream.
    pub fn beside(&self, work: Work) -> Self {
        let Self::Manual { stream, .. } = self else { unreachable!("only the manual level has streams") };
        Self::Manual { work, stream: stream.clone(), in_flight: false }
    }

    /// Starts an iteration, once the last has ended.
    pub fn start(&mut self) -> Result<()> {
        self.finish().and_then(|()| self.queue())
    }

    fn queue(&mut self) -> Result<()> {
        match self {
            Self::Fetch { object, targets, casts: false, in_flight } => *in_flight = Some(object.fetch_into(targets)?),
            Self::Fetch { object, targets, casts: true, in_flight } => *in_flight = Some(object.fetch_cast(targets)?),
            Self::Calls { group, calls, in_flight } => {
                for call in calls {
                    in_flight.push(call.start(*group)?);
                }
            }
            Self::Launch { plan, in_flight } => *in_flight = Some(plan.launch()?),
            Self::Manual { work, stream, in_flight } => {
                work.queue(stream)?;
                *in_flight = true;
            }
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        match self {
            Self::Fetch { in_flight, .. } => in_flight.take().map_or(Ok(()), |op| op.wait()),
            Self::Calls { in_flight, .. } => in_flight.drain(..).try_for_each(|op| op.wait()),
            Self::Launch { in_flight, .. } => in_flight.take().map_or(Ok(()), |op| op.wait()),
            Self::Manual { stream, in_flight, .. } => {
                if std::mem::take(in_flight) {
                    stream.synchronize()?;
                }
                Ok(())
            }
        }
    }
}

impl Work {
    fn queue(&self, stream: &Stream) -> Result<()> {
        match self {
            Self::Send(views, peer) => views.iter().try_for_each(|view| stream.send(view, peer)),
            Self::Receive(views, peer) => views.iter().try_for_each(|view| stream.recv(view, peer)),
            Self::Read(pieces, far) => {
                pieces.iter().zip(&far.offsets).try_for_each(|(view, &at)| stream.read_remote(view, &far.region, at))
            }
            Self::Write(pieces, far) => {
                pieces.iter().zip(&far.offsets).try_for_each(|(view, &at)| stream.write_remote(view, &far.region, at))
            }
            Self::Launch(plan) => stream.launch(plan),
        }
    }
}

/// A lane of each link, which are started together.
#[derive(Default)]
pub struct Turn(pub Vec<Lane>);

impl Turn {
    pub fn start(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Lane::start)
    }

    /// Like `start`, for lanes whose streams keep the order, with no wait.
    pub fn queue(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Lane::queue)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Lane::finish)
    }
}
