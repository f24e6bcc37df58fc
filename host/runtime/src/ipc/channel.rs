//! Ordered messages of any size between two processes. Sending never blocks.
//!
//! A channel is a ring each way in shared memory.

use std::sync::Arc;

use rdt_transport::framing::Buffer;
use rdt_transport::mapping::Mapping;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ipc::ring::Ring;
use crate::ipc::waker::Waker;

#[derive(Debug)]
pub(crate) struct ShmChannel {
    outgoing: Ring,
    incoming: Ring,
    other: Waker,
    unsent: Buffer,
    received: Buffer,
    has_received: bool,
}

impl ShmChannel {
    pub const BYTES: usize = 2 * Ring::BYTES;

    /// One of the two ends is the `first`. `other` wakes the process at the far end.
    pub fn new(mapping: Mapping, first: bool, other: Waker) -> Self {
        let mapping = Arc::new(mapping);
        let [outgoing, incoming] =
            [first, !first].map(|upper| Ring::new(mapping.clone(), usize::from(upper) * Ring::BYTES));
        Self { outgoing, incoming, other, unsent: Buffer::default(), received: Buffer::default(), has_received: false }
    }

    /// Adds a message to the next [`Self::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        self.unsent.push(message);
    }

    /// Writes what fits. The other end wakes this one when there is room for the rest.
    pub fn flush(&mut self) {
        if self.write() {
            self.other.wake();
        }
    }

    /// The same for another end that watches [`Self::has_unread`] whenever it polls.
    pub fn flush_to_watcher(&mut self) {
        if self.write() {
            self.other.wake_unless_polling();
        }
    }

    /// Returns whether it wrote anything.
    fn write(&mut self) -> bool {
        if self.backlog() == 0 {
            return false;
        }
        let written = self.outgoing.write(self.unsent.rest());
        self.unsent.consume(written);
        written > 0
    }

    pub fn has_unread(&self) -> bool {
        self.incoming.has_unread()
    }

    /// The bytes that wait for room.
    pub fn backlog(&self) -> usize {
        self.unsent.rest().len()
    }

    /// Takes in what has arrived, which is at most a ring's worth, so a flood cannot keep the reader here.
    pub fn fill(&mut self) {
        if self.incoming.read(&mut self.received.bytes) {
            self.other.wake();
        }
    }

    /// The next whole message that [`Self::fill`] has taken in.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let message = self.received.pop()?;
        self.has_received = true;
        Some(message)
    }

    /// Whether any message has come so far.
    pub fn has_received(&self) -> bool {
        self.has_received
    }
}

#[cfg(test)]
mod tests {
    use crate::ipc::segment::Segment;

    #[test]
    fn messages_larger_than_the_ring_arrive_in_order_with_both_ends_asleep_between_turns() {
        let near = Segment::create().unwrap();
        near.make_room(65535).unwrap();
        let far = Segment::join(near.file(), 65535).unwrap();
        let mut sender = near.channel(65535).unwrap();
        let sender_waker = near.own_waker().unwrap();
        let mut receiver = far.channel(0).unwrap();
        let receiver_waker = far.own_waker().unwrap();
        let message = |number: usize| number.to_string().repeat(number.pow(3) % 300_007 / (1 + number % 50));

        let sending = std::thread::spawn(move || {
            for number in 0..3000 {
                sender.send(&message(number));
                sender.flush_to_watcher();
                while sender.backlog() > 0 {
                    sender_waker.wait(&|| false, None);
                    sender.flush();
                }
            }
        });
        let mut next = 0;
        while next < 3000 {
            receiver_waker.wait(&|| receiver.has_unread(), None);
            receiver.fill();
            while let Some(text) = receiver.receive::<String>() {
                assert!(text == message(next), "message {next} is wrong");
                next += 1;
            }
        }
        sending.join().unwrap();
    }
}
