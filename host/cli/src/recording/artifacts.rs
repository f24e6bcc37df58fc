//! The files that `--record`, `--trace` and `--report` name.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rdt_core::Result;
use rdt_recording::{Perfetto, SIGNATURE, Wanted};

use crate::files::pending::PendingFile;
use crate::files::target::{check_replaceable, check_target, unwritable};
use crate::recording::entries::Start;
use crate::report::{self, Report};
use crate::results::document::Document;

/// The files that the user has asked for.
#[derive(Clone, Debug, Default)]
pub struct Artifacts {
    pub record: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub report: Option<PathBuf>,
}

impl Artifacts {
    pub fn check<'a>(&'a self, used: impl Iterator<Item = &'a Path> + Clone) -> Result<()> {
        if let Some(path) = &self.record {
            check_target("--record", path, used.clone())?;
            check_replaceable("--record", path, "recording", SIGNATURE)?;
        }
        if let Some(path) = &self.trace {
            check_target("--trace", path, used.clone().chain(self.record.as_deref()))?;
            check_replaceable("--trace", path, "timeline", Perfetto::OPENING)?;
        }
        if let Some(path) = &self.report {
            report::check_path(path, used.chain(self.record.as_deref()).chain(self.trace.as_deref()))?;
        }
        Ok(())
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.record, &self.trace, &self.report].into_iter().flatten().map(PathBuf::as_path)
    }

    pub fn wanted(&self) -> Wanted {
        Wanted { steps: self.record.is_some(), timeline: self.any().is_some() }
    }

    pub fn any(&self) -> Option<&PathBuf> {
        self.record.as_ref().or(self.trace.as_ref()).or(self.report.as_ref())
    }

    pub fn report_of(&self, start: &Start) -> Option<Report> {
        self.report.clone().map(|path| Report { path, arguments: start.arguments.clone(), story: None })
    }

    pub fn open_trace(&self) -> Result<Option<(Perfetto, PendingFile)>> {
        let Some(path) = &self.trace else { return Ok(None) };
        let (file, pending) = PendingFile::of(path).map_err(|error| unwritable(path, &error))?;
        Ok(Some((Perfetto::new(file), pending)))
    }

    /// A new one is for its owner alone, because it holds whatever the guests read from their inputs.
    pub fn open_recording(&self) -> Result<Option<(File, PendingFile)>> {
        let Some(path) = &self.record else { return Ok(None) };
        PendingFile::named(path, 0o600).map(Some).map_err(|error| unwritable(path, &error))
    }

    /// A document's own failure matters more than that of a file.
    pub fn add_write_errors(&self, document: Document, outcomes: [io::Result<()>; 2]) -> Document {
        let failures = [&self.record, &self.trace].into_iter().zip(outcomes);
        let failures = failures.filter_map(|(path, outcome)| Some(unwritable(path.as_ref()?, &outcome.err()?)));
        failures.fold(document, |document, error| document.with_write_error(error))
    }
}
