//! A run's outputs, which must replace nothing that it uses, and must not mix with those of an earlier run.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use rdt_core::{Kind, Result, refuse};
use rdt_guest::storage::{Input, Output, Staging};

use crate::files::overlap::Location;
use crate::files::pending::folder_of;
use crate::terminal::text::listed;

/// Refuses an output that is, holds or lies in an input or another output.
pub fn check_apart(inputs: &BTreeMap<String, PathBuf>, outputs: &BTreeMap<String, PathBuf>) -> Result<()> {
    let flag = |kind: &str, (name, path): (&String, &PathBuf)| format!("--{kind} {name}={}", path.display());
    for output @ (name, path) in outputs {
        let own = flag("output", output);
        let location = Location::of(path);
        for other in outputs.iter().filter(|other| other.0 != name) {
            if location.holds(&Location::of(other.1)) {
                refuse!(Usage, "{own} overlaps {}; give each output a path of its own", flag("output", other));
            }
        }
        for input in inputs {
            if let Some(relation) = relation(path, &location, &Input::open(input.1)?) {
                refuse!(Usage, "{own} {relation} {}; name a path apart from the inputs", flag("input", input));
            }
        }
    }
    Ok(())
}

/// How an output overlaps an input, in words.
fn relation(path: &Path, output: &Location, input: &Input) -> Option<String> {
    let location = Location::of(input.path());
    if output.is(&location) {
        return Some("would overwrite".into());
    }
    if location.holds(output) {
        return Some("is inside".into());
    }
    if output.holds(&location) || input.path().is_symlink() && output.holds(&Location::of(folder_of(input.path()))) {
        return Some("holds".into());
    }
    // An index has its shards beside it, and a folder may have links to anywhere.
    let members = if path.exists() { input.inventory() } else { BTreeMap::new() };
    let file = members.keys().map(|it| input.path_of(it)).find(|file| output.holds(&Location::of(file)))?;
    Some(format!("could overwrite {}, which is part of", file.display()))
}

/// Dropping it discards all that was written.
pub struct Outputs {
    stagings: BTreeMap<String, Staging>,
    /// The workload's source, and the other files that the command writes. An output folder may hold them.
    protected: Vec<(PathBuf, Location)>,
}

impl Outputs {
    pub fn stage(paths: &BTreeMap<String, PathBuf>, protected: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let located = |path: PathBuf| {
            let location = Location::of(&path);
            (path, location)
        };
        let mut outputs = Self { stagings: BTreeMap::new(), protected: protected.map(located).collect() };
        for (name, path) in paths {
            outputs.check_not_protected(name, path)?;
            outputs.stagings.insert(name.clone(), Staging::new(path)?);
        }
        Ok(outputs)
    }

    pub fn for_guests(&self) -> BTreeMap<String, Output> {
        self.stagings.iter().map(|(name, staging)| (name.clone(), staging.output())).collect()
    }

    /// For a workload that is known to write these files in an output folder: refuses now what would be refused later.
    pub fn check_planned(&self, name: &str, files: &[String]) -> Result<()> {
        let Some(staging) = self.stagings.get(name) else { return Ok(()) };
        let mut paths = Vec::new();
        for file in files {
            let path = staging.output().check(Some(file))?;
            self.check_not_protected(name, &path)?;
            paths.push(path);
        }
        Series::among(&paths).try_for_each(|series| series.check(name))
    }

    /// The names of those in which no file was finished.
    pub fn unwritten(&self) -> impl Iterator<Item = &str> {
        self.stagings.iter().filter(|(_, staging)| staging.is_empty()).map(|(name, _)| name.as_str())
    }

    /// No file is moved unless all can be.
    pub fn publish(&mut self) -> Result<()> {
        let stagings = std::mem::take(&mut self.stagings);
        let plans = stagings.values().map(Staging::plan).collect::<Result<Vec<_>>>()?;
        for (name, plan) in stagings.keys().zip(&plans) {
            if let Err(error) = self.check_written(name, plan.files()) {
                let kept = stagings.into_values().filter(|staging| !staging.is_empty()).map(Staging::keep);
                let kept = Vec::from_iter(kept.map(|path| path.display().to_string())).join(" and ");
                return Err(Kind::Usage.error(format!("{}. What this run wrote is in {kept}", error.message())));
            }
        }
        plans.into_iter().try_for_each(|plan| plan.publish())
    }

    fn check_written(&self, name: &str, files: &[PathBuf]) -> Result<()> {
        files.iter().filter(|file| file.exists()).try_for_each(|file| self.check_not_protected(name, file))?;
        // A run may add to a series, as with a checkpoint. One that begins it again must replace all of it.
        Series::among(files).filter(Series::is_begun_again).try_for_each(|series| series.check(name))
    }

    fn check_not_protected(&self, name: &str, path: &Path) -> Result<()> {
        let location = Location::of(path);
        // A file that is yet to be written cannot become a folder either.
        if let Some((protected, _)) = self.protected.iter().find(|(_, protected)| protected.holds(&location)) {
            refuse!(Usage, "--output {name} would overwrite {}, which this command also uses", protected.display());
        }
        Ok(())
    }
}

/// The files of one folder whose names differ only in their numbers, as shards do.
#[derive(Default)]
struct Series {
    written: BTreeSet<OsString>,
    /// Those that are in the folder now.
    found: Vec<OsString>,
    folder: PathBuf,
}

/// A name without its numbers.
fn stem(name: &OsString) -> Vec<u8> {
    let mut stem =
        Vec::from_iter(name.as_encoded_bytes().iter().map(|&it| if it.is_ascii_digit() { b'0' } else { it }));
    stem.dedup_by(|a, b| (*a, *b) == (b'0', b'0'));
    stem
}

impl Series {
    /// Those that these files belong to.
    fn among(files: &[PathBuf]) -> impl Iterator<Item = Self> {
        let mut folders = BTreeMap::<&Path, BTreeMap<Vec<u8>, Self>>::new();
        for file in files {
            let name = OsString::from(file.file_name().unwrap_or_default());
            folders.entry(folder_of(file)).or_default().entry(stem(&name)).or_default().written.insert(name);
        }
        for (folder, all) in &mut folders {
            for name in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()) {
                if let Some(series) = all.get_mut(&stem(&name)) {
                    series.found.push(name);
                }
            }
            for series in all.values_mut() {
                series.folder = folder.into();
                series.found.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
            }
        }
        folders.into_values().flat_map(BTreeMap::into_values)
    }

    fn is_begun_again(&self) -> bool {
        self.found.first().is_some_and(|first| self.written.contains(first))
    }

    fn check(&self, name: &str) -> Result<()> {
        let stale = self.found.iter().filter(|file| !self.written.contains(*file));
        let stale = Vec::from_iter(stale.map(|file| file.to_string_lossy()));
        if !stale.is_empty() {
            let stale = listed(&Vec::from_iter(stale.iter().map(|it| &**it)));
            let folder = self.folder.display();
            refuse!(
                Usage,
                "--output {name} would leave {stale} of an earlier run beside its own files in {folder}; \
                 remove what is left of that run, or name another folder"
            );
        }
        Ok(())
    }
}
