//! Skipping a build. A new `.c` file joins a project by being there, so the stamp also covers the list of them.

use std::fs;
use std::path::PathBuf;

use super::C;
use crate::stamp::{self, Stamp};
use crate::{Component, Error, Job, Result, disk};

pub(super) struct LastBuild<'a> {
    job: &'a Job<'a>,
    recipe: String,
    component: PathBuf,
    stamp: PathBuf,
    start: fs::Metadata,
}

impl<'a> LastBuild<'a> {
    pub(super) fn of(job: &'a Job, sources: &[PathBuf]) -> Result<Self> {
        let kept = job.sdk.with_file_name("built").join(job.entry.file_name().unwrap_or_default());
        Ok(Self {
            job,
            recipe: format!("{} {sources:?}", stamp::recipe(&C, job.entry)),
            component: kept.join("c.wasm"),
            stamp: kept.join("c.json"),
            start: fs::metadata(job.scratch).map_err(Error::io("read", job.scratch))?,
        })
    }

    /// Gives the job the last component, if that is still right. Returns the files that it was built from.
    pub(super) fn reuse(&self) -> Result<Option<Vec<PathBuf>>> {
        match (Stamp::fresh(&self.stamp, &self.recipe), fs::read(&self.component)) {
            (Some(stamp), Ok(bytes)) if bytes.len() == stamp.size => {
                self.give(&bytes, &stamp.warnings).map(|()| Some(stamp.sources()))
            }
            _ => Ok(None),
        }
    }

    /// Gives the job a new component, and keeps it.
    pub(super) fn replace(self, bytes: Vec<u8>, warnings: Vec<String>, read: &[PathBuf]) -> Result<()> {
        self.give(&bytes, &warnings)?;
        let _ = fs::remove_file(&self.stamp);
        disk::publish(&self.component, &bytes)?;
        let files = read.iter().map(|file| self.job.folder.join(file)).filter(|file| !file.starts_with(&self.job.sdk));
        let built = Component { bytes, unchanged: false, warnings, sources: Vec::new() };
        let stamp = Stamp::new(self.recipe, files.collect(), &built, &self.start);
        if let Some(stamp) = stamp {
            disk::publish(&self.stamp, &stamp.to_bytes())?;
        }
        Ok(())
    }

    fn give(&self, bytes: &[u8], warnings: &[String]) -> Result<()> {
        for warning in warnings.iter() {
            self.job.progress.warn(warning);
        }
        disk::publish(&self.job.output, bytes)
    }
}
