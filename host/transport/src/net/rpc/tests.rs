//! Calls between endpoints in one process.

use std::io::Write;
use std::os::unix::net::UnixStream;

use super::*;

#[test]
fn callers_that_freeze_before_or_after_their_request_hold_up_no_other() {
    let run = rand::random();
    let [server, worker] = [0, 1].map(WorkerId::new);
    // More than a socket holds, so that an answer waits for its reader.
    let long = vec![7u8; 1 << 20];
    let answer = long.clone();
    serve(run, server, Arc::new(move |_, _| Ok(RpcResponse::new(&answer, None)))).unwrap();
    let frozen = Vec::from_iter((0..40).map(|number| {
        let mut socket = UnixStream::connect_addr(&address(run, server, Service::Rpc).unwrap()).unwrap();
        if number % 2 == 0 {
            socket.write_all(&encode(&("shm", worker, encode(&())))).unwrap();
            socket.shutdown(std::net::Shutdown::Write).unwrap();
        }
        socket
    }));
    let rpc = RpcEndpoint { run, worker, transport: "shm", network: None };
    let answer = crate::net::loopback::run(rpc.call_async(server, &())).unwrap();
    assert!(answer.read::<Vec<u8>>() == long);
    drop(frozen);
}
