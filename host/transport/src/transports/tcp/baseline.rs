//! The best plain copy between two processes over one blocking connection.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use rdt_core::pattern::Pattern;
use rdt_core::tensor::CopyPlan;
use rdt_core::{Error, Kind, Result, refuse};

use super::address;
use crate::baseline::{Trial, in_two_processes};

const PIECE: usize = 1 << 20;
const PATTERN: Pattern = Pattern::new(1, 0);

fn failed(error: io::Error) -> Error {
    Kind::Device.error(format!("a plain socket copy failed: {error}"))
}

/// A sender's end and a receiver's.
fn connection() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind(address::INTERFACE)?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    loop {
        let (far, caller) = listener.accept()?;
        if caller == near.local_addr()? {
            return Ok((far, near));
        }
    }
}

/// The faster of two: whole writes to a socket as the kernel makes it, and writes of a [`PIECE`] with no delay.
/// It is between host memory even for a GPU, which a socket cannot read.
pub(super) fn plain_socket_copy(trial: &Trial) -> Result<f64> {
    let plain = connection().map_err(failed)?;
    let tuned = connection().map_err(failed)?;
    // Each process closes the other's ends, so that it notices the other's death.
    let ends = Cell::new(Some(([plain.0, tuned.0], [plain.1, tuned.1])));
    let ends = || ends.take().expect("a process takes its ends once");
    in_two_processes(
        |_| {
            let (far, _) = ends();
            send(trial, far)
        },
        |_| {
            let (_, near) = ends();
            receive(trial, near)
        },
    )
}

/// Sends a span whenever it is asked for one.
pub fn send(trial: &Trial, sockets: [TcpStream; 2]) -> Result<()> {
    let trial = &trial.shortened_on_host();
    sockets.iter().zip([false, true]).try_for_each(|(socket, tuned)| socket.set_nodelay(tuned)).map_err(failed)?;
    let pool = Trial { targets: 1, ..*trial }.pool()?;
    pool.stream()?.fill(&CopyPlan::contiguous(0, 0, trial.bytes), PATTERN)?;
    let start = ptr::with_exposed_provenance(pool.address() as usize);
    // SAFETY: the pool is backed that far, outlives the slice, and is not written again.
    let source = unsafe { slice::from_raw_parts(start, trial.bytes as usize) };
    for (mut socket, piece) in sockets.iter().zip([usize::MAX, PIECE]).cycle() {
        if socket.read(&mut [0]).map_err(failed)? == 0 {
            break;
        }
        let mut pieces = (0..trial.copies).flat_map(|_| source.chunks(piece));
        pieces.try_for_each(|piece| socket.write_all(piece)).map_err(failed)?;
    }
    Ok(())
}

/// The seconds that one copy takes.
pub fn receive(trial: &Trial, sockets: [TcpStream; 2]) -> Result<f64> {
    let trial = &trial.shortened_on_host();
    let pool = trial.pool()?;
    let span = |mut socket: &TcpStream| -> io::Result<Duration> {
        let start = Instant::now();
        socket.write_all(&[0])?;
        for copy in 0..trial.copies {
            let target = ptr::with_exposed_provenance_mut((pool.address() + trial.target(copy)) as usize);
            // SAFETY: the pool is backed past every target, and nothing else touches it meanwhile.
            socket.read_exact(unsafe { slice::from_raw_parts_mut(target, trial.bytes as usize) })?;
        }
        Ok(start.elapsed())
    };
    // The sockets take turns, so that a disturbance does not fall on one alone. The first turn opens their windows.
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..=trial.repeats {
        for (socket, times) in sockets.iter().zip(&mut times) {
            times.push(span(socket).map_err(failed)?);
        }
    }
    if !pool.stream()?.matches(&CopyPlan::contiguous(trial.target(0), 0, trial.bytes), PATTERN)? {
        refuse!(Device, "a plain socket copy of {} bytes gave wrong bytes", trial.bytes);
    }
    Ok(times.map(|times| trial.median(times[1..].to_vec())).into_iter().fold(f64::INFINITY, f64::min))
}
