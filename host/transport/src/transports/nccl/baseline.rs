//! A bare NCCL loop: two processes on the cards of the first two workers, a blocking communicator, and one wait for
//! each row of copies.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use rdt_core::pattern::Pattern;
use rdt_core::tensor::CopyPlan;
use rdt_core::{Error, Kind, Result, refuse};

use super::communicator::{self, Communicator, Id, Message, Settings};
use super::environment::{Position, User};
use crate::baseline::{Trial, in_two_processes};
use crate::devices::cuda::stream::CudaStream;
use crate::devices::cuda::{Cuda, cards};
use crate::devices::{Device, Stream};
use crate::transports::Side;

const PATTERN: Pattern = Pattern::new(1, 0);

fn cut_off(error: io::Error) -> Error {
    Kind::Device.error(format!("the other process of the NCCL loop is gone: {error}"))
}

pub(super) fn bare_loop(trial: &Trial) -> Result<f64> {
    // In a process of its own, since the driver starts threads and does not survive a fork.
    let cards = in_two_processes(
        |mut socket| socket.write_all(&[cards::count().unwrap_or(0).min(2) as u8]).map_err(cut_off),
        |mut socket| read::<1>(&mut socket).map(|[count]| count.into()),
    )?;
    let shares_card = cards < 2.0;
    in_two_processes(|socket| send(trial, shares_card, socket), |socket| receive(trial, shares_card, socket))
}

fn read<const N: usize>(socket: &mut UnixStream) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes).map_err(cut_off)
}

fn send(trial: &Trial, shares_card: bool, mut socket: UnixStream) -> Result<()> {
    let mut end = End::open(trial, Side::Send, shares_card)?;
    end.stream.fill(&CopyPlan::contiguous(0, 0, trial.bytes), PATTERN)?;
    let id = communicator::new_id()?;
    socket.write_all(&id).map_err(cut_off)?;
    end.join(&id)?;
    while read::<1>(&mut socket).is_ok() {
        end.row(trial)?;
    }
    Ok(())
}

fn receive(trial: &Trial, shares_card: bool, mut socket: UnixStream) -> Result<f64> {
    let mut end = End::open(trial, Side::Receive, shares_card)?;
    let id = read(&mut socket)?;
    let done = Arc::new(());
    let mut watched = socket.try_clone().map_err(cut_off)?;
    let running = Arc::downgrade(&done);
    // NCCL would wait for a dead sender for ever.
    super::spawn("watch", move || {
        if read::<1>(&mut watched).is_err() && running.strong_count() > 0 {
            // SAFETY: it only ends the process, whose exit handlers might wait for the card.
            unsafe { libc::_exit(3) }
        }
    });
    end.join(&id)?;
    let mut time = || {
        let start = Instant::now();
        socket.write_all(&[0]).map_err(cut_off)?;
        end.row(trial).map(|()| start.elapsed())
    };
    time()?;
    let seconds = trial.median((0..trial.repeats).map(|_| time()).collect::<Result<_>>()?);
    if !end.stream.matches(&CopyPlan::contiguous(trial.target(0), 0, trial.bytes), PATTERN)? {
        refuse!(Device, "a bare NCCL loop of {} bytes gave wrong bytes", trial.bytes);
    }
    Ok(seconds)
}

struct End {
    side: Side,
    settings: Settings,
    pool: u64,
    stream: CudaStream,
    communicator: Option<Communicator>,
}

impl End {
    /// It is never dropped: that could wait for the other process, and this one is about to end.
    fn open(trial: &Trial, side: Side, shares_card: bool) -> Result<ManuallyDrop<Self>> {
        let second = side == Side::Receive;
        let position =
            Position { host: 0, index_on_card: (second && shares_card).into(), among_hidden: false, interface: "lo" };
        for (name, value) in User::read().defaults(&position) {
            // SAFETY: a baseline's process has one thread until it starts the driver.
            unsafe { std::env::set_var(name, value) };
        }
        let size = trial.pool_bytes();
        let device = Cuda::open((second && !shares_card).into(), size)?;
        device.grow(size)?;
        let stream = CudaStream::new(device.shared.clone())?;
        let settings = Settings { blocking: true, blocks: None, by_sockets: shares_card };
        Ok(ManuallyDrop::new(Self { side, settings, pool: device.address(), stream, communicator: None }))
    }

    fn join(&mut self, id: &Id) -> Result<()> {
        Communicator::join(&mut self.communicator, id, ((self.side == Side::Receive).into(), 2), self.settings)?;
        self.settle()
    }

    fn communicator(&mut self) -> &mut Communicator {
        self.communicator.as_mut().expect("a join that succeeds makes one")
    }

    /// Returns at once, unless the user has set `NCCL_COMM_BLOCKING=0`.
    fn settle(&mut self) -> Result<()> {
        while !self.communicator().is_ready()? {}
        Ok(())
    }

    fn row(&mut self, trial: &Trial) -> Result<()> {
        for copy in 0..trial.copies {
            let offset = if self.side == Side::Send { 0 } else { trial.target(copy) };
            let message = Message { side: self.side, address: self.pool + offset, len: trial.bytes };
            self.communicator.as_mut().map_or(Ok(()), |it| it.group(&[message], self.stream.queue()))?;
            self.settle()?;
        }
        // The context sleeps in a wait, which would add a wake-up to each row.
        self.stream.mark()?;
        while !self.stream.passed()? {
            self.communicator().is_ready()?;
            std::thread::yield_now();
        }
        Ok(())
    }
}
