//! The reads that one transfer has in flight, on an agent that it has to itself.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use rdt_core::Result;
use rdt_core::work::Memory;

use super::agent::{Area, Offer};
use super::agents::Lease;
use super::extent::Piece;
use super::gpu;
use super::request::{Operation, Request};
use crate::net::rpc;

/// With this many in flight, the link stays busy while the thread sleeps or prepares the next.
pub(super) const DEPTH: usize = 4;

/// Unless it is [finished](Self::finish), it destroys its agent. Nothing else stops a request's bytes (rule 4).
pub(super) struct Pipeline {
    /// The oldest first.
    in_flight: VecDeque<Request>,
    /// `None` once it is finished.
    lease: Option<Lease>,
    area: Area,
    offer: Arc<Offer>,
    pub posted: usize,
}

impl Pipeline {
    /// The agent must have covered the area and connected to the offer.
    pub fn new(lease: Lease, area: Area, offer: Arc<Offer>) -> Self {
        Self { in_flight: VecDeque::new(), lease: Some(lease), area, offer, posted: 0 }
    }

    /// Starts to read the pieces, once there is room for another request.
    pub fn post(&mut self, pieces: Arc<[Piece]>, aborted: &AtomicBool) -> Result<()> {
        rpc::until(aborted, || Some(()))?;
        self.wait_until(DEPTH - 1, aborted)?;
        let agent = &mut self.lease.as_mut().expect("it is not finished").agent;
        // SAFETY: `drop` ends the requests first, and the agent outlives the pipeline only if all have succeeded.
        let mut request = unsafe { agent.request(Operation::Read, self.area, &self.offer, pieces) }?;
        request.post()?;
        self.in_flight.push_back(request);
        self.posted += 1;
        tracing::trace!(in_flight = self.in_flight.len(), "posted a NIXL read");
        Ok(())
    }

    /// Waits for every byte, and gives the agent back.
    pub fn finish(mut self, aborted: &AtomicBool) -> Result<Lease> {
        self.wait_until(0, aborted)?;
        Ok(self.lease.take().expect("it is not finished"))
    }

    /// Waits until no more than `most` are in flight.
    fn wait_until(&mut self, most: usize, aborted: &AtomicBool) -> Result<()> {
        let agent = &mut self.lease.as_mut().expect("it is not finished").agent;
        while self.in_flight.len() > most {
            let oldest = &mut self.in_flight[0];
            let start = Instant::now();
            if !oldest.poll()? {
                rpc::until(aborted, || oldest.wait_briefly(start).map(|done| done.then_some(())).transpose())??;
            }
            agent.keep(self.in_flight.pop_front().expect("it has just been polled"));
        }
        Ok(())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.in_flight.clear();
        if let Some(lease) = self.lease.take()
            && self.area == Area::Pool(Memory::Cuda)
        {
            // First, so that no mapping goes from under a copy; and again for any that the agent's end has begun.
            gpu::settle();
            drop(lease);
            gpu::settle();
        }
    }
}
