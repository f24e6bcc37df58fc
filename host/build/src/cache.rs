//! The per-user cache: fetched toolchains, the builds of scripts, and a folder for machine code.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::trust::{close_to_others, exposed_part, exposed_within};
use crate::{Error, Package, Progress, Result, disk};

const TOOLCHAINS: &str = "toolchains";
const BUILDS: &str = "builds";
const COMPILED: &str = "compiled";
/// In a store, a link to the folder that it serves.
const SOURCE: &str = "source";
const KEEP_UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Debug)]
pub struct Cache {
    /// It may be read-only, as in a container whose image has the toolchains.
    home: Option<PathBuf>,
    /// Takes what `home` cannot.
    fallback: PathBuf,
    /// Why the user's own cache is not `home`: others can change this part of its path.
    exposed: Option<PathBuf>,
}

impl Cache {
    pub fn of_user() -> Self {
        let home =
            directories_next::BaseDirs::new().and_then(|it| path::absolute(it.cache_dir().join("rdt-host")).ok());
        let fallback = std::env::temp_dir().join(format!("rdt-host-{}", rustix::process::geteuid().as_raw()));
        Self::at(home, path::absolute(&fallback).unwrap_or(fallback))
    }

    pub(crate) fn at(home: Option<PathBuf>, fallback: PathBuf) -> Self {
        let exposed = home.as_ref().and_then(|home| {
            let in_part = |part: &&str| exposed_part(&home.join(part));
            exposed_part(home).or_else(|| [TOOLCHAINS, BUILDS, COMPILED].iter().find_map(in_part))
        });
        Self { home: home.filter(|_| exposed.is_none()), fallback, exposed }
    }

    /// What to tell a user whose own cache is passed over.
    pub fn warning(&self) -> Option<String> {
        let exposed = self.exposed.as_ref()?.display();
        Some(format!(
            "the cache is not used, because other users can change {exposed}; \
             set XDG_CACHE_HOME to a folder that only you can write"
        ))
    }

    /// The folder for machine code, which no other user can change. It may be read-only.
    pub fn compiled(&self) -> Option<PathBuf> {
        if self.exposed.is_some() {
            self.fallback_part(COMPILED)
        } else {
            trusted_folder(self.home.as_ref()?, COMPILED)
        }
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
        discard_if_exposed(&folder, exposed_within(&folder))?;
        if !folder.is_dir() {
            // Nobody else can enter the outer folder, whatever modes the tools give their files.
            let private = disk::scratch(&parent, &format!("{name}.partial-"))?;
            let partial = private.path().join("whole");
            fs::create_dir(&partial).map_err(Error::io("create", &partial))?;
            fill(&partial)?;
            close_to_others(&partial).map_err(Error::io("protect", &partial))?;
            fs::rename(&partial, &folder).map_err(Error::io("create", &folder))?;
        }
        Ok(folder)
    }

    pub(crate) fn holds_toolchain(&self, file: &Path) -> bool {
        self.home.iter().chain([&self.fallback]).any(|root| file.starts_with(root.join(TOOLCHAINS)))
    }

    /// Stands in for the `.rdt/` of a folder that has none.
    pub(crate) fn store(&self, folder: &Path) -> Result<PathBuf> {
        let parent = self.writable(BUILDS)?;
        let title = folder.file_name().unwrap_or_default().to_string_lossy();
        let store = parent.join(folder_name(&title, folder.as_os_str().as_encoded_bytes()));
        discard_if_exposed(&store, exposed_part(&store))?;
        if !store.is_dir() {
            prune(&parent);
            DirBuilder::new().recursive(true).mode(0o700).create(&store).map_err(Error::io("create", &store))?;
            let _ = symlink(folder, store.join(SOURCE));
        }
        let _ = File::open(&store).and_then(|store| store.set_modified(SystemTime::now()));
        Ok(store)
    }

    fn kept(&self, name: &str) -> Option<PathBuf> {
        let mut folders = self.home.iter().chain([&self.fallback]).map(|root| root.join(TOOLCHAINS).join(name));
        let is_trusted = |folder: &Path| folder.ancestors().take(3).all(|part| exposed_part(part).is_none());
        folders.find(|folder| folder.is_dir() && is_trusted(folder) && exposed_within(folder).is_none())
    }

    fn writable(&self, part: &str) -> Result<PathBuf> {
        let own = self.home.as_ref().and_then(|home| trusted_folder(home, part));
        let folder = own.filter(|folder| disk::is_writable(folder)).or_else(|| self.fallback_part(part));
        folder.filter(|folder| disk::is_writable(folder)).ok_or_else(|| {
            Error::Toolchain(format!(
                "a build needs a cache that you can write and others cannot, and neither {} nor {} is one; \
                 set XDG_CACHE_HOME to a folder that is",
                self.home.as_deref().or(self.exposed.as_deref()).unwrap_or(Path::new("a home folder")).display(),
                self.fallback.display()
            ))
        })
    }

    fn fallback_part(&self, part: &str) -> Option<PathBuf> {
        let _ = DirBuilder::new().mode(0o700).create(&self.fallback);
        trusted_folder(&self.fallback, part)
    }
}

/// Makes a folder of a cache. Anybody could have made one of that name first, even a moment ago.
fn trusted_folder(root: &Path, part: &str) -> Option<PathBuf> {
    let folder = root.join(part);
    let is_trusted = || exposed_part(root).is_none() && exposed_part(&folder).is_none();
    if !is_trusted() {
        return None;
    }
    DirBuilder::new().recursive(true).mode(0o755).create(&folder).ok()?;
    fs::canonicalize(&folder).ok().filter(|_| is_trusted())
}

/// What others could have changed is made again.
fn discard_if_exposed(folder: &Path, exposed: Option<PathBuf>) -> Result<()> {
    if exposed.is_some() {
        fs::remove_dir_all(folder).map_err(Error::io("remove what other users can change in", folder))?;
    }
    Ok(())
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
