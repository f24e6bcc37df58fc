//! Whether some actor could yet break a deadlock, by a cancel, a kill or an abort.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::partial_deadlock::{Present, Survey};
use super::wait_graph::{Facts, Node, Stuck};
use crate::id::ActorId;
use crate::waits::Guest;

impl Present<'_> {
    /// Whether an actor that can go on has a way to one of these nodes: a handle of its actor or a ref of a call to
    /// that, which it may have to get from another actor or an object, or a place in the group of a launch.
    pub fn can_break(&self, survey: &Survey, held_up: &Stuck, nodes: &[Node]) -> bool {
        let coordinator = self.coordinator;
        let targets = BTreeSet::from_iter(nodes.iter().map(|node| node.actor()));
        let groups = BTreeSet::from_iter(nodes.iter().filter_map(|node| match *node {
            Node::Launch(_, group, _) => Some(group),
            _ => None,
        }));
        let members = BTreeSet::from_iter(groups.into_iter().filter_map(|group| self.members(group)).flatten());
        let mut actors = self.active_actors(held_up);
        // Anybody can look a name up, but only a timer gives a reason to do so.
        if targets.iter().any(|actor| coordinator.actors.instances[actor].named)
            && actors.iter().any(|actor| survey.timer_users.contains(actor))
        {
            return true;
        }

        let (mut seen_actors, mut seen_objects) = (BTreeSet::new(), BTreeSet::new());
        let mut objects = Vec::new();
        loop {
            if let Some(actor) = actors.pop().map(|actor| coordinator.actors.latest(actor).address.id) {
                if targets.contains(&actor) || members.contains(&actor) && !held_up.contains(Node::Guest(actor)) {
                    return true;
                }
                if !held_up.contains(Node::Guest(actor))
                    && seen_actors.insert(actor)
                    && let Some(handles) = survey.handles.get(&actor)
                {
                    actors.extend(&handles.actors);
                    objects.extend(handles.objects.iter().copied());
                }
            } else if let Some(object) = objects.pop() {
                actors.extend(self.call(object).map(|call| call.callee).filter(|callee| targets.contains(callee)));
                if let Some(made) = coordinator.directory.made_object(object).filter(|_| seen_objects.insert(object)) {
                    actors.extend(made.actors.iter().map(|address| address.id));
                    objects.extend(&made.refs);
                }
            } else {
                return false;
            }
        }
    }

    /// Those that are in a call or have one coming, and are not held up. A call that is in flight has passed through
    /// here, or else its caller's own call has not ended.
    fn active_actors(&self, held_up: &Stuck) -> Vec<ActorId> {
        let mut active = BTreeSet::new();
        for (&actor, instance) in &self.coordinator.actors.instances {
            if instance.death.is_none() && self.waits(actor).is_none_or(|waits| waits.guest != Guest::Idle) {
                active.insert(actor);
            }
        }
        for (object, call) in self.coordinator.directory.open_calls() {
            let Some(waits) = self.waits(call.callee) else { continue };
            let held = waits.held_calls.get(&call.caller).filter(|held| held.first <= object);
            if held.is_none_or(|held| !held_up.contains(Node::HeldCall(call.callee, held.first))) {
                active.insert(call.callee);
            }
        }
        active.into_iter().filter(|&actor| !held_up.contains(Node::Guest(actor))).collect()
    }
}
