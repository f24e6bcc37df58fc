//! What several threads share of one pair of workers: its status page, its communicator, and whether the peer lives.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::work::CommunicatorId;
use rdt_core::{Error, Kind, Result};
use serde::{Deserialize, Serialize};

use super::communicator::{Communicator, Id, Settings};
use super::mirror::{Mirror, Snapshot};
use super::paths::Distance;
use super::status::{SharedStatus, StatusPage};
use crate::devices::cuda::device::Shared;
use crate::net::messages::MessageSender;
use crate::net::network::Service;
use crate::net::rpc::{RpcEndpoint, RpcResponse};
use crate::os::mapping::memory_file;
use crate::os::ulimit::{self, PAUSE, Retries};
use crate::run_failure::fail_run;

/// What one end asks the other.
#[derive(Serialize, Deserialize)]
pub(super) enum Method {
    StatusPage,
    /// Look at the status page, which an idle end does not: the communicator of this epoch has been evicted.
    Evicted(u64),
    /// The id of a group's communicator, of which the one that is asked is rank 0.
    GroupId(CommunicatorId),
}

pub(super) struct Pair {
    rpc: RpcEndpoint,
    pub peer: WorkerId,
    pub card: Arc<Shared>,
    pub distance: Distance,
    /// The most that a kernel may have.
    blocks: u32,
    pub lost: AtomicBool,
    /// The file behind the status page, unless the leader shares its own.
    file: OnceLock<OwnedFd>,
    pub page: OnceLock<StatusPage>,
    /// Only for a peer on another host.
    mirror: Option<Mirror>,
    /// Only an abort holds this lock for long.
    communicator: Mutex<Option<Communicator>>,
}

fn no_page(error: io::Error) -> Error {
    ulimit::failed("nccl cannot share a page of memory", &error)
}

fn aborted() -> Error {
    Kind::Device.error("the communicator was aborted")
}

impl Pair {
    pub fn new(rpc: RpcEndpoint, peer: WorkerId, card: Arc<Shared>, distance: Distance, blocks: u32) -> Self {
        let mirror = rpc.network.filter(|network| network.is_on_other_host(peer));
        let mirror =
            mirror.map(|network| Mirror::new(MessageSender::new(network, rpc.worker, peer, Service::NcclStatus)));
        Self {
            rpc,
            peer,
            card,
            distance,
            blocks,
            lost: false.into(),
            file: OnceLock::new(),
            page: OnceLock::new(),
            mirror,
            communicator: Mutex::new(None),
        }
    }

    /// This end's and the peer's, once there is a page.
    pub fn statuses(&self) -> Option<(&SharedStatus, &SharedStatus)> {
        self.page.get().map(StatusPage::statuses)
    }

    pub fn is_remote(&self) -> bool {
        self.mirror.is_some()
    }

    /// Lets a peer on another host see this end's status.
    pub fn publish(&self, beat: bool) {
        if let (Some(mirror), Some((mine, theirs))) = (&self.mirror, self.statuses()) {
            mirror.publish(mine, theirs, beat);
        }
    }

    /// Takes in the status of a peer on another host.
    pub fn receive_snapshot(&self, snapshot: &Snapshot) {
        match self.own_page() {
            Ok(page) => snapshot.write_to(page.statuses().1),
            Err(error) => fail_run(error),
        }
        self.publish(false);
    }

    /// The leader is rank 0, and makes the status page and the ids.
    pub fn leads(&self) -> bool {
        self.rpc.worker < self.peer
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::SeqCst)
    }

    /// Says which end an error is from.
    pub fn describe(&self, error: &Error) -> String {
        format!("on {}, {}", self.rpc.worker, error.message())
    }

    fn file(&self) -> Result<&OwnedFd> {
        match self.file.get() {
            Some(file) => Ok(file),
            None => memory_file("rdt-nccl", StatusPage::BYTES as u64)
                .map(|file| self.file.get_or_init(|| file))
                .map_err(no_page),
        }
    }

    pub fn share_page(&self) -> Result<RpcResponse> {
        Ok(RpcResponse::new(&(), Some(self.file()?.try_clone().map_err(no_page)?)))
    }

    /// For the leader, and for either end on two hosts.
    fn own_page(&self) -> Result<&StatusPage> {
        match self.page.get() {
            Some(page) => Ok(page),
            None => {
                let page = StatusPage::map(self.file()?, self.leads()).map_err(no_page)?;
                Ok(self.page.get_or_init(|| page))
            }
        }
    }

    async fn get_page(&self) -> Result<&StatusPage> {
        if self.leads() || self.is_remote() {
            return self.own_page();
        }
        let page = StatusPage::map(self.rpc.call_async(self.peer, &Method::StatusPage).await?.descriptor()?, false)
            .map_err(no_page)?;
        Ok(self.page.get_or_init(|| page))
    }

    /// Ends when there is a status page, or the peer is lost. With no status page the peer cannot be told that its
    /// halves have failed, so a worker that cannot get one fails the run.
    pub async fn fetch_page(self: Arc<Self>) {
        let mut retries = Retries::default();
        while !self.is_lost() {
            let Err(error) = self.get_page().await else { return };
            if error.is(Kind::PeerLost) {
                tokio::time::sleep(PAUSE).await;
            } else if !retries.pause().await {
                return fail_run(error);
            }
        }
    }

    /// A peer that does not get this follows at its next half.
    pub async fn notify_eviction(self: Arc<Self>, epoch: u64) {
        _ = self.rpc.call_async(self.peer, &Method::Evicted(epoch)).await;
    }

    pub fn join(&self, id: &Id) -> Result<()> {
        let by_sockets = self.distance == Distance::SharedCard;
        let settings = Settings { blocking: false, blocks: Some(self.blocks), by_sockets };
        self.card.context.enter()?;
        Communicator::join(
            &mut *self.communicator.try_lock().ok_or_else(aborted)?,
            id,
            ((!self.leads()).into(), 2),
            settings,
        )
    }

    /// Makes calls that do not block.
    pub fn with<T>(&self, calls: impl FnOnce(&mut Communicator) -> Result<T>) -> Result<T> {
        self.card.context.enter()?;
        calls(self.communicator.try_lock().as_deref_mut().and_then(Option::as_mut).ok_or_else(aborted)?)
    }

    /// Blocks until the communicator, if there is one, can queue no more work and its kernels wait for nothing.
    pub fn abort(&self) {
        let mut communicator = self.communicator.lock();
        self.card.context.free(|| {
            *communicator = None;
            Ok(())
        });
    }
}
