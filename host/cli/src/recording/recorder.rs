//! Takes a run's journal to the files that keep it, between the first and last entries of a recording.

use std::io;

use rdt_core::Result;
use rdt_core::limits::check_fixed;
use rdt_core::report::Notice;
use rdt_recording::overview::Overview;
use rdt_recording::{LONGEST_ENTRY, Tag, Writer, push};
use serde_json::{Value, json};

use crate::files::pending::PendingFile;
use crate::files::target::unwritable;
use crate::recording::artifacts::Artifacts;
use crate::recording::entries::{End, Start};
use crate::report::Report;
use crate::results::document::Document;

pub struct Recorder {
    artifacts: Artifacts,
    writer: Writer,
    trace: Option<PendingFile>,
    pub report: Option<Report>,
}

impl Recorder {
    /// `None` if nothing is to be kept.
    pub fn begin(artifacts: &Artifacts, start: &Start, component: &[u8]) -> Result<Option<Self>> {
        let Some(path) = artifacts.any() else { return Ok(None) };
        let (timeline, trace) = artifacts.open_trace()?.unzip();
        let (recording, pending) = artifacts.open_recording()?.unzip();
        let mut first = Vec::new();
        if recording.is_some() {
            push(&mut first, Tag::Start, |body| body.bytes().extend(json!(start).to_string().as_bytes()));
            push(&mut first, Tag::Component, |body| body.bytes().extend(component));
        }
        let report = artifacts.report_of(start);
        let overview = report.is_some().then(Overview::default);
        let writer = Writer::start(recording, timeline, overview, &first).map_err(|error| unwritable(path, &error))?;
        // Now, because a run that is killed must leave what it has recorded.
        if let Some(pending) = pending {
            pending.commit().map_err(|error| unwritable(path, &error))?;
        }
        Ok(Some(Self { artifacts: artifacts.clone(), writer, trace, report }))
    }

    pub fn add(&self, notice: &Notice) {
        match notice {
            Notice::Journal(entries) => self.writer.add(|bytes| bytes.extend_from_slice(entries)),
            Notice::Line { actor, channel, text } => self.writer.add(|bytes| {
                push(bytes, Tag::Line, |body| body.put((actor.id.0, &*actor.name, channel.descriptor(), text)));
            }),
            Notice::Progress { .. } | Notice::Finding(_) | Notice::Deadlock(_) => {}
        }
    }

    /// Ends the recording with the run's document, to which it adds the `transcript_digest`.
    pub fn end(self, mut document: Document, schedule: Value) -> Document {
        let mut written = self.writer.finish();
        if self.artifacts.record.is_some() {
            document = document.with(json!({"transcript_digest": hex::encode(written.transcripts.digest())}));
        }
        let mut last = Vec::new();
        let end = End { document: document.to_stored(), schedule };
        let end = json!(end).to_string();
        let fits = check_fixed("bytes of results and findings", end.len(), LONGEST_ENTRY as u64);
        if fits.is_ok() {
            push(&mut last, Tag::End, |body| body.bytes().extend(end.as_bytes()));
        }
        let report = self.report.zip(written.overview.take());
        let [recording, trace] = written.close(&last);
        let recording = recording.and(fits.map_err(|error| io::Error::other(error.message())));
        let trace = trace.and_then(|()| self.trace.map_or(Ok(()), PendingFile::commit));
        let document = self.artifacts.add_write_errors(document, [recording, trace]);
        match report {
            Some((report, overview)) => report.write(document, overview),
            None => document,
        }
    }
}
