//! Connections within a test, whose bytes arrive in the pieces that it chooses.

use std::net::Ipv4Addr;
use std::time::Duration;

use proptest::prelude::*;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// On one thread, so a reader runs between any two pieces. A wait that does not end fails the test.
pub fn run<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), test).await.expect("it hung") })
}

pub async fn pair() -> [TcpStream; 2] {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let caller = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    [caller, listener.accept().await.unwrap().0].map(|socket| {
        // Closed connections that kept their ports for a while would use them all up.
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
        socket.set_nodelay(true).map(|()| socket).unwrap()
    })
}

/// The lengths of the first pieces.
pub fn pieces() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![3 => 1..4usize, 2 => 1..60usize, 1 => 4000..4200usize], 0..60)
}

/// Sends all the bytes and then their end, unless the reader goes first. Gives the socket back, to be kept open.
pub async fn dribble<S: AsyncWrite + Unpin>(mut socket: S, bytes: Vec<u8>, pieces: Vec<usize>) -> S {
    let mut rest = &bytes[..];
    for len in pieces.into_iter().chain([usize::MAX]) {
        let _ = socket.write_all(rest.split_off(..len.min(rest.len())).unwrap()).await;
        tokio::task::yield_now().await;
    }
    let _ = socket.shutdown().await;
    socket
}
