//! One native guest's process: its requests, what it prints, and its end.
//!
//! A request is a length of four bytes, a function's number and a flag for an answer in two, and the arguments in
//! CBOR. An answer is a length of four bytes, and a pickle of the results and of any news. A length counts what follows
//! it, and numbers are little-endian.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdt_core::id::ActorId;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Script;
use super::fork_server::send_with;
use crate::instance::MOST_ARGUMENT_BYTES;
use crate::wasi::Printer;

const WANTS_ANSWER: u16 = 1 << 15;
/// The most that one poll takes from a descriptor, so that a flood cannot keep the worker here.
const READ_BYTES: usize = 256 << 10;
/// The simulator shows output at a guest's next request, so that no timing decides its order, unless there is more.
const MOST_HELD_OUTPUT: usize = 1 << 20;
const TAIL_BYTES: usize = 4096;
const TAIL_LINES: usize = 20;
/// For a process that has been killed to end. One that a driver holds in the kernel runs no more of its code either.
const END_TIMEOUT: Duration = Duration::from_secs(3);

/// Why a guest has died.
pub(super) type Death = String;

pub(super) struct Request {
    pub function: usize,
    pub wants_answer: bool,
    pub arguments: Vec<u8>,
}

struct Output {
    /// `None` once all that could write to it have closed it.
    pipe: Option<PipeReader>,
    printer: Printer,
    unshown: Vec<u8>,
}

pub(super) struct Process {
    /// `None` once the process has closed its end.
    socket: Option<UnixStream>,
    /// The fork server says here how the process ended, and kills it when this end closes.
    status: UnixStream,
    outputs: [Output; 2],
    received: Vec<u8>,
    /// How much of that has been taken.
    taken: usize,
    /// The end of what it has printed.
    tail: Vec<u8>,
    /// `None` in the simulator.
    epoll: Option<Arc<OwnedFd>>,
    has_ended: bool,
}

/// Appends what there is. Returns false at the end of the stream.
fn read_some(from: impl AsFd, into: &mut Vec<u8>) -> bool {
    into.reserve(READ_BYTES);
    matches!(rustix::io::read(from, spare_capacity(into)), Ok(1..) | Err(Errno::AGAIN | Errno::INTR))
}

fn unwatch(epoll: Option<&Arc<OwnedFd>>, descriptor: impl AsFd) {
    if let Some(epoll) = epoll {
        let _ = epoll::delete(epoll, descriptor);
    }
}

impl Process {
    pub fn start(script: &Script, actor: ActorId, printers: [Printer; 2], settings: &[u8]) -> io::Result<Self> {
        let (socket, their_socket) = UnixStream::pair()?;
        let (status, their_status) = UnixStream::pair()?;
        let (stdout, their_stdout) = io::pipe()?;
        let (stderr, their_stderr) = io::pipe()?;
        let theirs = [their_status.as_fd(), their_socket.as_fd(), their_stdout.as_fd(), their_stderr.as_fd()];
        script.server.fork(settings, &theirs)?;
        for descriptor in [socket.as_fd(), status.as_fd(), stdout.as_fd(), stderr.as_fd()] {
            rustix::io::ioctl_fionbio(descriptor, true)?;
            if let Some(epoll) = &script.epoll {
                epoll::add(epoll, descriptor, EventData::new_u64(actor.0), EventFlags::IN)?;
            }
        }
        let [printer, error_printer] = printers;
        let outputs = [(stdout, printer), (stderr, error_printer)];
        Ok(Self {
            socket: Some(socket),
            status,
            outputs: outputs.map(|(pipe, printer)| Output { pipe: Some(pipe), printer, unshown: Vec::new() }),
            received: Vec::new(),
            taken: 0,
            tail: Vec::new(),
            epoll: script.epoll.clone(),
            has_ended: false,
        })
    }

    /// Takes in what has come, after waiting up to `timeout` for anything, or for room if the caller `writes`.
    pub fn poll(&mut self, timeout: Duration, writes: bool) -> Result<(), Death> {
        let status = self.status.as_fd();
        let [stdout, stderr] = [0, 1].map(|index| self.outputs[index].pipe.as_ref().map(AsFd::as_fd));
        // The socket comes first, so that all which was printed before a request is seen with it.
        let descriptors = [self.socket.as_ref().map(AsFd::as_fd), stdout, stderr, Some(status)];
        let mut polled = descriptors.map(|it| PollFd::from_borrowed_fd(it.unwrap_or(status), PollFlags::IN));
        if let Some(socket) = descriptors[0].filter(|_| writes) {
            polled[0] = PollFd::from_borrowed_fd(socket, PollFlags::IN | PollFlags::OUT);
        }
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        let [has_request, has_stdout, has_stderr, has_status] = polled.map(|it| !it.revents().is_empty());
        for (index, is_ready) in [has_stdout, has_stderr].into_iter().enumerate() {
            if is_ready {
                self.read_output(index);
            }
        }
        if has_status {
            return Err(self.read_end());
        }
        if has_request && let Some(socket) = self.socket.take_if(|socket| !read_some(socket, &mut self.received)) {
            unwatch(self.epoll.as_ref(), socket);
            // It is ending, or can make no more calls. A kill changes the status only of the latter.
            let _ = self.status.shutdown(std::net::Shutdown::Write);
        }
        if self.received.len() - self.taken > 2 * MOST_ARGUMENT_BYTES {
            return Err("its process sent more than one call can hold".into());
        }
        if self.epoll.is_some() || self.outputs.iter().any(|output| output.unshown.len() > MOST_HELD_OUTPUT) {
            self.show_output();
        }
        Ok(())
    }

    fn read_output(&mut self, index: usize) {
        let Output { pipe, unshown, .. } = &mut self.outputs[index];
        if let Some(pipe) = pipe.take_if(|pipe| !read_some(pipe, unshown)) {
            unwatch(self.epoll.as_ref(), pipe);
        }
    }

    fn show_output(&mut self) {
        for Output { printer, unshown, .. } in self.outputs.iter_mut().filter(|output| !output.unshown.is_empty()) {
            printer.print(unshown);
            self.tail.append(unshown);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        }
    }

    /// The fork server has begun to say how the process ended, or has ended itself.
    fn read_end(&mut self) -> Death {
        self.has_ended = true;
        let mut words = [0; TAIL_BYTES];
        let len = self.status.read(&mut words).unwrap_or(0);
        for index in [0, 1] {
            self.read_output(index);
        }
        self.show_output();
        let mut death = match len {
            0 => "its process ended with the one that it was forked from".into(),
            _ => format!("its process {}", String::from_utf8_lossy(&words[..len])),
        };
        let tail = String::from_utf8_lossy(&self.tail);
        let lines = Vec::from_iter(tail.lines().filter(|line| !line.trim().is_empty()));
        if !lines.is_empty() {
            death += &format!("\nits last output:\n{}", lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"));
        }
        death
    }

    pub fn next_request(&mut self) -> Result<Option<Request>, Death> {
        let Some((len, rest)) = self.received[self.taken..].split_first_chunk() else { return Ok(None) };
        let len = u32::from_le_bytes(*len) as usize;
        if !(2..=MOST_ARGUMENT_BYTES).contains(&len) {
            return Err(format!("its process sent a call of {len} bytes"));
        }
        let Some((head, arguments)) = rest.get(..len).and_then(<[u8]>::split_first_chunk) else { return Ok(None) };
        let head = u16::from_le_bytes(*head);
        let function = usize::from(head & !WANTS_ANSWER);
        let request = Request { function, wants_answer: head & WANTS_ANSWER != 0, arguments: arguments.into() };
        self.taken += 4 + len;
        if 2 * self.taken >= self.received.len() {
            self.received.drain(..std::mem::take(&mut self.taken));
            self.received.shrink_to(2 * READ_BYTES);
        }
        self.show_output();
        Ok(Some(request))
    }

    /// Returns how many bytes there was room for. If the process has gone, the next poll says so.
    pub fn send(&mut self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> usize {
        match self.socket.as_ref().map(|socket| send_with(socket, bytes, descriptors)) {
            Some(Ok(sent)) => sent,
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => 0,
            _ => bytes.len(),
        }
    }

    /// Has a process that is between two calls run its exit handlers, and waits for its end up to `timeout`.
    pub fn let_exit(&mut self, timeout: Duration) {
        if let Some(socket) = self.socket.take() {
            unwatch(self.epoll.as_ref(), socket);
        }
        self.wait_for_end(timeout);
        for output in &self.outputs {
            output.printer.finish_line();
        }
    }

    fn wait_for_end(&mut self, timeout: Duration) {
        let start = Instant::now();
        while !self.has_ended && start.elapsed() < timeout {
            let _ = self.poll(timeout.saturating_sub(start.elapsed()), false);
        }
    }
}

/// Its tensors pass to others next, so it must have stopped by then (rule 5). A simulated one is in a host call.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.status.shutdown(std::net::Shutdown::Write);
        if self.epoll.is_some() {
            self.wait_for_end(END_TIMEOUT);
        }
    }
}
