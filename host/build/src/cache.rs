//! The per-user cache, and the toolchains that are fetched into it.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::{Error, Output, Progress, Result, Tool, disk};

const GET_PIP: &str = "install Python 3 with pip, as with `sudo apt-get install python3-pip`";
const GET_NPM: &str = "install Node.js 20 or later with npm, from https://nodejs.org";

/// Tools at pinned versions. The title, such as "componentize-py 0.25.1", is for people.
#[derive(Debug)]
pub enum Package {
    /// Installed with `pip install --no-deps --target`, so the folder goes on `PYTHONPATH`.
    Pip { title: &'static str, requirements: &'static [&'static str] },
    /// Installed with `npm ci --ignore-scripts`, so the folder has `node_modules`.
    Npm { title: &'static str, manifest: &'static str, lock: &'static str },
}

impl Package {
    pub fn title(&self) -> &'static str {
        let (Self::Pip { title, .. } | Self::Npm { title, .. }) = self;
        title
    }

    fn install(&self, folder: &Path) -> Result<Output> {
        match *self {
            Self::Pip { requirements, .. } => {
                let pip = || Tool::new("python3", GET_PIP).args(["-m", "pip"]).current_dir(folder);
                if !pip().arg("--version").run()?.status.success() {
                    return Err(Error::Toolchain(format!("python3 has no pip; {GET_PIP}")));
                }
                let install = pip().args(["install", "--no-input", "--disable-pip-version-check", "--no-deps"]);
                let install = install.args(["--no-user", "--only-binary=:all:", "--target", "."]);
                install.env("PIP_REQUIRE_VIRTUALENV", "0").args(requirements).run()
            }
            Self::Npm { manifest, lock, .. } => {
                disk::publish(&folder.join("package.json"), manifest.as_bytes())?;
                disk::publish(&folder.join("package-lock.json"), lock.as_bytes())?;
                let flags =
                    ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--include=optional"];
                Tool::new("npm", GET_NPM).arg("ci").args(flags).current_dir(folder).run()
            }
        }
    }
}

#[derive(Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn of_user() -> Self {
        let folders = directories_next::BaseDirs::new();
        Self { root: folders.map_or_else(std::env::temp_dir, |it| it.cache_dir().into()).join("rdt-host") }
    }

    /// The package's folder, if it has been fetched.
    pub fn find(&self, package: &Package) -> Option<PathBuf> {
        Some(self.toolchain(package.title(), format!("{package:?}").as_bytes())).filter(|folder| folder.is_dir())
    }

    /// The package's folder, fetched first if need be.
    pub fn fetch(&self, package: &Package, progress: &dyn Progress) -> Result<PathBuf> {
        let title = package.title();
        self.keep(title, format!("{package:?}").as_bytes(), progress, |folder| {
            progress.step(&format!("fetching {title}"));
            match package.install(folder)? {
                output if output.status.success() => Ok(()),
                output => Err(Error::Toolchain(format!("cannot fetch {title}:{}", output.last_words()))),
            }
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
        let folder = self.toolchain(title, key);
        if folder.is_dir() {
            return Ok(folder);
        }
        let (parent, name) = (self.root.join("toolchains"), folder_name(title, key));
        fs::create_dir_all(&parent).map_err(Error::io("create", &parent))?;
        let waiting = || progress.step(&format!("waiting for another build to get {title}"));
        let _lock = disk::lock(&parent.join(format!("{name}.lock")), waiting)?;
        if !folder.is_dir() {
            let partial = disk::scratch(&parent, &format!("{name}.partial-"))?;
            fill(partial.path())?;
            fs::rename(partial.path(), &folder).map_err(Error::io("create", &folder))?;
        }
        Ok(folder)
    }

    fn toolchain(&self, title: &str, key: &[u8]) -> PathBuf {
        self.root.join("toolchains").join(folder_name(title, key))
    }

    /// Stands in for the `.rdt/` of a folder that has none.
    pub(crate) fn store(&self, folder: &Path) -> PathBuf {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        self.root.join("builds").join(folder_name(&name, folder.as_os_str().as_encoded_bytes()))
    }
}

fn folder_name(title: &str, key: &[u8]) -> String {
    let plain = title.chars().take(40).map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' });
    format!("{}-{}", String::from_iter(plain), hex::encode(&Sha256::digest(key)[..8]))
}
