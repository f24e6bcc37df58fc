//! Rule 7, for evictions: a node is evicted only if it has lost touch with another that is still in the run.

use std::collections::BTreeSet;

use rdt_core::cluster::Loss;

use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    /// Each pair is here in both orders.
    out_of_touch: BTreeSet<(u32, u32)>,
}

impl Checker {
    #[inline]
    pub fn observe(&mut self, _: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        match event {
            Event::LostTouch(node, other) => self.out_of_touch.extend([(node, other), (other, node)]),
            Event::NodeLost(node, loss) => {
                if let Loss::Unreachable(other) = loss {
                    require!(
                        self.out_of_touch.contains(&(node, other)),
                        "node {node} was evicted for the sake of node {other}, which it could reach or which was gone"
                    );
                }
                self.out_of_touch.retain(|&(first, second)| first != node && second != node);
            }
            _ => {}
        }
        Ok(())
    }
}
