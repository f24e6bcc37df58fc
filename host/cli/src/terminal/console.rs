//! What the terminal shows while a run goes on: guests' lines, and a progress bar once it has taken a while.

use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rdt_core::id::ActorId;
use rdt_core::report::{Channel, Notice};

use crate::terminal::escape::sanitize;
use crate::terminal::streams::say;

/// Shorter runs show no bar.
const SHOW_AFTER: Duration = Duration::from_millis(700);
/// A run that ends this soon after a finding shows it only once, as its error.
const SHOW_FINDING_AFTER: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(120);

pub struct Console {
    bar: ProgressBar,
    json: bool,
    /// Dropping the sender ends the thread that draws.
    draw_thread: Option<(mpsc::Sender<()>, std::thread::JoinHandle<()>)>,
    /// Dropping the sender keeps the finding from being shown.
    finding: OnceLock<mpsc::Sender<()>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("=> ")
}

/// Without the thread, there is only no bar.
fn start_drawing(bar: ProgressBar) -> Option<(mpsc::Sender<()>, std::thread::JoinHandle<()>)> {
    let (alive, ended) = mpsc::channel();
    let draw = move || {
        if ended.recv_timeout(SHOW_AFTER) == Err(RecvTimeoutError::Timeout) {
            bar.set_draw_target(ProgressDrawTarget::stderr_with_hz(10));
            while ended.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                bar.tick();
            }
        }
    };
    let thread = std::thread::Builder::new().name("progress".into()).spawn(draw).ok()?;
    Some((alive, thread))
}

impl Console {
    pub fn new(title: &str, json: bool) -> Self {
        let bar =
            ProgressBar::hidden().with_prefix(sanitize(title)).with_style(style("{spinner} {prefix}: {msg} {elapsed}"));
        let draw_thread = if stderr().is_terminal() { start_drawing(bar.clone()) } else { None };
        Self { bar, json, draw_thread, finding: OnceLock::new() }
    }

    pub fn stage(&self, name: &str) {
        self.bar.set_message(sanitize(name));
    }

    /// A stage that is long enough to be worth a line in a log, where there is no bar.
    pub fn announce(&self, name: &str) {
        self.stage(name);
        if self.draw_thread.is_none() {
            self.note(&format!("{}: {name}", self.bar.prefix()));
        }
    }

    pub fn note(&self, text: &str) {
        self.bar.suspend(|| say(Channel::Stderr, text));
    }

    pub fn progress(&self, done: u64, total: u64) {
        if self.draw_thread.is_none() {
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
        let (alive, ended) = mpsc::channel();
        let bar = self.bar.clone();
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
            Notice::Deadlock(finding) => {
                let waits = finding.operations.join("\n  ");
                self.note(&format!("note: the run goes on, but it has a {}\n  {waits}", finding.message));
            }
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
        if let Some((alive, thread)) = self.draw_thread.take() {
            drop(alive);
            let _ = thread.join();
        }
        self.bar.finish_and_clear();
    }
}
