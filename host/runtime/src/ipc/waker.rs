//! A futex in shared memory that a process sleeps on. Any thread or process that gives it work wakes it or, if it is
//! running a guest that computes, interrupts that with a signal.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::time::Duration;

use rdt_transport::mapping::Mapping;
use rustix::thread::futex;

const EMPTY: u32 = 0;
const NOTIFIED: u32 = 1;
const PARKED: u32 = 2;
const COMPUTING: u32 = 3;

/// Its default is to do nothing, so it harms no thread that gets it by mistake.
pub(crate) const INTERRUPT: libc::c_int = libc::SIGURG;

/// Whether a message has come on any of the channels that a process watches. Their senders wake it only if it sleeps or
/// computes.
pub(crate) type HasMail<'a> = &'a dyn Fn() -> bool;

#[derive(Clone, Copy)]
enum Word {
    State,
    /// These two say where the signal goes.
    Process,
    Thread,
}

/// The first words of a shared mapping.
#[derive(Clone, Debug)]
pub(crate) struct Waker(Arc<Mapping>);

impl Waker {
    pub const BYTES: usize = 4096;

    pub fn new(mapping: Mapping) -> Self {
        Self(Arc::new(mapping))
    }

    fn word(&self, word: Word) -> &AtomicU32 {
        // SAFETY: the word is aligned, mapped while `self` lives, and only ever accessed atomically.
        unsafe { AtomicU32::from_ptr(self.0.start().cast::<u32>().add(word as usize)) }
    }

    pub fn wake(&self) {
        match self.word(Word::State).swap(NOTIFIED, Ordering::AcqRel) {
            PARKED => _ = futex::wake(self.word(Word::State), futex::Flags::empty(), 1),
            COMPUTING => {
                let [process, thread] = [Word::Process, Word::Thread].map(|it| self.word(it).load(Ordering::Relaxed));
                // SAFETY: the call takes three numbers. If it fails, the guest runs until its next tick.
                unsafe { libc::syscall(libc::SYS_tgkill, process, thread, INTERRUPT) };
            }
            _ => {}
        }
    }

    /// After a message on a channel that the owner watches. This leaves the word in both processes' caches.
    pub fn wake_unless_polling(&self) {
        // With the fence in `wait`: either this sees that the owner sleeps, or the owner sees the message.
        fence(Ordering::SeqCst);
        if matches!(self.word(Word::State).load(Ordering::Relaxed), PARKED | COMPUTING) {
            self.wake();
        }
    }

    pub fn is_woken(&self) -> bool {
        self.word(Word::State).load(Ordering::Relaxed) == NOTIFIED
    }

    /// Whether [`Self::wake`] has been called since the last time. The owner must then look everywhere that work can
    /// come from.
    pub fn take_wake(&self) -> bool {
        self.is_woken() && self.word(Word::State).swap(EMPTY, Ordering::AcqRel) == NOTIFIED
    }

    /// Sleeps until a wake, which it takes, or at the longest for `timeout`.
    pub fn wait(&self, has_mail: HasMail<'_>, timeout: Option<Duration>) {
        let state = self.word(Word::State);
        if state.compare_exchange(EMPTY, PARKED, Ordering::AcqRel, Ordering::Acquire).is_ok() {
            fence(Ordering::SeqCst);
            if !has_mail() {
                let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
                // A signal, a timeout and a wake-up all mean the same to the caller.
                let _ = futex::wait(state, futex::Flags::empty(), PARKED, timeout.as_ref());
            }
        }
        state.swap(EMPTY, Ordering::AcqRel);
    }

    /// The guest that [`Self::interrupting`] runs has begun to wait, so it needs no signal.
    pub fn stop_interrupting(&self) {
        let state = self.word(Word::State);
        if state.load(Ordering::Relaxed) == COMPUTING {
            state.swap(NOTIFIED, Ordering::AcqRel);
        }
    }

    /// While `compute` runs, the first wake sends this thread [`INTERRUPT`]. Afterwards, it counts as woken.
    pub fn interrupting(&self, compute: impl FnOnce()) {
        self.word(Word::Process).store(std::process::id(), Ordering::Relaxed);
        self.word(Word::Thread).store(rustix::thread::gettid().as_raw_pid() as u32, Ordering::Relaxed);
        self.word(Word::State).swap(COMPUTING, Ordering::AcqRel);
        compute();
        self.word(Word::State).swap(NOTIFIED, Ordering::AcqRel);
    }
}
