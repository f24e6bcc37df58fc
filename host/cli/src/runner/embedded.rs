//! Lets any executable that links this crate act as `rdt-host`. A run needs a process of its own, for its signals,
//! and starts its workers from the same executable.

#![allow(unsafe_code, reason = "a test's `main` belongs to its harness, so the host starts before it")]

use std::process::Command;

/// Workers inherit it.
const MARK: &str = "RDT_HOST_EMBEDDED";

pub fn command() -> Command {
    // Keeps the linker from leaving the hook out.
    std::hint::black_box(&BEFORE_MAIN);
    let mut command = Command::new(crate::machine::subprocess::SELF);
    command.env(MARK, "1");
    command
}

// SAFETY: the section holds functions that the C runtime calls before `main`. The standard library's own, which keeps
// the arguments, has a priority and so comes earlier.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = act_as_host;

extern "C" fn act_as_host() {
    if std::env::var_os(MARK).is_some() {
        // SAFETY: no other thread runs yet. Rust's runtime, which never starts here, would do the same.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        std::process::exit(crate::dispatch::main().into());
    }
}
