//! Installing Ray, and timing its start.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use tempfile::TempDir;

use crate::Result;
use crate::artifacts::ROOT;
use crate::peer::{self, on_loopback, output};

pub const VERSION: &str = "2.61.0";

/// The least that a user waits for: no dashboard, no actor and no torch. The shutdown is not timed.
const START: &str = "\
import time
import ray
ray.init(address='local', include_dashboard=False)
print(time.time())
ray.shutdown()
";

pub struct Ray {
    packages: PathBuf,
}

impl Ray {
    /// The inner error says what this machine lacks.
    pub fn prepare() -> Result<std::result::Result<Self, String>> {
        if let Some(obstacle) = peer::obstacle("Ray") {
            return Ok(Err(obstacle));
        }
        let packages = ROOT.join(format!("target/ray-{VERSION}"));
        if !packages.exists() {
            fs::create_dir_all(ROOT.join("target"))?;
            let partial = TempDir::new_in(ROOT.join("target"))?;
            let mut pip = Command::new("python3");
            pip.args(["-m", "pip", "install", "--quiet", &format!("ray=={VERSION}"), "--target"]).arg(partial.path());
            if output(&mut pip).is_err() {
                return Ok(Err(format!("`python3 -m pip` cannot install ray=={VERSION}")));
            }
            fs::rename(partial.path(), &packages)?;
        }
        Ok(Ok(Self { packages }))
    }

    /// From the start of Python until `ray.init` has returned.
    pub fn start_milliseconds(&self) -> Result<f64> {
        // Ray must find no credentials and no cluster of the user's. Without this file it asks which cloud it is in.
        let home = TempDir::new()?;
        fs::write(home.path().join("ray_bootstrap_config.yaml"), "provider:\n  type: local\n")?;
        let mut python = on_loopback(Path::new("python3"));
        python.args(["-c", START]).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        python.env("HOME", home.path()).env("RAY_TMPDIR", home.path()).env("PYTHONPATH", &self.packages);
        python.env("RAY_USAGE_STATS_ENABLED", "0").env("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0");

        let start = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        let printed = output(&mut python)?;
        let ready = printed.lines().find_map(|line| line.parse::<f64>().ok()).ok_or("Ray printed no time")?;
        Ok((ready - start) * 1e3)
    }
}
