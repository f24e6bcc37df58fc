//! What the terminal shows while a run goes on: guests' lines, and a progress bar once it has taken a while.

use std::ffi::OsStr;
use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rdt_core::id::ActorId;
use rdt_core::report::{Channel, Notice};

use crate::terminal::blocked_output;

/// Shorter runs show no bar.
const SHOW_AFTER: Duration = Duration::from_millis(700);
/// A run that ends this soon after a finding shows it only once, as its error.
const SHOW_FINDING_AFTER: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(120);

/// Replaces each character that a terminal would obey.
fn escaped(text: &str, escape: fn(char) -> String) -> String {
    let obeyed = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut clean = String::with_capacity(text.len());
    for character in text.chars() {
        if obeyed(character) { clean += &escape(character) } else { clean.push(character) }
    }
    clean
}

/// Text from a guest or a file, made fit for a terminal.
pub fn harmless(text: &str) -> String {
    escaped(text, |character| character.escape_default().collect())
}

/// The same for JSON, whose own rules escape only some of them. It parses as before.
pub fn harmless_json(json: &str) -> String {
    escaped(json, |character| format!("\\u{:04x}", u32::from(character)))
}

/// At most this many characters of a guest's text, with none that would hide or reorder the others.
pub fn clipped(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| harmless(text), |(end, _)| harmless(&text[..end]) + "…")
}

/// A word as it would be typed in a shell.
pub fn quoted(word: &OsStr) -> String {
    shlex::try_quote(&word.to_string_lossy()).expect("an argument holds no NUL").into()
}

/// The first failure of a write to stdout.
static LOSS: OnceLock<io::Error> = OnceLock::new();

/// Takes the outcome of a write to stdout. A reader that has gone away is no reason to fail the run.
pub fn printed(outcome: io::Result<()>) {
    outcome.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe).map(|error| LOSS.set(error));
}

/// The exit code of a command that has printed all that it had to.
pub fn unless_lost(code: u8) -> u8 {
    if blocked_output::stdout_was_cut() {
        say(Channel::Stderr, "error: nothing was reading standard output, so the rest of it was dropped");
        return if code == 0 { 3 } else { code };
    }
    let Some(error) = LOSS.get() else { return code };
    say(Channel::Stderr, &format!("error: cannot write to standard output: {error}"));
    3
}

/// Writes a line.
pub fn say(channel: Channel, text: &str) {
    let line = harmless(text) + "\n";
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

pub struct Console {
    bar: ProgressBar,
    json: bool,
    /// Dropping the sender ends the thread that draws.
    drawer: Option<(mpsc::Sender<()>, std::thread::JoinHandle<()>)>,
    /// Dropping the sender keeps the finding from being shown.
    finding: OnceLock<mpsc::Sender<()>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("=> ")
}

impl Console {
    pub fn new(title: &str, json: bool) -> Self {
        let bar =
            ProgressBar::hidden().with_prefix(harmless(title)).with_style(style("{spinner} {prefix}: {msg} {elapsed}"));
        let drawer = stderr().is_terminal().then(|| {
            let ((alive, ended), bar) = (mpsc::channel(), bar.clone());
            let draw = move || {
                if ended.recv_timeout(SHOW_AFTER) == Err(RecvTimeoutError::Timeout) {
                    bar.set_draw_target(ProgressDrawTarget::stderr_with_hz(10));
                    while ended.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                        bar.tick();
                    }
                }
            };
            std::thread::Builder::new().name("progress".into()).spawn(draw).ok().map(|thread| (alive, thread))
        });
        Self { bar, json, drawer: drawer.flatten(), finding: OnceLock::new() }
    }

    pub fn stage(&self, name: &str) {
        self.bar.set_message(harmless(name));
    }

    /// A stage that is long enough to be worth a line in a log, where there is no bar.
    pub fn announce(&self, name: &str) {
        self.stage(name);
        if self.drawer.is_none() {
            self.note(&format!("{}: {name}", self.bar.prefix()));
        }
    }

    pub fn note(&self, text: &str) {
        self.bar.suspend(|| say(Channel::Stderr, text));
    }

    pub fn progress(&self, done: u64, total: u64) {
        if self.drawer.is_none() {
            return;
        }
        if self.bar.length() != Some(total) {
            self.bar.set_style(style("{spinner} {prefix}: {msg} {elapsed} [{bar:30}] {pos}/{len}"));
            self.bar.set_length(total);
        }
        self.bar.set_position(done);
    }

    /// The run may never end by itself, and its user must learn of the finding all the same.
    fn show_soon(&self, finding: String) -> mpsc::Sender<()> {
        let ((alive, ended), bar) = (mpsc::channel(), self.bar.clone());
        let show = move || {
            if ended.recv_timeout(SHOW_FINDING_AFTER) == Err(RecvTimeoutError::Timeout) {
                bar.suspend(|| {
                    say(Channel::Stderr, &format!("note: the run goes on, but it will fail with: {finding}"))
                });
            }
        };
        // Without the thread, the finding is still shown at the run's end.
        let _ = std::thread::Builder::new().name("finding".into()).spawn(show);
        alive
    }

    pub fn show(&self, notice: Notice) {
        match notice {
            Notice::Journal(_) => {}
            Notice::Finding(message) => _ = self.finding.get_or_init(|| self.show_soon(message)),
            Notice::Progress { done, total } => self.progress(done, total),
            Notice::Line { actor, channel, text } => {
                let line = if actor.id == ActorId::DRIVER { text } else { format!("[{}] {text}", actor.name) };
                self.bar.suspend(|| say(if self.json { Channel::Stderr } else { channel }, &line));
            }
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.finding.take();
        if let Some((alive, thread)) = self.drawer.take() {
            drop(alive);
            let _ = thread.join();
        }
        self.bar.finish_and_clear();
    }
}
