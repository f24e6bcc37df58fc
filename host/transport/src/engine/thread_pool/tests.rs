//! The pool with more frozen peers than threads, and at its end.

use std::sync::atomic::AtomicUsize;
use std::sync::mpsc;

use rdt_core::id::WorkerId;

use super::*;
use crate::net::rpc::{self, POLL_INTERVAL};

/// Reached only by a hang.
const TIMEOUT: Duration = Duration::from_secs(120);
const HEALTHY: Work = Work::Busy { nanoseconds: 0 };
const FROZEN: Work = Work::Busy { nanoseconds: 1 };

#[test]
fn more_frozen_peers_than_threads_hold_up_no_other_and_their_work_ends_once_in_order() {
    const PEERS: u64 = 3 * THREADS as u64;
    let resumed = Arc::new(AtomicBool::new(false));
    let threads = Arc::new(AtomicUsize::new(0));
    let peers_resumed = resumed.clone();
    let started = threads.clone();
    let (report, reports) = mpsc::channel();
    let new_runner = move || -> Runner {
        started.fetch_add(1, Ordering::Relaxed);
        let resumed = peers_resumed.clone();
        Box::new(move |work, stop| {
            rpc::until(stop, || {
                std::thread::sleep(POLL_INTERVAL);
                let ends = matches!(work, Work::Busy { nanoseconds: 0 }) || resumed.load(Ordering::Relaxed);
                ends.then_some(Output::Nothing)
            })
        })
    };
    let pool = ThreadPool::new("test", new_runner, move |id, result| report.send((id.0, result.is_ok())).unwrap());
    let push = |peer: u64, id, work| {
        let aborted = Arc::<AtomicBool>::default();
        pool.push(StreamId::Inbound(WorkerId::new(peer as u32)), WorkId(id), work, aborted.clone()).unwrap();
        aborted
    };
    let next = || reports.recv_timeout(TIMEOUT).unwrap();

    let flags = Vec::from_iter((0..PEERS).map(|peer| push(peer, peer, FROZEN)));
    for peer in 1..PEERS {
        push(peer, PEERS + peer, HEALTHY);
    }
    push(PEERS, 100, HEALTHY);
    assert_eq!(next(), (100, true));

    flags[0].store(true, Ordering::Relaxed);
    pool.check_aborts();
    assert_eq!(next(), (0, false));

    resumed.store(true, Ordering::Relaxed);
    let ended = Vec::from_iter((0..2 * (PEERS - 1)).map(|_| next()));
    let place = |id| ended.iter().position(|&end| end == (id, true)).unwrap();
    assert!((1..PEERS).all(|peer| place(peer) < place(PEERS + peer)));
    assert_eq!(threads.load(Ordering::Relaxed), THREADS);
}

#[test]
fn a_closed_pool_finishes_its_work_and_then_lets_go_of_what_it_holds() {
    let (report, reports) = mpsc::channel();
    let new_runner = || -> Runner { Box::new(|_, _| Ok(Output::Nothing)) };
    let pool = ThreadPool::new("test", new_runner, move |id, _| report.send(id.0).unwrap());
    pool.push(StreamId::Inbound(WorkerId::new(0)), WorkId(7), HEALTHY, Arc::default()).unwrap();
    pool.close();
    drop(pool);
    assert_eq!(reports.recv_timeout(TIMEOUT), Ok(7));
    assert_eq!(reports.recv_timeout(TIMEOUT), Err(mpsc::RecvTimeoutError::Disconnected));
}
