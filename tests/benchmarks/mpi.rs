//! Finding or installing Open MPI, and running `mpi.c` with it.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::artifacts::ROOT;
use crate::binary::Document;
use crate::peer::{self, on_loopback, output};

/// Run in the repository's root.
const INSTALL: &str = "micromamba create -y -p ./target/openmpi -c conda-forge openmpi=5";
const INSTALLED: &str = "target/openmpi/bin";
const PROGRAM: &str = "target/bench-mpi";

/// Two ranks that may use any core, as workers may, and that talk through shared memory.
const LAUNCH: &str = "-n 2 --host localhost:2 --bind-to none --allow-run-as-root \
                      --mca pml ob1 --mca btl self,sm --mca osc sm --mca coll basic,libnbc,self";

/// The default, in which the kernel makes one copy; and two copies through large shared segments, one by each rank.
const TUNINGS: [&str; 2] =
    ["", "--mca smsc ^cma --mca btl_sm_max_send_size 1048576 --mca btl_sm_segment_size 67108864"];

pub struct OpenMpi {
    /// Where its programs are. Empty for those on the path.
    folder: PathBuf,
    /// Such as `Open MPI 5.0.11`.
    pub name: String,
}

impl OpenMpi {
    /// The inner error says what this machine lacks.
    pub fn prepare() -> Result<std::result::Result<Self, String>> {
        if let Some(obstacle) = peer::obstacle("mpirun") {
            return Ok(Err(obstacle));
        }
        let installed = || Self::at(&ROOT.join(INSTALLED));
        let install = || {
            let (program, words) = INSTALL.split_once(' ')?;
            output(Command::new(program).args(words.split(' '))).ok().and_then(|_| installed())
        };
        let Some(mpi) = Self::at(Path::new("")).or_else(installed).or_else(install) else {
            return Ok(Err(format!("no Open MPI 5; get it with `{INSTALL}`")));
        };
        std::fs::create_dir_all(ROOT.join("target"))?;
        // conda-forge's wrapper would look for conda-forge's compiler.
        output(mpi.compiler().env("OMPI_CC", "cc").args(["-O3", "tests/benchmarks/mpi.c", "-o", PROGRAM]))?;
        Ok(Ok(mpi))
    }

    /// Releases before 5 have other names for the settings.
    fn at(folder: &Path) -> Option<Self> {
        let banner = output(Command::new(folder.join("mpirun")).arg("--version")).ok()?;
        let version = banner.lines().next()?.strip_prefix("mpirun (Open MPI) ")?;
        let mpi = Self { folder: folder.into(), name: format!("Open MPI {version}") };
        let recent = version.split('.').next()?.parse::<u32>().ok()? >= 5;
        (recent && output(mpi.compiler().arg("--showme:version")).is_ok()).then_some(mpi)
    }

    fn compiler(&self) -> Command {
        Command::new(self.folder.join("mpicc"))
    }

    /// One key of the program's output, under each tuning.
    pub fn measure(&self, bytes: u64, iterations: u32, key: &str) -> Result<Vec<f64>> {
        let figure = |tuning| {
            let words = format!("{LAUNCH} {tuning} {PROGRAM} {bytes} {iterations}");
            let printed = output(on_loopback(&self.folder.join("mpirun")).args(words.split_whitespace()))?;
            Document(serde_json::from_str(&printed)?).number(&format!("/{key}"))
        };
        TUNINGS.into_iter().map(figure).collect()
    }
}
