//! The folder that holds a project's SDK and its last build, and the builds that are done in it.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::stamp::{self, Stamp};
use crate::trust::exposed_part;
use crate::{Cache, Error, Job, Progress, Project, Result, Sources, disk, embedded};

/// Its name in a project. A script's, and a read-only project's, is in the cache.
pub const STORE: &str = ".rdt";

pub struct Component {
    pub bytes: Vec<u8>,
    /// Nothing had changed since the last build.
    pub unchanged: bool,
    pub warnings: Vec<String>,
    /// The user's files that it was built from.
    pub sources: Vec<PathBuf>,
}

impl Project {
    pub fn build(&self, cache: &Cache, progress: &dyn Progress) -> Result<Component> {
        let store = Store::of(self, cache, progress)?;
        embedded::install(self.language, &store.path)?;

        let kept = store.path.join("built").join(self.entry.file_name().expect("the entry is a file"));
        let component = kept.join("workload.wasm");
        let stamp_path = kept.join("stamp.json");
        let recipe = stamp::recipe(self.language, &self.entry);
        if let Some(stamp) = Stamp::fresh(&stamp_path, &recipe)
            && let Ok(bytes) = fs::read(&component)
            && bytes.len() == stamp.size
        {
            return Ok(Component { bytes, unchanged: true, sources: stamp.sources(), warnings: stamp.warnings });
        }

        let scratch = disk::scratch(&store.path, "scratch-")?;
        let start = fs::metadata(&scratch).map_err(Error::io("read", scratch.path()))?;
        let collector = WarningCollector { progress, warnings: Mutex::default() };
        let job = Job {
            entry: &self.entry,
            folder: self.folder(),
            is_project: self.is_whole_folder(),
            sdk: store.path.join(self.language.name()),
            wit: store.path.join("wit"),
            scratch: scratch.path(),
            output: scratch.path().join("workload.wasm"),
            cache,
            progress: &collector,
        };
        let sources = self.language.build(&job)?;
        let bytes = fs::read(&job.output).map_err(Error::io("read", &job.output))?;
        let warnings = collector.warnings.lock().clone();
        let mut built = Component { bytes, unchanged: false, warnings, sources: Vec::new() };
        match sources {
            Sources::Tracked { unchanged, files } => {
                built.unchanged = unchanged;
                built.sources = files;
            }
            Sources::Files(files) => {
                let mut files = Vec::from_iter(files.iter().chain([&self.entry]).map(|file| self.folder().join(file)));
                files.retain(|file| !file.starts_with(&store.path) && !cache.holds_toolchain(file));
                built.sources = files.iter().filter(|file| file.is_file()).cloned().collect();
                // The old stamp must never stand beside the new component.
                let _ = fs::remove_file(&stamp_path);
                disk::publish(&component, &built.bytes)?;
                if let Some(stamp) = Stamp::new(recipe, files, &built, &start) {
                    disk::publish(&stamp_path, &stamp.to_bytes())?;
                }
            }
        }
        Ok(built)
    }
}

/// One build at a time has it.
struct Store {
    path: PathBuf,
    _lock: File,
}

impl Store {
    fn of(project: &Project, cache: &Cache, progress: &dyn Progress) -> Result<Self> {
        let own = project.folder().join(STORE);
        // A build deletes what it does not know in there, so a link to some other folder will not do.
        let make = || !own.is_symlink() && DirBuilder::new().recursive(true).mode(0o755).create(&own).is_ok();
        // Those who can change the source gain nothing by changing its build.
        let is_trusted = || exposed_part(&own).is_none() || exposed_part(&project.entry).is_some();
        let is_usable = project.is_whole_folder() && make() && disk::is_writable(&own) && is_trusted();
        let path = if is_usable { own } else { cache.store(project.folder())? };
        let lock = disk::lock(&path.join("lock"), || progress.step("waiting for another build of this folder"))?;
        Ok(Self { path, _lock: lock })
    }
}

/// Keeps the warnings, which belong to the component.
struct WarningCollector<'a> {
    progress: &'a dyn Progress,
    warnings: Mutex<Vec<String>>,
}

impl Progress for WarningCollector<'_> {
    fn step(&self, name: &str) {
        self.progress.step(name);
    }

    fn detail(&self, text: &str) {
        self.progress.detail(text);
    }

    fn warn(&self, message: &str) {
        self.warnings.lock().push(message.into());
    }
}
