//! Strangers get nothing past a door, and messages do not depend on how their bytes arrive.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use rdt_core::id::WorkerId;
use rdt_transport::secure::{Channel, FRAME, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::door::{Door, Event};
use super::protocol::{Applicant, Greeting, ToLeader};
use super::{Meeting, Place};
use rdt_transport::framing::Buffer;

struct Node {
    door: Door,
    address: SocketAddr,
    secret: Secret,
}

impl Node {
    fn open() -> Self {
        let (place, join_timeout, timeouts) = (Place::Shared("unused".into()), Duration::MAX, Default::default());
        let meeting = Meeting {
            rank: 0,
            nodes: 2,
            place,
            interface: None,
            one_machine: true,
            join_timeout,
            timeouts,
            plaintext: false,
        };
        let (door, secret) = (Door::new().unwrap(), Secret::random());
        Self { address: door.open((Ipv4Addr::LOCALHOST, 0).into(), secret, &meeting).unwrap(), door, secret }
    }

    async fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address).await.unwrap();
        // Closed connections that kept their ports for a while would use them all up.
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).map(|()| socket).unwrap()
    }

    /// Returns once the door has closed the connection, or has let its applicant in.
    fn hears(&self, bytes: &[u8], proves_itself: bool) -> Option<Applicant> {
        let is_applicant = proves_itself && matches!(serde_json::from_slice(bytes), Ok(Greeting::Join(_)));
        let _socket = self.door.reactor().block_on(async {
            let mut socket = self.connect().await;
            if proves_itself {
                socket = Channel::call(socket, &self.secret, bytes).await.unwrap().into_socket();
            } else {
                let _ = socket.write_all(bytes).await.and(socket.shutdown().await);
            }
            if !is_applicant {
                let _ = socket.read_to_end(&mut Vec::new()).await;
            }
            socket
        });
        let events = &self.door.events.1;
        let next = || events.recv_timeout(Duration::from_secs(if is_applicant { 60 } else { 0 })).ok();
        std::iter::from_fn(next).find_map(|event| match event {
            Event::Applied(applicant, _) => Some(applicant),
            Event::Refused => None,
            Event::Unreachable(node) => panic!("a caller has put node {node} out of the run"),
            Event::Failed(error) => panic!("a caller has closed the port: {error}"),
        })
    }
}

fn application(host: &str) -> Vec<u8> {
    let terms = BTreeMap::from([("rdt-host".into(), "1".into())]);
    serde_json::to_vec(&Greeting::Join(Applicant { rank: 1, host: host.into(), process: 2, terms })).unwrap()
}

#[test]
fn no_stranger_and_no_damaged_greeting_keeps_a_node_out() {
    let node = Node::open();
    proptest!(|(noise in vec(any::<u8>(), 0..200), changes in vec(any::<(Index, u8)>(), 1..4))| {
        prop_assert!(node.hears(&noise, false).is_none());
        let mut greeting = application("damaged");
        prop_assert!(node.hears(&greeting, false).is_none());
        changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut greeting) = byte % 128);
        node.hears(&greeting, true);
        prop_assert_eq!(node.hears(&application("sound"), true).unwrap().host, "sound");
    });
}

proptest! {
    #[test]
    fn any_split_gives_the_same_messages(
        lens in vec(prop_oneof![8 => 0..40usize, 1 => 0..2 * FRAME], 1..12),
        pieces in vec(prop_oneof![1..10usize, 1..FRAME], 0..60),
    ) {
        let sent = Vec::from_iter(lens.iter().map(|&len| char::from(len as u8 % 128).to_string().repeat(len)));
        let (mut outward, mut inward, mut found) = (Buffer::default(), Buffer::default(), Vec::new());
        sent.iter().for_each(|text| outward.push(&ToLeader::Ended(WorkerId::DRIVER, text.clone())));
        for len in pieces.into_iter().chain([usize::MAX]) {
            let len = len.min(outward.rest().len());
            inward.bytes.extend(&outward.rest()[..len]);
            outward.consume(len);
            while let Some(ToLeader::Ended(_, text)) = inward.pop() {
                found.push(text);
            }
        }
        prop_assert!(found == sent && inward.rest().is_empty());
    }
}
