//! Rule 10: a worker sends, and answers pings, as soon as it is asked, whatever its guests are doing.

use rdt_core::message::{ToCoordinator, ToWorker};
use rdt_core::trace::Note;
use rdt_core::work::Work;

use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    /// What the worker whose step this is has yet to do.
    owed: Option<&'static str>,
}

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        match event {
            Event::Received(ToWorker::Send(..)) => self.owed = Some("a send"),
            Event::Received(ToWorker::Ping) => self.owed = Some("the answer to a ping"),
            Event::Submitted(_, _, Work::Send(_))
            | Event::Traced(Note::AwaitsTurn)
            | Event::Sent(ToCoordinator::Pong) => self.owed = None,
            Event::ActionsDone => {
                require!(self.owed.is_none(), "{} put off {}", context.at, self.owed.unwrap_or_default())
            }
            _ => {}
        }
        Ok(())
    }
}
