//! Rule 1: what a two-sided transport matches is the send and the receive of one transfer.

use rdt_core::work::Work;

use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker;

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        match event {
            Event::Matched(Work::Send(one), Work::Receive(other))
            | Event::Matched(Work::Receive(one), Work::Send(other)) => {
                require!(
                    one.id == other.id,
                    "between {} and {}, a send met another transfer's receive",
                    context.at,
                    one.peer
                );
            }
            Event::Matched(Work::Send(one), Work::Send(_)) | Event::Matched(Work::Receive(one), Work::Receive(_)) => {
                return Err(format!("{} and {} both wait to send, or both to receive", context.at, one.peer));
            }
            _ => {}
        }
        Ok(())
    }
}
