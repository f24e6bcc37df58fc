//! Pinned tools from pip and npm.

use std::path::Path;

use crate::{Error, Output, Result, Tool, disk};

pub(crate) const GET_PIP: &str = "install Python 3 with pip, as with `sudo apt-get install python3-pip`";
pub(crate) const GET_NODE: &str = "install Node.js 20 or later with npm, from https://nodejs.org";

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

    pub(crate) fn key(&self) -> Vec<u8> {
        format!("{self:?}").into()
    }

    pub(crate) fn install(&self, folder: &Path) -> Result<()> {
        let (client, output) = match *self {
            Self::Pip { requirements, .. } => ("pip", pip(requirements, folder)?),
            Self::Npm { manifest, lock, .. } => ("npm", npm(manifest, lock, folder)?),
        };
        if output.status.success() {
            return Ok(());
        }
        Err(Error::Toolchain(format!(
            "cannot fetch {}; check the network and {client}'s settings, and build again. {client} said:{}",
            self.title(),
            output.tail()
        )))
    }
}

fn pip(requirements: &[&str], folder: &Path) -> Result<Output> {
    let pip = || Tool::new("python3", GET_PIP).args(["-m", "pip"]).current_dir(folder);
    if !pip().arg("--version").run()?.status.success() {
        return Err(Error::Toolchain(format!("python3 has no pip; {GET_PIP}")));
    }
    let install = pip().args(["install", "--quiet", "--no-input", "--disable-pip-version-check", "--retries=1"]);
    let install = install.args(["--no-deps", "--no-user", "--only-binary=:all:", "--target=."]);
    install.env("PIP_REQUIRE_VIRTUALENV", "0").args(requirements).run()
}

fn npm(manifest: &str, lock: &str, folder: &Path) -> Result<Output> {
    disk::publish(&folder.join("package.json"), manifest.as_bytes())?;
    disk::publish(&folder.join("package-lock.json"), lock.as_bytes())?;
    // npm's own cache is in the home folder, which may be read-only, and would only hold a second copy.
    let downloads = disk::scratch(folder, "downloads-")?;
    let install = Tool::new("npm", GET_NODE).args(["ci", "--ignore-scripts", "--include=optional", "--loglevel=error"]);
    let install = install.args(["--no-audit", "--no-fund", "--no-update-notifier", "--logs-max=0"]);
    let install = install.args(["--fetch-retries=1", "--fetch-retry-mintimeout=1000"]);
    install.arg("--cache").arg(downloads.path()).current_dir(folder).run()
}
