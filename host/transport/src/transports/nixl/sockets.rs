//! The source's part when NIXL cannot read its memory: it packs what is asked for, and writes it to the receiver.
//!
//! A write moves on only while the receiver asks about it, so one that is frozen keeps no thread here.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::Memory;
use rdt_core::{Result, refuse};
use serde::{Deserialize, Serialize};

use super::agent::{Area, Offer};
use super::agents::{Agents, Lease};
use super::extent::Piece;
use super::request::{Operation, Request};
use super::settings::{Role, Setup};
use crate::devices::Stream;
use crate::transports::lost;

/// The longest that one request waits for its receiver to take the bytes.
const SLICE: Duration = Duration::from_millis(50);

/// What a receiver asks for, again and again until it has arrived.
#[derive(Serialize, Deserialize)]
pub(super) struct Batch {
    /// Counts the receiver's batches from this source, from 1. It has given the earlier ones up.
    pub serial: u64,
    pub inbox: Offer,
    pub memory: Memory,
    pub pieces: Vec<Piece>,
}

struct Write {
    /// Dropped before its agent.
    request: Request,
    lease: Lease,
}

// SAFETY: the request is used only together with its agent, which any one thread may use.
unsafe impl Send for Write {}

/// One receiver's latest batch.
#[derive(Default)]
struct Outbox {
    serial: u64,
    write: Option<Write>,
}

pub(super) struct Outboxes {
    /// `None` for a dead receiver.
    receivers: Mutex<HashMap<WorkerId, Option<Arc<Mutex<Outbox>>>>>,
    writers: Agents,
    /// The idle ones.
    streams: Mutex<HashMap<Memory, Vec<Box<dyn Stream>>>>,
}

impl Outboxes {
    pub fn new() -> Self {
        Self { receivers: Mutex::default(), writers: Agents::new(Role::Initiator), streams: Mutex::default() }
    }

    /// Takes the next step with a batch. Gives whether its pieces are in the inbox.
    pub fn send(&self, receiver: WorkerId, batch: &Batch, setup: &Setup) -> Result<bool> {
        let outbox = self.receivers.lock().entry(receiver).or_insert_with(|| Some(Arc::default())).clone();
        let outbox = outbox.ok_or_else(|| lost(receiver))?;
        let mut outbox = outbox.lock();
        if batch.serial < outbox.serial {
            refuse!(Device, "{receiver} has given this batch up");
        }
        if batch.serial > outbox.serial {
            *outbox = Outbox { serial: batch.serial, write: None };
        }
        let (mut write, mut is_done) = match outbox.write.take() {
            Some(write) => {
                write.lease.agent.enter()?;
                (write, false)
            }
            None => {
                let mut lease = self.writers.take(receiver, setup)?;
                if !lease.agent.knows(&batch.inbox) {
                    // It writes only when asked again: by the time that a frozen source gets to this, the inbox may
                    // be gone and its port another's.
                    lease.agent.connect(&batch.inbox)?;
                    self.writers.give_back(lease);
                    return Ok(false);
                }
                let mut write = self.prepare(lease, batch, setup)?;
                let is_done = write.request.post()?;
                (write, is_done)
            }
        };
        let start = Instant::now();
        while !is_done && start.elapsed() < SLICE {
            is_done = write.request.wait_briefly(start)?;
        }
        if is_done {
            write.lease.agent.keep(write.request);
            self.writers.give_back(write.lease);
        } else {
            outbox.write = Some(write);
        }
        Ok(is_done)
    }

    fn prepare(&self, mut lease: Lease, batch: &Batch, setup: &Setup) -> Result<Write> {
        lease.agent.cover(Area::Stage)?;
        let idle = self.streams.lock().entry(batch.memory).or_default().pop();
        let mut stream = idle.map_or_else(|| setup.devices[&batch.memory].stream(), Ok)?;
        let stage = lease.agent.stage()?;
        let mut len = 0;
        for piece in &batch.pieces {
            len = piece.local + piece.len;
            let into = &mut stage[piece.local as usize..len as usize];
            stream.read(&CopyPlan::contiguous(piece.remote, 0, piece.len), 0, into)?;
        }
        self.streams.lock().entry(batch.memory).or_default().push(stream);
        let whole = [Piece { remote: 0, local: 0, len }];
        // SAFETY: a `Write` drops its request first, and its agent is kept only after success.
        let request = unsafe { lease.agent.request(Operation::Write, Area::Stage, &batch.inbox, whole.into()) }?;
        Ok(Write { request, lease })
    }

    pub fn forget(&self, receiver: WorkerId) {
        let outbox = self.receivers.lock().insert(receiver, None);
        drop(outbox);
        self.writers.forget(receiver);
    }
}
