//! Transfers between workers in one process, over real sockets.

mod encryption;
mod workers;

use std::io::{Read, Write};
use std::net::TcpStream;

use rdt_core::Kind;
use rdt_core::tensor::{CopyPlan, Dtype, Layout};
use rdt_core::transports::tcp::Class;
use rdt_core::work::Memory::{Cuda, Host};

use self::workers::{Case, POOL, TIMEOUT, Worker};
use super::reactor::reactor_for;
use crate::transports::Side::{Receive, Send};
use crate::transports::Transport;

const MIB: u64 = 1 << 20;
const SMALL_POOL: u64 = 8 * MIB;

#[track_caller]
fn fails(kind: Kind, outcome: rdt_core::Result<()>) -> String {
    let error = outcome.unwrap_err();
    assert!(error.is(kind), "{error:?}");
    error.message().into()
}

#[test]
fn sizes_at_every_boundary_arrive_between_any_memories() {
    let edges = [2, 1 << 10, (4 << 10) - 18, (4 << 10) - 16, Class::MOST_SMALL, MIB, Class::MOST_MEDIUM];
    for (from, to) in [(Host, Host), (Host, Cuda), (Cuda, Host), (Cuda, Cuda)] {
        let [a, b] = Worker::several(32 * MIB);
        let mut at = 1;
        for len in edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]) {
            a.delivers(&b, &Case::run(at, len).between(from, to));
            at += len;
        }
    }
}

#[test]
fn strided_and_listed_views_arrive_and_nothing_else_is_written() {
    let matrix = |rows, columns| Layout::contiguous(Dtype::U8, &[rows, columns]).unwrap();
    let shuffled = |rows: u64, step: u64| Vec::from_iter((0..rows).map(|row| row * step % rows));
    let pairs = [
        (matrix(300, 200).permute(&[1, 0]).unwrap(), matrix(200, 300)),
        (matrix(70, 9000).slice(1, 3, 5003, 1).unwrap(), matrix(70, 5000)),
        (matrix(1, 8), matrix(1, 16).slice(1, 0, 16, 2).unwrap()),
        (matrix(401, 1500).take(&shuffled(401, 7)).unwrap(), matrix(401, 1500).take(&shuffled(401, 11)).unwrap()),
        (matrix(9001, 37), matrix(9001, 40).take(&shuffled(9001, 5)).unwrap().slice(1, 1, 38, 1).unwrap()),
        (matrix(9, 2000).take(&[4, 4, 0]).unwrap(), matrix(3, 4000).slice(1, 1, 2001, 1).unwrap()),
    ];
    let copy_plans =
        Vec::from_iter((0..).zip(pairs).map(|(place, (from, to))| {
            CopyPlan::between(&from.moved(place * MIB + 5), &to.moved((6 - place) * MIB + 3))
        }));
    for (from, to) in [(Host, Host), (Cuda, Cuda), (Host, Cuda)] {
        let [a, b] = Worker::several(SMALL_POOL);
        let pool = |worker: &Worker, memory| {
            let mut stream = worker.tcp.context.devices[&memory].stream().unwrap();
            let mut bytes = vec![0; SMALL_POOL as usize];
            stream.read(&CopyPlan::contiguous(0, 0, SMALL_POOL), 0, &mut bytes).map(|()| bytes).unwrap()
        };
        let source = pool(&a, from);
        let mut expected = pool(&b, to);
        for copy_plan in &copy_plans {
            copy_plan.for_each(0..copy_plan.bytes(), |from, to, len| {
                expected[to as usize..][..len as usize].copy_from_slice(&source[from as usize..][..len as usize]);
            });
        }
        a.send(&b, &Case::of(copy_plans.clone()).between(from, to)).iter().for_each(|half| half.wait().unwrap());
        assert!(pool(&b, to) == expected, "from {from} to {to}");
    }
}

#[test]
fn a_held_up_large_transfer_holds_up_its_sender_and_nothing_else() {
    let [a, b, c] = Worker::several(POOL);
    let gate = b.gate();
    let large = Case::run(0, POOL).between(Host, Cuda);
    let held = a.send(&b, &large);
    gate.wait_until_reached();

    a.delivers(&b, &Case::run(0, 8));
    a.delivers(&b, &Case::run(8, MIB));
    a.delivers(&c, &Case::run(0, POOL));
    b.delivers(&a, &Case::run(POOL / 2, POOL / 2).between(Host, Cuda));
    assert!(held.iter().all(|half| half.is_pending()));

    drop(gate);
    a.has_delivered(&b, &large, &held);
}

#[test]
fn an_idle_link_takes_thousands_of_transfers_and_tens_of_thousands_of_slices() {
    let [a, b] = Worker::several(POOL);
    a.delivers(&b, &Case::run(0, 8));
    let many = (1..5000).map(|number| Case::run(number * 4096, 1 + number * 37 % 4096));
    // Long and short in turns, and each a byte from the next, so that none can be merged.
    let slice = |number: u64| (24 * MIB + number * 1300, [1299, 1100, 9][number as usize % 3]);
    let sliced = Case::of((0..30_000).map(slice).map(|(at, len)| CopyPlan::contiguous(at, at, len)));
    let transfers = Vec::from_iter(many.chain([sliced]));
    // No receive is posted yet, so these fill the socket and then wait.
    let sends = Vec::from_iter(transfers.iter().map(|case| a.post(Send, &b, case)));
    let receives = Vec::from_iter(transfers.iter().map(|case| b.post(Receive, &a, case)));
    for ((case, send), receive) in transfers.iter().zip(sends).zip(receives) {
        a.has_delivered(&b, case, &[send, receive]);
    }
}

#[test]
fn a_device_error_at_either_end_fails_one_transfer_and_the_next_arrives() {
    for failing_at in [0, 2 * MIB] {
        let [a, b] = Worker::several(SMALL_POOL);
        let fail = move |at| if at == failing_at { Err(Kind::Device.error("the card failed")) } else { Ok(()) };
        a.hook(fail);
        b.hook(fail);
        let [send, receive] = a.send(&b, &Case::run(0, 3 * MIB).between(Cuda, Host));
        let [_, unstaged] = a.send(&b, &Case::run(0, 3 * MIB).between(Host, Cuda));
        a.delivers(&b, &Case::run(3 * MIB, 3 * MIB));
        assert_eq!(fails(Kind::Device, send.wait()), "the card failed");
        assert_eq!(fails(Kind::Device, receive.wait()), "the sender failed: the card failed");
        assert_eq!(fails(Kind::Device, unstaged.wait()), "the card failed");
    }
}

#[test]
fn a_copy_plan_past_the_backed_memory_is_refused() {
    let [a, b] = Worker::several(SMALL_POOL);
    for (from, to) in [(SMALL_POOL - 4095, 0), (0, SMALL_POOL - 4095)] {
        let [_, receive] = a.send(&b, &Case::of([CopyPlan::contiguous(from, to, 4096)]));
        assert!(fails(Kind::Device, receive.wait()).contains("reaches byte 8388609"));
    }
    a.delivers(&b, &Case::run(SMALL_POOL - 4096, 4096));
}

#[test]
fn halves_of_another_transfer_or_size_do_not_match() {
    let [a, b] = Worker::several(SMALL_POOL);
    let sent = Case::run(0, 9000);
    let mut shorter = sent.clone();
    shorter.copy_plans[0].run -= 1;
    for expected in [Case::run(0, 9000), shorter] {
        a.post(Send, &b, &sent);
        assert!(fails(Kind::Device, b.post(Receive, &a, &expected).wait()).contains("arrived in place of"));
    }
    a.delivers(&b, &sent);
}

#[test]
fn forget_ends_waiting_queued_and_later_halves_of_that_peer_alone() {
    let [a, b, c] = Worker::several(SMALL_POOL);
    b.delivers(&a, &Case::run(0, 8));
    let unanswered = [Send, Receive].map(|side| [8, 8, MIB].map(|len| a.post(side, &b, &Case::run(0, len))));
    let connected = std::sync::Arc::downgrade(&a.tcp.queue(b.id, Receive, Class::Small).unwrap());
    a.tcp.forget(b.id);
    assert_eq!(connected.strong_count(), 0, "the link, and so its socket, is still held");
    for half in unanswered.iter().flatten().chain([&a.post(Send, &b, &Case::run(0, 8))]) {
        assert_eq!(fails(Kind::PeerLost, half.wait()), "worker 1 was lost");
    }
    c.delivers(&a, &Case::run(0, 8));
}

#[test]
fn a_forgotten_half_ends_only_when_the_device_has_let_go_of_its_memory() {
    for side in [Send, Receive] {
        let [a, b] = Worker::several(SMALL_POOL);
        let (worker, peer) = if side == Send { (&a, &b) } else { (&b, &a) };
        let gate = worker.gate();
        let half = &a.send(&b, &Case::run(0, 4 * MIB).between(Cuda, Cuda))[side as usize];
        gate.wait_until_reached();
        worker.tcp.forget(peer.id);
        assert!(half.is_pending());
        drop(gate);
        fails(Kind::PeerLost, half.wait());
    }
}

#[test]
fn a_peer_that_goes_in_the_middle_of_a_transfer_is_lost() {
    for side in [Send, Receive] {
        let [a, b] = Worker::several(POOL);
        let (from, to) = if side == Send { (Host, Cuda) } else { (Cuda, Host) };
        let gate = if side == Send { b.gate() } else { a.gate() };
        let half = &a.send(&b, &Case::run(0, POOL).between(from, to))[side as usize];
        gate.wait_until_reached();
        let (_survivor, victim) = if side == Send { (a, b) } else { (b, a) };
        drop(victim);
        fails(Kind::PeerLost, half.wait());
    }
}

#[test]
fn transfers_that_fail_before_there_is_a_connection_end_at_both_and_the_pair_goes_on() {
    let run = rand::random();
    let [a, b] = [0, 1].map(|index| Worker::without_rpc(run, index, SMALL_POOL));
    let [send, receive] = a.send(&b, &Case::run(0, 8));
    fails(Kind::PeerLost, receive.wait());
    a.serve_rpc();
    fails(Kind::Device, send.wait());
    a.delivers(&b, &Case::run(8, 8));
}

#[test]
fn a_connection_that_breaks_between_living_workers_is_made_again() {
    let [a, b] = Worker::several(SMALL_POOL);
    a.delivers(&b, &Case::run(0, 8));
    let queue = a.tcp.queue(b.id, Send, Class::Small).unwrap();
    let cut_off = Case::run(8, 8);
    queue.stop();
    let [send, receive] = a.send(&b, &cut_off);
    assert!(send.wait().is_err() && receive.wait().is_err());
    a.delivers(&b, &Case::run(16, 8));
}

#[test]
fn a_caller_without_the_secret_is_dropped_and_harms_nothing() {
    let [a, b] = Worker::several(SMALL_POOL);
    a.delivers(&b, &Case::run(0, 8));
    let address = a.tcp.listen().unwrap().socket;
    assert!(address.ip().is_loopback());
    // But for its secret, this would take the place of b's connection.
    let mut guess = b.tcp.listen().unwrap();
    guess.socket = address;
    let refused = reactor_for(Class::Small).block_on(guess.call(b.id, Class::Small, 9));
    assert_eq!(refused.unwrap_err().kind(), std::io::ErrorKind::PermissionDenied);
    let strangers = [&b""[..], b"GET /"].map(|words| {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).and_then(|()| socket.write_all(words)).map(|()| socket).unwrap()
    });
    a.delivers(&b, &Case::run(MIB, MIB));
    for mut stranger in strangers {
        let heard = stranger.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(heard, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{heard:?}");
    }
    a.delivers(&b, &Case::run(8, 8));
}

#[test]
fn a_listener_without_the_secret_is_not_believed() {
    let [a, b] = Worker::several(SMALL_POOL);
    let listener = std::net::TcpListener::bind(super::address::INTERFACE).unwrap();
    let mut address = a.tcp.listen().unwrap();
    address.socket = listener.local_addr().unwrap();
    let reactor = reactor_for(Class::Small);
    let call = reactor.spawn(address.call(b.id, Class::Small, 0));
    let (mut impostor, _) = listener.accept().unwrap();
    impostor.write_all(&[7; 56]).unwrap();
    assert_eq!(reactor.block_on(call).unwrap().unwrap_err().kind(), std::io::ErrorKind::PermissionDenied);
}
