//! What several threads share of one pair of workers: its board, its communicator, and whether the peer lives.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::{Error, Kind, Result};
use serde::{Deserialize, Serialize};

use super::board::Board;
use super::communicator::{Communicator, Id, Settings};
use super::mirror::{Mirror, Snapshot};
use super::paths::Distance;
use crate::cuda::device::Shared;
use crate::desk::{Answer, Desk};
use crate::mapping::memory_file;
use crate::network::{Courier, Service};
use crate::shortage::{self, PAUSE, Retries};

/// What one end asks the other.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Board,
    /// Look at the board, which an idle end does not: the communicator of this epoch has been evicted.
    Evicted(u64),
}

pub(super) struct Pair {
    desk: Desk,
    pub peer: WorkerId,
    pub card: Arc<Shared>,
    pub distance: Distance,
    /// The most that a kernel may have.
    blocks: u32,
    pub lost: AtomicBool,
    /// The file behind the board, unless the leader shares its own.
    file: OnceLock<OwnedFd>,
    pub board: OnceLock<Board>,
    /// Only for a peer on another host.
    mirror: Option<Mirror>,
    /// Only an abort holds this lock for long.
    communicator: Mutex<Option<Communicator>>,
}

fn no_board(error: io::Error) -> Error {
    shortage::failed("nccl cannot share a page of memory", &error)
}

fn aborted() -> Error {
    Kind::Device.error("the communicator was aborted")
}

impl Pair {
    pub fn new(desk: Desk, peer: WorkerId, card: Arc<Shared>, distance: Distance, blocks: u32) -> Self {
        let (file, board) = Default::default();
        let mirror = desk.network.filter(|network| network.is_on_other_host(peer));
        let mirror = mirror.map(|network| Mirror::new(Courier::new(network, desk.worker, peer, Service::NcclBoard)));
        Self {
            desk,
            peer,
            card,
            distance,
            blocks,
            lost: false.into(),
            file,
            board,
            mirror,
            communicator: Mutex::new(None),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.mirror.is_some()
    }

    /// Lets a peer on another host see this end's column.
    pub fn publish(&self, beat: bool) {
        if let Some((mirror, (mine, theirs))) = self.mirror.as_ref().zip(self.board.get().map(Board::columns)) {
            mirror.publish(mine, theirs, beat);
        }
    }

    /// Takes in the column of a peer on another host.
    pub fn reflect(&self, snapshot: &Snapshot) {
        match self.own_board() {
            Ok(board) => snapshot.write_to(board.columns().1),
            Err(error) => shortage::fail_run(error),
        }
        self.publish(false);
    }

    /// The leader is rank 0, and makes the board and the ids.
    pub fn leads(&self) -> bool {
        self.desk.worker < self.peer
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::SeqCst)
    }

    /// Says which end an error is from.
    pub fn blame(&self, error: &Error) -> String {
        format!("on {}, {}", self.desk.worker, error.message())
    }

    fn file(&self) -> Result<&OwnedFd> {
        match self.file.get() {
            Some(file) => Ok(file),
            None => memory_file("rdt-nccl", Board::BYTES as u64)
                .map(|file| self.file.get_or_init(|| file))
                .map_err(no_board),
        }
    }

    pub fn share_board(&self) -> Result<Answer> {
        Ok(Answer::new(&(), Some(self.file()?.try_clone().map_err(no_board)?)))
    }

    /// For the leader, and for either end on two hosts.
    fn own_board(&self) -> Result<&Board> {
        match self.board.get() {
            Some(board) => Ok(board),
            None => {
                let board = Board::map(self.file()?, self.leads()).map_err(no_board)?;
                Ok(self.board.get_or_init(|| board))
            }
        }
    }

    async fn get_board(&self) -> Result<&Board> {
        if self.leads() || self.is_remote() {
            return self.own_board();
        }
        let board = Board::map(self.desk.ask_async(self.peer, &Request::Board).await?.descriptor()?, false)
            .map_err(no_board)?;
        Ok(self.board.get_or_init(|| board))
    }

    /// Ends when there is a board, or the peer is lost. With no board the peer cannot be told that its halves have
    /// failed, so a worker that cannot get one fails the run.
    pub async fn meet(self: Arc<Self>) {
        let mut retries = Retries::default();
        while !self.is_lost() {
            let Err(error) = self.get_board().await else { return };
            if error.is(Kind::PeerLost) {
                tokio::time::sleep(PAUSE).await;
            } else if !retries.pause().await {
                return shortage::fail_run(error);
            }
        }
    }

    /// A peer that does not get this follows at its next half.
    pub async fn tell_of_eviction(self: Arc<Self>, epoch: u64) {
        _ = self.desk.ask_async(self.peer, &Request::Evicted(epoch)).await;
    }

    pub fn join(&self, id: &Id) -> Result<()> {
        let by_sockets = self.distance == Distance::SharedCard;
        let settings = Settings { blocking: false, blocks: Some(self.blocks), by_sockets };
        self.card.context.enter()?;
        Communicator::join(&mut *self.communicator.try_lock().ok_or_else(aborted)?, id, self.leads(), settings)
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
