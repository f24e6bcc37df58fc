//! `--record` and `--trace`: the first and last entries of a recording, and the files that a run's journal goes to.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rdt_core::message::Notice;
use rdt_core::{Error, Kind, Result, refuse};
use rdt_recording::{Perfetto, Scribe, Tag, Wanted, push};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::{Document, Kept};

pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub release: String,
    pub simulated: bool,
    /// The workload's name first.
    pub arguments: Vec<String>,
    pub seed: u64,
    pub functions: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct End {
    #[serde(flatten)]
    pub document: Kept,
    /// A [`Rerun`](crate::rerun::Rerun), which only the same release reads, or null.
    pub schedule: Value,
}

/// The files that the user has asked for.
#[derive(Clone, Debug, Default)]
pub struct Keep {
    pub record: Option<PathBuf>,
    pub trace: Option<PathBuf>,
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Kind::Io.error(error.to_string()).about(format_args!("cannot write {}", path.display()))
}

/// The same for two paths that lead to one file, even one that does not exist yet.
fn identity(path: &Path) -> Option<(u64, u64, Option<&std::ffi::OsStr>)> {
    let existing = path.metadata().map(|file| (file.dev(), file.ino(), None));
    existing.or_else(|_| folder_of(path).metadata().map(|folder| (folder.dev(), folder.ino(), path.file_name()))).ok()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Refuses a file to write that cannot be made, or that the command also uses in another way.
pub fn check_target<'a>(flag: &str, path: &Path, others: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let shown = path.display();
    if path.is_dir() {
        refuse!(Usage, "{flag} {shown} is a folder; name a file");
    }
    if !folder_of(path).is_dir() {
        refuse!(Usage, "{flag} {shown}: there is no folder {}", folder_of(path).display());
    }
    if let Some(other) = others.into_iter().find(|other| identity(other) == identity(path)) {
        refuse!(Usage, "{flag} {shown} would overwrite {}, which this command also uses", other.display());
    }
    Ok(())
}

impl Keep {
    pub fn check<'a>(&'a self, used: impl Iterator<Item = &'a Path> + Clone) -> Result<()> {
        self.record.iter().try_for_each(|path| check_target("--record", path, used.clone()))?;
        let used = used.chain(self.record.as_deref());
        self.trace.iter().try_for_each(|path| check_target("--trace", path, used.clone()))
    }

    pub fn wanted(&self) -> Wanted {
        Wanted { steps: self.record.is_some(), timeline: self.record.is_some() || self.trace.is_some() }
    }

    pub fn open_trace(&self) -> Result<Option<Perfetto>> {
        self.trace.as_deref().map(|path| create(path).map(Perfetto::new)).transpose()
    }

    /// A document's own failure matters more than that of a file.
    pub fn settle(&self, document: Document, outcomes: [io::Result<()>; 2]) -> Document {
        let failures = [&self.record, &self.trace].into_iter().zip(outcomes);
        let failures = failures.filter_map(|(path, outcome)| Some(unwritable(path.as_ref()?, &outcome.err()?)));
        failures.fold(document, |document, error| document.also_failing(error))
    }
}

fn create(path: &Path) -> Result<File> {
    File::create(path).map_err(|error| unwritable(path, &error))
}

pub struct Recorder {
    keep: Keep,
    scribe: Scribe,
}

impl Recorder {
    /// `None` if nothing is to be kept.
    pub fn begin(keep: &Keep, start: &Start, component: &[u8]) -> Result<Option<Self>> {
        let Some(path) = keep.record.as_ref().or(keep.trace.as_ref()) else { return Ok(None) };
        let (trace, recording) = (keep.open_trace()?, keep.record.as_deref().map(create).transpose()?);
        let mut first = Vec::new();
        if recording.is_some() {
            push(&mut first, Tag::Start, |body| body.bytes().extend(json!(start).to_string().as_bytes()));
            push(&mut first, Tag::Component, |body| body.bytes().extend(component));
        }
        let scribe = Scribe::start(recording, trace, &first).map_err(|error| unwritable(path, &error))?;
        Ok(Some(Self { keep: keep.clone(), scribe }))
    }

    pub fn take(&self, notice: &Notice) {
        match notice {
            Notice::Journal(entries) => self.scribe.add(|bytes| bytes.extend_from_slice(entries)),
            Notice::Line { actor, channel, text } => self.scribe.add(|bytes| {
                push(bytes, Tag::Line, |body| body.put((actor.id.0, &*actor.name, channel.descriptor(), text)));
            }),
            Notice::Progress { .. } => {}
        }
    }

    /// Ends the recording with the run's document, to which it adds the `transcript_digest`.
    pub fn end(self, mut document: Document, schedule: Value) -> Document {
        let written = self.scribe.finish();
        if self.keep.record.is_some() {
            document = document.with(json!({"transcript_digest": hex::encode(written.transcripts.digest())}));
        }
        let (mut last, end) = (Vec::new(), End { document: document.kept(), schedule });
        push(&mut last, Tag::End, |body| body.bytes().extend(json!(end).to_string().as_bytes()));
        self.keep.settle(document, written.close(&last))
    }
}
