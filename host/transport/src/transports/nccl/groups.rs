//! NCCL's own collectives, on a communicator for each group.
//!
//! The dispatcher gives one thread one collective at a time, in its turn among the worker's halves. The coordinator
//! decides whether it has succeeded everywhere, and when a communicator is to be closed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use parking_lot::Mutex;
use rdt_core::work::{CommunicatorId, NcclCollective};
use rdt_core::{Kind, Result};

use super::communicator::{self, Communicator, Id, Settings};
use super::dispatcher::{Command, pause_after};
use super::launcher::DESCRIPTORS;
use super::pair::Method;
use crate::devices::Stream;
use crate::devices::cuda::device::Shared;
use crate::devices::cuda::stream::CudaStream;
use crate::net::rpc::RpcEndpoint;
use crate::os::ulimit;
use crate::transports::Collective;

/// What several threads know of a communicator.
#[derive(Default)]
pub(super) struct Entry {
    /// Rank 0's worker makes it, for whoever asks first.
    id: Mutex<Option<Id>>,
    pub is_closed: AtomicBool,
}

/// A closed one stays, so that a member that is late cannot have a new id made for it.
#[derive(Default)]
pub(super) struct Entries(Mutex<BTreeMap<CommunicatorId, Arc<Entry>>>);

impl Entries {
    pub fn get(&self, communicator: CommunicatorId) -> Arc<Entry> {
        self.0.lock().entry(communicator).or_default().clone()
    }
}

impl Entry {
    pub fn check_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(Kind::Device.error("the group's communicator was aborted"));
        }
        Ok(())
    }

    pub fn id(&self, card: &Shared) -> Result<Id> {
        self.check_open()?;
        let mut id = self.id.lock();
        card.context.enter()?;
        let made = id.map_or_else(communicator::new_id, Ok)?;
        Ok(*id.insert(made))
    }
}

pub(super) enum Job {
    Run(Collective),
    /// Its entry has been marked.
    Close(CommunicatorId),
}

/// The communicator is dropped first, which lets the stream drain.
struct Open {
    communicator: Option<Communicator>,
    stream: CudaStream,
}

pub(super) struct Groups {
    pub rpc: RpcEndpoint,
    pub card: Arc<Shared>,
    pub entries: Arc<Entries>,
    /// The most that a kernel may have.
    pub blocks: u32,
}

impl Groups {
    pub fn start(self, dispatcher: mpsc::Sender<Command>) -> mpsc::Sender<Job> {
        let (sender, jobs) = mpsc::channel();
        super::spawn("nccl-groups", move || {
            let mut open = BTreeMap::new();
            for job in jobs {
                match job {
                    Job::Close(communicator) => self.close(open.remove(&communicator)),
                    Job::Run(collective) => {
                        let result = self.run(&mut open, &collective);
                        _ = dispatcher.send(Command::CollectiveEnded(collective, result));
                    }
                }
            }
        });
        sender
    }

    /// Blocks until none of its work can still run.
    fn close(&self, open: Option<Open>) {
        self.card.context.free(|| {
            drop(open);
            Ok(())
        });
    }

    fn run(&self, all: &mut BTreeMap<CommunicatorId, Open>, collective: &Collective) -> Result<()> {
        let entry = self.entries.get(collective.communicator);
        let mut open = all.remove(&collective.communicator);
        let result = self.try_to_run(&mut open, &entry, collective);
        match open {
            Some(open) if result.is_ok() => _ = all.insert(collective.communicator, open),
            open => {
                entry.is_closed.store(true, Ordering::SeqCst);
                self.close(open);
            }
        }
        result
    }

    fn try_to_run(&self, open: &mut Option<Open>, entry: &Entry, collective: &Collective) -> Result<()> {
        entry.check_open()?;
        self.card.context.enter()?;
        let part = &*collective.part;
        self.card.pool.check(part.input.end.max(part.output.end))?;
        let Open { communicator, stream } = match open {
            Some(open) => open,
            None => {
                ulimit::require_descriptors("NCCL", DESCRIPTORS)?;
                let open = open.insert(Open { communicator: None, stream: CudaStream::new(self.card.clone())? });
                self.join(&mut open.communicator, entry, collective.communicator, part)?;
                open
            }
        };
        let communicator = communicator.as_mut().expect("a communicator that has been joined exists");
        poll(entry, || communicator.is_ready())?;
        communicator.collective(part, self.card.pool.base, stream.queue())?;
        poll(entry, || communicator.is_ready())?;
        stream.mark()?;
        // An event also fires after an error, so that is looked for after it.
        poll(entry, || {
            let has_fired = stream.passed()?;
            communicator.is_ready().map(|_| has_fired)
        })
    }

    fn join(
        &self,
        place: &mut Option<Communicator>,
        entry: &Entry,
        name: CommunicatorId,
        part: &NcclCollective,
    ) -> Result<()> {
        let id = if part.rank == 0 {
            entry.id(&self.card)?
        } else {
            let bytes: Vec<u8> = self.rpc.call(part.workers[0], &Method::GroupId(name), &entry.is_closed)?.read();
            bytes.try_into().expect("both ends are the same binary")
        };
        let settings = Settings { blocking: false, blocks: Some(self.blocks), by_sockets: false };
        Communicator::join(place, &id, (part.rank, part.workers.len() as u32), settings)
    }
}

/// Asks until the answer is yes, or the communicator is closed.
fn poll(entry: &Entry, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        entry.check_open()?;
        std::thread::sleep(pause_after(start.elapsed()));
        std::thread::yield_now();
    }
    Ok(())
}
