//! What the manual streams wait for, as a part of each actor's [`Waits`].

use alloc::collections::BTreeMap;

use super::Manual;
use super::streams::Command;
use crate::actor_state::Awaited;
use crate::id::ActorId;
use crate::waits::{LaunchStage, Need, Needs, Waits};
use crate::worker::Worker;
use crate::worker::state::ops::About;

impl Manual {
    /// How many sends to each peer the actor has queued, and how many receives.
    pub fn channel_counts(&self, actor: ActorId) -> BTreeMap<ActorId, [u64; 2]> {
        let channels = self.channels.range((actor, ActorId(0))..=(actor, ActorId(u64::MAX)));
        channels.map(|(&(_, peer), channel)| (peer, [channel.sends, channel.recvs])).collect()
    }
}

impl Worker {
    /// Adds the streams that may be stuck to their actors' waits, which have their launches already.
    pub(in crate::worker) fn describe_streams(&self, found: &mut BTreeMap<ActorId, Waits>) {
        for (&key, stream) in &self.manual.streams {
            let (Some(waits), Some(head)) = (found.get_mut(&stream.actor), stream.steps.front()) else { continue };
            // Work that is still on the device may fail, and a failed stream ends its steps at once.
            if stream.will_fail || self.stream_awaits(key) == Err(Awaited::Stream) {
                continue;
            }
            let running = self.manual.full_device.ahead_of(stream.actor, key);
            let needs = match head.command {
                _ if let Some(running) = running => Needs::all([Need::Stream(running)]),
                Command::Send(peer, number) => Needs::all([Need::Recv(peer, number)]),
                Command::Recv(peer, number) => Needs::all([Need::Send(peer, number)]),
                Command::Launch(launch) => Needs::all([Need::Launch(launch.group, launch.number)]),
                Command::Wait(op) if matches!(self.ops[op].about, About::Event(_)) => Needs::all([self.need_of(op)]),
                // The guest can end any other op by an abort.
                Command::Wait(op) => Needs::any([self.need_of(op), Need::Guest(stream.actor)]),
                _ => continue,
            };
            if needs.of.contains(&Need::Unknown) {
                continue;
            }
            waits.streams.insert(key, (head.operation.step, needs));
            for step in stream.steps.iter().skip(usize::from(running.is_none())) {
                match step.command {
                    Command::Send(peer, number) => _ = waits.behind.insert(Need::Send(peer, number), key),
                    Command::Recv(peer, number) => _ = waits.behind.insert(Need::Recv(peer, number), key),
                    Command::Launch(launch) => {
                        if let Some(launch) = waits.launches.get_mut(&(launch.group, launch.number)) {
                            launch.stage = LaunchStage::Behind(Need::Stream(key));
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}
