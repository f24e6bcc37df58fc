//! The files that `--record`, `--trace` and `--report` name, and the refusal of one that must not be written.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rdt_core::{Error, Kind, Result, refuse};
use rdt_recording::{Perfetto, SIGNATURE, Wanted};
use rustix::fs::Access;

use crate::files::overlap::Location;
use crate::files::pending::{Draft, destination, folder_of};
use crate::recording::recorder::Start;
use crate::report::{self, Report};
use crate::results::document::Document;

/// The files that the user has asked for.
#[derive(Clone, Debug, Default)]
pub struct Keep {
    pub record: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub report: Option<PathBuf>,
}

pub fn unwritable(path: &Path, error: &io::Error) -> Error {
    Kind::Io.error(error.to_string()).about(format_args!("cannot write {}", path.display()))
}

/// Refuses a file to write that cannot be made, or that the command also uses in another way.
pub fn check_target<'a>(flag: &str, path: &Path, others: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let shown = path.display();
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        refuse!(Usage, "{flag} {shown} is a folder; name a file");
    }
    // A reader that stalls would hold the run past any timeout or signal.
    if path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
        refuse!(Usage, "{flag} {shown} is a pipe; name a file");
    }
    let target = destination(path);
    let folder = folder_of(&target);
    if !folder.is_dir() {
        refuse!(Usage, "{flag} {shown}: there is no folder {}", folder.display());
    }
    let location = Location::of(path);
    if let Some(other) = others.into_iter().find(|other| location.is(&Location::of(other))) {
        refuse!(Usage, "{flag} {shown} would overwrite {}, which this command also uses", other.display());
    }
    let gate = if path.exists() { path } else { folder };
    rustix::fs::access(gate, Access::WRITE_OK).map_err(|error| unwritable(path, &error.into()))
}

/// Refuses to replace a file that holds anything but an earlier one of its kind, which begins with `opening`.
fn check_replaceable(flag: &str, path: &Path, kind: &str, opening: &[u8]) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        let read = File::open(path).and_then(|file| file.take(opening.len() as u64).read_to_end(&mut start));
        read.map_err(|error| unwritable(path, &error))?;
    }
    if !opening.starts_with(&start) {
        refuse!(Usage, "{flag} {} would overwrite a file that is not a {kind}; name another", path.display());
    }
    Ok(())
}

impl Keep {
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
            check_target("--report", path, used.chain(self.record.as_deref()).chain(self.trace.as_deref()))?;
            check_replaceable("--report", path, "report", report::OPENING.as_bytes())?;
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

    pub fn open_trace(&self) -> Result<Option<(Perfetto, Draft)>> {
        let Some(path) = &self.trace else { return Ok(None) };
        let (file, draft) = Draft::of(path).map_err(|error| unwritable(path, &error))?;
        Ok(Some((Perfetto::new(file), draft)))
    }

    /// A new one is for its owner alone, because it holds whatever the guests read from their inputs.
    pub fn open_recording(&self) -> Result<Option<(File, Draft)>> {
        let Some(path) = &self.record else { return Ok(None) };
        Draft::named(path, 0o600).map(Some).map_err(|error| unwritable(path, &error))
    }

    /// A document's own failure matters more than that of a file.
    pub fn settle(&self, document: Document, outcomes: [io::Result<()>; 2]) -> Document {
        let failures = [&self.record, &self.trace].into_iter().zip(outcomes);
        let failures = failures.filter_map(|(path, outcome)| Some(unwritable(path.as_ref()?, &outcome.err()?)));
        failures.fold(document, |document, error| document.also_failing(error))
    }
}
