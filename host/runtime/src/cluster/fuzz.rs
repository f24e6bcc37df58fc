//! A caller without the secret gets nothing past a listener, and messages do not depend on how their bytes arrive.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use rdt_core::id::WorkerId;
use rdt_transport::framing::Buffer;
use rdt_transport::secure::{Channel, FRAME, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::listener::{Event, Listener};
use super::protocol::{Hello, JoinRequest, ToLeader};
use super::{ClusterConfig, Rendezvous};
use crate::supervisor::WorkerExit;

struct Server {
    listener: Listener,
    address: SocketAddr,
    secret: Secret,
}

impl Server {
    fn open() -> Self {
        let cluster = ClusterConfig {
            rank: 0,
            nodes: 2,
            rendezvous: Rendezvous::Shared("unused".into()),
            interface: None,
            one_machine: true,
            join_timeout: Duration::MAX,
            timeouts: Default::default(),
            plaintext: false,
        };
        let listener = Listener::new().unwrap();
        let secret = Secret::random();
        Self { address: listener.open((Ipv4Addr::LOCALHOST, 0).into(), secret, &cluster).unwrap(), listener, secret }
    }

    async fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address).await.unwrap();
        // Closed connections that kept their ports for a while would use them all up.
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
        socket
    }

    /// Returns once the listener has closed the connection, or has accepted its join request.
    fn accepts(&self, bytes: &[u8], proves_itself: bool) -> Option<JoinRequest> {
        let is_join_request = proves_itself && matches!(serde_json::from_slice(bytes), Ok(Hello::Join(_)));
        let _socket = self.listener.reactor().block_on(async {
            let mut socket = self.connect().await;
            if proves_itself {
                socket = Channel::call(socket, &self.secret, bytes).await.unwrap().into_socket();
            } else {
                let _ = socket.write_all(bytes).await.and(socket.shutdown().await);
            }
            if !is_join_request {
                let _ = socket.read_to_end(&mut Vec::new()).await;
            }
            socket
        });
        let events = &self.listener.events;
        let next = || events.recv_timeout(Duration::from_secs(if is_join_request { 60 } else { 0 })).ok();
        std::iter::from_fn(next).find_map(|event| match event {
            Event::JoinRequested(request, _) => Some(request),
            Event::Refused => None,
            Event::Unreachable(node) => panic!("a caller has had node {node} evicted"),
            Event::Failed(error) => panic!("a caller has closed the port: {error}"),
        })
    }
}

fn join_request(host: &str) -> Vec<u8> {
    let terms = BTreeMap::from([("rdt-host".into(), "1".into())]);
    serde_json::to_vec(&Hello::Join(JoinRequest { rank: 1, host: host.into(), process: 2, terms })).unwrap()
}

#[test]
fn no_caller_without_the_secret_and_no_damaged_hello_keeps_a_node_out() {
    let server = Server::open();
    proptest!(|(noise in vec(any::<u8>(), 0..200), changes in vec(any::<(Index, u8)>(), 1..4))| {
        prop_assert!(server.accepts(&noise, false).is_none());
        let mut hello = join_request("damaged");
        prop_assert!(server.accepts(&hello, false).is_none());
        for (index, byte) in changes {
            *index.get_mut(&mut hello) = byte % 128;
        }
        server.accepts(&hello, true);
        prop_assert_eq!(server.accepts(&join_request("sound"), true).unwrap().host, "sound");
    });
}

proptest! {
    #[test]
    fn any_split_gives_the_same_messages(
        lens in vec(prop_oneof![8 => 0..40usize, 1 => 0..2 * FRAME], 1..12),
        pieces in vec(prop_oneof![1..10usize, 1..FRAME], 0..60),
    ) {
        let sent = Vec::from_iter(lens.iter().map(|&len| char::from(len as u8 % 128).to_string().repeat(len)));
        let mut outgoing = Buffer::default();
        let mut incoming = Buffer::default();
        let mut found = Vec::new();
        for text in &sent {
            outgoing.push(&ToLeader::Ended(WorkerId::DRIVER, WorkerExit::Other(text.clone())));
        }
        for len in pieces.into_iter().chain([usize::MAX]) {
            let len = len.min(outgoing.rest().len());
            incoming.bytes.extend(&outgoing.rest()[..len]);
            outgoing.consume(len);
            while let Some(ToLeader::Ended(_, WorkerExit::Other(text))) = incoming.pop() {
                found.push(text);
            }
        }
        prop_assert!(found == sent && incoming.rest().is_empty());
    }
}
