//! Which of NIXL's backends moves the bytes.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use serde::{Deserialize, Serialize};

use crate::os::library::Library;
use crate::topology::Nic;

pub(super) const VARIABLE: &str = "RDT_NIXL_BACKEND";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Backend {
    Ucx,
    Libfabric,
}

impl Backend {
    /// The user's choice.
    pub fn named() -> Result<Option<Self>, String> {
        let name = env::var_os(VARIABLE).unwrap_or_default();
        match name.to_string_lossy().to_uppercase().as_str() {
            "" => Ok(None),
            "UCX" => Ok(Some(Self::Ucx)),
            "LIBFABRIC" => Ok(Some(Self::Libfabric)),
            _ => Err(format!("{VARIABLE}={} names no backend; set it to UCX or LIBFABRIC", name.display())),
        }
    }

    pub fn default_for(nics: &[Nic]) -> Self {
        if nics.iter().any(|nic| nic.by_libfabric) { Self::Libfabric } else { Self::Ucx }
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Ucx => c"UCX",
            Self::Libfabric => c"LIBFABRIC",
        }
    }

    /// Refuses a plugin that the NIXL at `library` could not load, since NIXL's own status would not say why.
    pub fn check_plugin(self, library: &Path) -> Result<(), String> {
        let folder = env::var_os("NIXL_PLUGIN_DIR").map_or_else(|| library.with_file_name("plugins"), PathBuf::from);
        let plugin = folder.join(format!("libplugin_{self}.so"));
        if !plugin.exists() {
            return Err(format!("NIXL has no {self} backend: there is no {}", plugin.display()));
        }
        // The wheel brings all that UCX needs.
        if self == Self::Libfabric
            && let Err(fault) = Library::open(&plugin)
        {
            return Err(format!(
                "NIXL's {self} backend does not load ({fault}). It needs libfabric 1.20 or later, hwloc, and CUDA's \
                 runtime and driver on the loader's path"
            ));
        }
        Ok(())
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name().to_string_lossy())
    }
}
