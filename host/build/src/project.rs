//! From a path that the user gave to a component.

use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::stamp::{self, Stamp};
use crate::{Cache, Error, Job, LANGUAGES, Language, Progress, Result, Sources, disk, embedded};

/// The folder in a project that holds the SDK and the last build.
pub const STORE: &str = ".rdt";

pub struct Project {
    pub language: &'static dyn Language,
    entry: PathBuf,
    folder: PathBuf,
    is_project: bool,
}

pub struct Component {
    pub bytes: Vec<u8>,
    /// Nothing had changed since the last build.
    pub unchanged: bool,
    pub warnings: Vec<String>,
}

impl Project {
    pub fn at(path: &Path) -> Result<Self> {
        let full = fs::canonicalize(path).map_err(|cause| Error::Usage(format!("{}: {cause}", path.display())))?;
        let found = LANGUAGES.into_iter().find_map(|language| {
            let entry = if full.is_dir() {
                language.entries().iter().map(|name| full.join(name)).find(|entry| entry.is_file())
            } else {
                language.extensions().iter().any(|it| full.extension() == Some(it.as_ref())).then(|| full.clone())
            };
            Some((language, entry?))
        });
        let (language, entry) = found.ok_or_else(|| Error::Usage(format!("{} is no project", path.display())))?;
        let is_project = language.entries().iter().any(|name| entry.ends_with(name));
        Ok(Self { language, folder: entry.parent().expect("a file has a folder").into(), entry, is_project })
    }

    pub fn build(&self, cache: &Cache, progress: &dyn Progress) -> Result<Component> {
        let store = if self.is_project { self.folder.join(STORE) } else { cache.store(&self.folder) };
        let kept = store.join("built").join(self.entry.file_name().expect("the entry is a file"));
        let (component, stamp_path) = (kept.join("workload.wasm"), kept.join("stamp.json"));
        fs::create_dir_all(&kept).map_err(Error::io("create", &kept))?;
        let _lock = disk::lock(&store.join("lock"), || progress.step("waiting for another build of this folder"))?;
        embedded::install(self.language, &store)?;

        let recipe = stamp::recipe(self.language, &self.entry);
        if let (Some(stamp), Ok(bytes)) = (Stamp::fresh(&stamp_path, &recipe), fs::read(&component)) {
            return Ok(Component { bytes, unchanged: true, warnings: stamp.warnings });
        }
        let scratch = disk::scratch(&store, "scratch-")?;
        let start = fs::metadata(&scratch).map_err(Error::io("read", scratch.path()))?;
        let listener = Listener { progress, warnings: Mutex::default() };
        let job = Job {
            entry: &self.entry,
            folder: &self.folder,
            is_project: self.is_project,
            sdk: store.join(self.language.name()),
            wit: store.join("wit"),
            scratch: scratch.path(),
            output: scratch.path().join("workload.wasm"),
            cache,
            progress: &listener,
        };
        let sources = self.language.build(&job)?;
        let bytes = fs::read(&job.output).map_err(Error::io("read", &job.output))?;
        let warnings = listener.warnings.lock().clone();
        let files = match sources {
            Sources::Tracked { unchanged } => return Ok(Component { bytes, unchanged, warnings }),
            Sources::Files(files) => files.iter().chain([&self.entry]).map(|file| self.folder.join(file)).collect(),
        };
        let _ = fs::remove_file(&stamp_path);
        disk::publish(&component, &bytes)?;
        if let Some(stamp) = Stamp::new(recipe, files, warnings.clone(), &start) {
            disk::publish(&stamp_path, &stamp.to_bytes())?;
        }
        Ok(Component { bytes, unchanged: false, warnings })
    }
}

struct Listener<'a> {
    progress: &'a dyn Progress,
    warnings: Mutex<Vec<String>>,
}

impl Progress for Listener<'_> {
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
