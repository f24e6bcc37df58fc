//! Ending a command whose stdout or stderr nobody reads, once `--timeout` has passed or a signal has come.
//!
//! Any thread may be stuck in a write by then, and hold the stream's lock. So the stream is pointed at `/dev/null`, and
//! every thread gets a harmless signal, after which the kernel begins its write again.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A stream that takes nothing for this long is blocked.
const BLOCKED_AFTER_MS: libc::c_int = 500;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

static DEADLINE: Mutex<Option<Instant>> = Mutex::new(None);
static DEADLINE_SET: Condvar = Condvar::new();
static STDOUT_CUT: AtomicBool = AtomicBool::new(false);

/// From this much later on, a blocked stream is given up.
pub fn give_up_after(time: Duration) {
    static STARTED: Once = Once::new();
    *DEADLINE.lock() = Instant::now().checked_add(time);
    DEADLINE_SET.notify_one();
    STARTED.call_once(|| {
        if let Err(error) = std::thread::Builder::new().name("output".into()).spawn(watch) {
            tracing::warn!(%error, "a blocked output will not be noticed");
        }
    });
}

pub fn stdout_was_cut() -> bool {
    STDOUT_CUT.load(Ordering::Acquire)
}

fn watch() {
    loop {
        await_deadline();
        for stream in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            if is_blocked(stream) {
                STDOUT_CUT.fetch_or(stream == libc::STDOUT_FILENO, Ordering::AcqRel);
                // There may be nowhere to report a failure. The next look tries again.
                let _ = cut(stream);
            }
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn await_deadline() {
    let mut deadline = DEADLINE.lock();
    loop {
        match *deadline {
            Some(at) if at <= Instant::now() => return,
            Some(at) => _ = DEADLINE_SET.wait_until(&mut deadline, at),
            None => DEADLINE_SET.wait(&mut deadline),
        }
    }
}

fn is_blocked(stream: RawFd) -> bool {
    let mut watched = libc::pollfd { fd: stream, events: libc::POLLOUT, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`.
    unsafe { libc::poll(&mut watched, 1, BLOCKED_AFTER_MS) == 0 }
}

fn cut(stream: RawFd) -> io::Result<()> {
    signal_hook::flag::register(libc::SIGURG, Arc::default())?;
    let threads = std::fs::read_dir("/proc/self/task")?;
    let nowhere = File::options().write(true).open("/dev/null")?;
    // SAFETY: the stream's descriptor stays open, and only leads elsewhere.
    unsafe { libc::dup2(nowhere.as_raw_fd(), stream) };
    for thread in threads.flatten().filter_map(|entry| entry.file_name().to_str()?.parse::<libc::pid_t>().ok()) {
        // SAFETY: it signals a thread of this process, which has a handler.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, libc::SIGURG) };
    }
    Ok(())
}
