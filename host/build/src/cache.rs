//! The per-user cache: fetched toolchains, and the builds of scripts.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::{Error, Package, Progress, Result, disk};

const TOOLCHAINS: &str = "toolchains";
const BUILDS: &str = "builds";
/// In a store, a link to the folder that it serves.
const SOURCE: &str = "source";
const KEEP_UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Debug)]
pub struct Cache {
    /// It may be read-only, as in a container whose image has the toolchains.
    home: Option<PathBuf>,
    /// Takes what `home` cannot.
    spare: PathBuf,
}

pub fn cache_folder() -> Option<PathBuf> {
    directories_next::BaseDirs::new().and_then(|it| path::absolute(it.cache_dir().join("rdt-host")).ok())
}

impl Cache {
    pub fn of_user() -> Self {
        let home = cache_folder();
        let spare = std::env::temp_dir().join(format!("rdt-host-{}", rustix::process::geteuid().as_raw()));
        Self { home, spare: path::absolute(&spare).unwrap_or(spare) }
    }

    #[cfg(test)]
    pub(crate) fn under(folder: &Path) -> Self {
        Self { home: Some(folder.join("home")), spare: folder.join("spare") }
    }

    /// The package's folder, if it has been fetched.
    pub fn find(&self, package: &Package) -> Option<PathBuf> {
        self.kept(&toolchain_name(package.title(), &package.key()))
    }

    /// The package's folder, fetched first if need be.
    pub fn fetch(&self, package: &Package, progress: &dyn Progress) -> Result<PathBuf> {
        self.keep(package.title(), &package.key(), progress, |folder| {
            progress.step(&format!("fetching {}", package.title()));
            package.install(folder)
        })
    }

    /// A folder that `fill` makes once for each `key`. It appears whole or not at all, by renaming, so nothing in it
    /// may depend on its path.
    pub fn keep(
        &self,
        title: &str,
        key: &[u8],
        progress: &dyn Progress,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let name = toolchain_name(title, key);
        if let Some(folder) = self.kept(&name) {
            return Ok(folder);
        }
        let parent = self.writable(TOOLCHAINS)?;
        let waiting = || progress.step(&format!("waiting for another build to get {title}"));
        let _lock = disk::lock(&parent.join(format!("{name}.lock")), waiting)?;
        let folder = parent.join(&name);
        if !folder.is_dir() {
            let partial = disk::scratch(&parent, &format!("{name}.partial-"))?;
            fill(partial.path())?;
            fs::rename(partial.path(), &folder).map_err(Error::io("create", &folder))?;
        }
        Ok(folder)
    }

    pub(crate) fn holds_toolchain(&self, file: &Path) -> bool {
        self.home.iter().chain([&self.spare]).any(|root| file.starts_with(root.join(TOOLCHAINS)))
    }

    /// Stands in for the `.rdt/` of a folder that has none.
    pub(crate) fn store(&self, folder: &Path) -> Result<PathBuf> {
        let (parent, title) = (self.writable(BUILDS)?, folder.file_name().unwrap_or_default().to_string_lossy());
        let store = parent.join(folder_name(&title, folder.as_os_str().as_encoded_bytes()));
        if !store.is_dir() {
            prune(&parent);
            fs::create_dir_all(&store).map_err(Error::io("create", &store))?;
            let _ = symlink(folder, store.join(SOURCE));
        }
        let _ = File::open(&store).and_then(|store| store.set_modified(SystemTime::now()));
        Ok(store)
    }

    fn kept(&self, name: &str) -> Option<PathBuf> {
        let roots = self.home.iter().chain(self.spare_is_private().then_some(&self.spare));
        roots.map(|root| root.join(TOOLCHAINS).join(name)).find(|folder| folder.is_dir())
    }

    fn writable(&self, part: &str) -> Result<PathBuf> {
        let usable = |root: &PathBuf| {
            let folder = root.join(part);
            fs::create_dir_all(&folder).and_then(|()| fs::canonicalize(folder)).ok().filter(|it| disk::is_writable(it))
        };
        let spare = || {
            let _ = DirBuilder::new().mode(0o700).create(&self.spare);
            self.spare_is_private().then_some(&self.spare).and_then(usable)
        };
        self.home.as_ref().and_then(usable).or_else(spare).ok_or_else(|| {
            Error::Toolchain(format!(
                "a build needs a cache, and neither {} nor {} can be written; set XDG_CACHE_HOME to a folder that can",
                self.home.as_deref().unwrap_or(Path::new("a home folder")).display(),
                self.spare.display()
            ))
        })
    }

    /// Programs are run from it, and anybody could have made a folder of that name first.
    fn spare_is_private(&self) -> bool {
        let user = rustix::process::geteuid().as_raw();
        fs::symlink_metadata(&self.spare).is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o022 == 0)
    }
}

/// Removes the stores whose folder is gone, and those that nobody has used for a long time.
fn prune(builds: &Path) {
    for store in fs::read_dir(builds).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let source = store.join(SOURCE);
        let age = fs::metadata(&store).and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
        if (source.is_symlink() && !source.exists() || age > Some(KEEP_UNUSED))
            && let Ok(lock) = File::options().append(true).open(store.join("lock"))
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(&store);
        }
    }
}

/// Machines of several kinds may share one home folder.
fn toolchain_name(title: &str, key: &[u8]) -> String {
    folder_name(title, &[std::env::consts::ARCH.as_bytes(), key].concat())
}

fn folder_name(title: &str, key: &[u8]) -> String {
    let plain = title.chars().take(40).map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' });
    format!("{}-{}", String::from_iter(plain), hex::encode(&Sha256::digest(key)[..8]))
}
