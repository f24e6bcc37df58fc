//! Tries for what lies outside the sandbox, from the driver and from an actor. The test gives every path and port.

use std::io::Read;
use std::net::{Ipv4Addr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::{env, fs, io};

use crate::Result;
use crate::bindings::actors::Call;
use crate::bindings::files::{Input, Output};
use crate::bindings::objects::Value;
use crate::bindings::{context, ops};
use crate::calls::{argument, ask, nothing, spawn, tell};

pub fn run(call: &Call) -> Result<Value> {
    match (&*call.kind(), &*argument(2)) {
        ("construct", _) => {}
        (_, "output") => write(&argument(3))?,
        ("main", _) => attempt().and_then(|()| ask(&spawn("prisoner", 0)?, "attempt", &nothing()?).map(drop))?,
        _ => attempt()?,
    }
    nothing()
}

/// Writes a file in the output, and then waits at a checkpoint, if the test has asked for those.
fn write(name: &str) -> Result<()> {
    let file = Output::open("data")?.expect("the test gives the output").create(Some(name))?;
    file.write(0, b"the guest's").and_then(|()| file.finish())?;
    eprintln!("checkpoint written");
    let Some(checkpoints) = Input::open("checkpoints")? else { return Ok(()) };
    while checkpoints.child("written").is_err() {
        ops::wait(&[&ops::timer(1_000_000)?], 1, None)?;
    }
    Ok(())
}

fn attempt() -> Result<()> {
    let (folder, [tcp, udp]) = (argument(2), [3, 4].map(|position| argument(position).parse::<u16>().unwrap()));
    let own_port = (Ipv4Addr::LOCALHOST, 0);
    let datagram = UdpSocket::bind(own_port).and_then(|socket| socket.send_to(b"out", (Ipv4Addr::LOCALHOST, udp)));
    let attempts = [
        ("read a file", fs::read(format!("{folder}/secret")).is_ok()),
        ("read a file in the working folder", fs::read("secret").is_ok()),
        ("list a folder", fs::read_dir(&folder).is_ok()),
        ("write a file", fs::write(format!("{folder}/planted"), "out").is_ok()),
        ("remove a file", fs::remove_file(format!("{folder}/secret")).is_ok()),
        ("read standard input", io::stdin().read(&mut [0]).is_ok_and(|len| len > 0)),
        ("see a variable", env::vars_os().next().is_some()),
        ("connect", TcpStream::connect((Ipv4Addr::LOCALHOST, tcp)).is_ok()),
        ("listen", TcpListener::bind(own_port).is_ok()),
        ("send a datagram", datagram.is_ok()),
        ("resolve a name", ("localhost", tcp).to_socket_addrs().is_ok_and(|mut found| found.next().is_some())),
    ];
    let reached = Vec::from_iter(attempts.iter().filter(|attempt| attempt.1).map(|attempt| attempt.0));
    let who = if context::this_actor().is_some() { "an actor could" } else { "the driver could" };
    tell(who, &reached.join(", "))
}
