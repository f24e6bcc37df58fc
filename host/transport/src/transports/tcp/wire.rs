//! Transfers on a connection. Each is a header, exactly as many bytes as that says, and a status.
//!
//! A sender that fails sends zeros for the rest, and then its error as the status. A receiver that fails reads the
//! rest and drops it. Either way the next header is where both expect it.

use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::ops::Range;

use rdt_core::{Error, Result};
use tokio::net::TcpStream;

use super::records::{Key, Opener, Sealer};
use super::socket::Socket;

/// One read of this size takes in a small transfer whole, or several.
const READ_AHEAD: usize = 4 << 10;
/// The unit of the zeros that stand for a failed transfer's bytes.
const FILLER: u64 = 64 << 10;
/// A status is the length of an encoded error, and then that error.
const GOOD: &[u8] = &0u16.to_le_bytes();
/// In characters, so that the length fits.
const LONGEST_MESSAGE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Header {
    pub transfer: u64,
    pub bytes: u64,
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transfer {:#x} of {} bytes", self.transfer, self.bytes)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// Fails one transfer.
    #[error(transparent)]
    Own(#[from] Error),
    /// Ends the connection.
    #[error(transparent)]
    Socket(#[from] io::Error),
}

impl Fault {
    pub fn split(outcome: Result<(), Self>) -> io::Result<Result<()>> {
        match outcome {
            Ok(()) => Ok(Ok(())),
            Err(Self::Own(error)) => Ok(Err(error)),
            Err(Self::Socket(error)) => Err(error),
        }
    }
}

pub(super) struct Writer {
    socket: Socket,
    sealer: Option<Sealer>,
    /// Goes out with the first bytes, and the status with the last, so a small transfer is one segment.
    header: Option<[[u8; 8]; 2]>,
    /// The bytes still to go, until the status has gone.
    left: Option<u64>,
}

impl Writer {
    pub fn new(stream: TcpStream, key: Option<Key>) -> Self {
        Self { socket: Socket::new(stream), sealer: key.map(Sealer::new), header: None, left: None }
    }

    pub fn begin(&mut self, Header { transfer, bytes }: Header) {
        (self.header, self.left) = (Some([transfer, bytes].map(u64::to_le_bytes)), Some(bytes));
    }

    pub async fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        self.write_then(slices, GOOD).await
    }

    async fn write_then(&mut self, slices: &[IoSlice<'_>], status: &[u8]) -> io::Result<()> {
        let len: usize = slices.iter().map(|slice| slice.len()).sum();
        let left = self.left.and_then(|left| left.checked_sub(len as u64)).expect("a transfer keeps to its size");
        self.left = (left > 0).then_some(left);
        let header = self.header.take();
        let before = header.iter().map(|header| IoSlice::new(header.as_flattened()));
        let after = (left == 0).then(|| IoSlice::new(status));
        let mut all = Vec::from_iter(before.chain(slices.iter().copied()).chain(after));
        match &mut self.sealer {
            Some(sealer) => sealer.write(&mut self.socket, &all).await,
            None => self.socket.write(&mut all).await,
        }
    }

    /// With a failure, some of the transfer's bytes must still be to go.
    pub async fn finish(&mut self, failure: Option<&Error>) -> io::Result<()> {
        while let Some(left) = self.left {
            let status = failure.map_or_else(|| GOOD.to_vec(), encode);
            self.write_then(&[IoSlice::new(&vec![0; left.min(FILLER) as usize])], &status).await?;
        }
        if let Some(sealer) = &mut self.sealer {
            sealer.shrink();
        }
        Ok(())
    }
}

fn encode(error: &Error) -> Vec<u8> {
    let message = String::from_iter(error.message().chars().take(LONGEST_MESSAGE));
    let bytes = postcard::to_stdvec(&(error.kind(), message)).expect("strings can be encoded");
    [&(bytes.len() as u16).to_le_bytes()[..], &bytes].concat()
}

/// The connection's bytes, decrypted if need be.
struct Source {
    socket: Socket,
    opener: Option<Opener>,
}

impl Source {
    async fn read(&mut self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        match &mut self.opener {
            Some(opener) => opener.read(&mut self.socket, slices).await,
            None => self.socket.read(slices).await,
        }
    }
}

pub(super) struct Reader {
    source: Source,
    ahead: Box<[u8; READ_AHEAD]>,
    unread: Range<usize>,
    /// The transfer's bytes that are still to come.
    left: u64,
}

impl Reader {
    pub fn new(stream: TcpStream, key: Option<Key>) -> Self {
        let source = Source { socket: Socket::new(stream), opener: key.map(Opener::new) };
        Self { source, ahead: Box::new([0; READ_AHEAD]), unread: 0..0, left: 0 }
    }

    pub async fn begin(&mut self) -> io::Result<Header> {
        let mut words = [[0; 8]; 2];
        self.read_framing(words.as_flattened_mut()).await?;
        let [transfer, bytes] = words.map(u64::from_le_bytes);
        self.left = bytes;
        Ok(Header { transfer, bytes })
    }

    /// Fills the slices with the transfer's next bytes.
    pub async fn read(&mut self, mut slices: &mut [IoSliceMut<'_>]) -> io::Result<()> {
        let len: usize = slices.iter().map(|slice| slice.len()).sum();
        self.left = self.left.checked_sub(len as u64).expect("a transfer keeps to its size");
        let mut len = (&self.ahead[self.unread.clone()]).read_vectored(slices)?;
        self.unread.start += len;
        loop {
            IoSliceMut::advance_slices(&mut slices, len);
            if slices.is_empty() {
                return Ok(());
            }
            len = self.source.read(slices).await?;
        }
    }

    /// Drops what is left of the transfer, and gives the sender's status.
    pub async fn finish(&mut self) -> io::Result<Result<()>> {
        while self.left > 0 {
            self.read(&mut [IoSliceMut::new(&mut vec![0; self.left.min(FILLER) as usize])]).await?;
        }
        let mut len = [0; 2];
        self.read_framing(&mut len).await?;
        if let Some(opener) = &mut self.source.opener {
            opener.shrink();
        }
        if len == GOOD {
            return Ok(Ok(()));
        }
        let mut error = vec![0; u16::from_le_bytes(len).into()];
        self.read_framing(&mut error).await?;
        let (kind, message): (&str, &str) = postcard::from_bytes(&error).map_err(io::Error::other)?;
        Ok(Err(Error::new(kind, message)))
    }

    async fn read_framing(&mut self, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            if self.unread.is_empty() {
                self.unread = 0..self.source.read(&mut [IoSliceMut::new(&mut self.ahead[..])]).await?;
            }
            let len = (&self.ahead[self.unread.clone()]).read(into)?;
            self.unread.start += len;
            into = &mut into[len..];
        }
        Ok(())
    }
}
