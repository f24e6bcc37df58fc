//! Rule 1: what a two-sided transport matches is the send and the receive of one transfer.

use rdt_core::work::Work;

use super::{Scene, Verdict, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker;

impl Checker {
    #[inline]
    pub fn see(&mut self, scene: &mut Scene<'_>, event: Event<'_>) -> Verdict {
        match event {
            Event::Met(Work::Send(one), Work::Receive(other)) | Event::Met(Work::Receive(one), Work::Send(other)) => {
                require!(
                    one.id == other.id,
                    "between {} and {}, a send met another transfer's receive",
                    scene.at,
                    one.peer
                );
            }
            Event::Met(Work::Send(one), Work::Send(_)) | Event::Met(Work::Receive(one), Work::Receive(_)) => {
                return Err(format!("{} and {} both wait to send, or both to receive", scene.at, one.peer));
            }
            _ => {}
        }
        Ok(())
    }
}
