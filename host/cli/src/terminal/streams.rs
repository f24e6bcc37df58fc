//! Writing to stdout and stderr, and the exit code when a write has failed.

use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::sync::OnceLock;

use rdt_core::report::Channel;

use crate::terminal::blocked_output;
use crate::terminal::escape::sanitize;

/// The first failure of a write to stdout.
static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Takes the outcome of a write to stdout. A reader that has gone away is no reason to fail the run.
pub fn printed(outcome: io::Result<()>) {
    if let Err(error) = outcome
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        let _ = STDOUT_ERROR.set(error);
    }
}

/// The exit code of a command that has printed all that it had to.
pub fn exit_code(code: u8) -> u8 {
    if blocked_output::stdout_was_cut() {
        say(Channel::Stderr, "error: nothing was reading standard output, so the rest of it was dropped");
        return if code == 0 { 3 } else { code };
    }
    let Some(error) = STDOUT_ERROR.get() else { return code };
    say(Channel::Stderr, &format!("error: cannot write to standard output: {error}"));
    3
}

/// Writes a line.
pub fn say(channel: Channel, text: &str) {
    let line = sanitize(text) + "\n";
    match channel {
        Channel::Stdout => printed(stdout().write_all(line.as_bytes())),
        Channel::Stderr => drop(stderr().write_all(line.as_bytes())),
    }
}

/// Erases the bar, for a process that exits while one is drawn.
pub fn clear_line() {
    if stderr().is_terminal() {
        let _ = stderr().write_all(b"\r\x1b[2K");
    }
}
