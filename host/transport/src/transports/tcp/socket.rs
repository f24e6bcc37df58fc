//! A connection that shares its thread with others.

use std::io::{self, IoSlice, IoSliceMut};

use tokio::io::Interest;
use tokio::net::TcpStream;

/// A connection that is always ready lets others have its thread after this many bytes.
const TURN: usize = 1 << 20;
/// What a system call costs, in bytes.
const CALL_COST: usize = 4 << 10;

pub(super) struct Socket {
    stream: TcpStream,
    /// The cost of the calls since it last waited or yielded.
    spent: usize,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, spent: 0 }
    }

    /// Makes one call that moves some bytes, waiting for the socket as long as it takes. This is the backpressure.
    async fn call(
        &mut self,
        interest: Interest,
        mut call: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if self.spent >= TURN {
            self.spent = 0;
            tokio::task::yield_now().await;
        }
        loop {
            match call(&self.stream) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(len) => {
                    self.spent += len.max(CALL_COST);
                    return Ok(len);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.spent = 0;
                    self.stream.ready(interest).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn write(&mut self, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        while !slices.is_empty() {
            let len = self.call(Interest::WRITABLE, |stream| stream.try_write_vectored(slices)).await?;
            IoSlice::advance_slices(&mut slices, len);
        }
        Ok(())
    }

    pub async fn read(&mut self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.call(Interest::READABLE, |stream| stream.try_read_vectored(slices)).await
    }
}
