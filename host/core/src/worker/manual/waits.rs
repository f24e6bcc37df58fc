//! What the manual streams wait for: in the words of a deadlock's finding, and as a part of each actor's [`Waits`].

use alloc::collections::BTreeMap;
use alloc::string::ToString;

use super::streams::Command;
use crate::actor_state::Awaited;
use crate::id::{ActorId, OpId, StreamKey};
use crate::waits::{LaunchStage, Need, Needs, Waits};
use crate::worker::Worker;
use crate::worker::state::ops::About;

pub(in crate::worker) enum StreamWait {
    Op(OpId),
    Other(Awaited),
}

impl Worker {
    pub(in crate::worker) fn stream_awaits(&self, key: StreamKey) -> StreamWait {
        let stream = self.manual.streams.get(&key).filter(|it| !it.steps.is_empty() && !it.has_work_on_device());
        let Some(stream) = stream else { return StreamWait::Other(Awaited::Stream) };
        if let Some(running) = self.manual.full_device.ahead_of(stream.actor, key) {
            return self.stream_awaits(running);
        }
        let step = &stream.steps[0];
        StreamWait::Other(match step.command {
            Command::Wait(op) => return StreamWait::Op(op),
            Command::Send(peer, _) => Awaited::Send(peer, step.operation.site.place.to_string()),
            Command::Recv(peer, _) => Awaited::Recv(peer, step.operation.site.place.to_string()),
            Command::Launch(launch) => self.launch_awaits(launch),
            Command::RemoteAccess { owner, .. } | Command::Signal { owner, .. } => Awaited::Transfer(owner),
            Command::Work(..) | Command::Event(_) => Awaited::Stream,
        })
    }

    /// Adds the streams that may be stuck to their actors' waits, which have their launches already.
    pub(in crate::worker) fn describe_streams(&self, found: &mut BTreeMap<ActorId, Waits>) {
        for (&key, stream) in &self.manual.streams {
            let (Some(waits), Some(head)) = (found.get_mut(&stream.actor), stream.steps.front()) else { continue };
            // Work that is still on the device may fail, and a failed stream ends its steps at once.
            if stream.will_fail || matches!(self.stream_awaits(key), StreamWait::Other(Awaited::Stream)) {
                continue;
            }
            let running = self.manual.full_device.ahead_of(stream.actor, key);
            let needs = match (running, &head.command) {
                (Some(running), _) => Needs::all([Need::Stream(running)]),
                (None, &Command::Send(peer, number)) => Needs::all([Need::Recv(peer, number)]),
                (None, &Command::Recv(peer, number)) => Needs::all([Need::Send(peer, number)]),
                (None, &Command::Launch(launch)) => Needs::all([Need::Launch(launch.group, launch.number)]),
                (None, &Command::Wait(op)) => match self.ops[op].about {
                    About::Event(_) => Needs::all([self.need_of(op)]),
                    // The guest can end any other op by an abort.
                    _ => Needs::any([self.need_of(op), Need::Guest(stream.actor)]),
                },
                (None, _) => continue,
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
