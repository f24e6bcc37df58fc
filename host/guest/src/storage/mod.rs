//! The files that the user names: inputs, outputs, and the safetensors format in both directions.

mod header;
mod input;
mod inventory;
mod model;
mod model_folder;
mod output;

use std::path::{Component, Path};

pub use header::plan_safetensors;
pub use input::{Input, refuse_lfs_pointer};
pub use inventory::{Inventory, Member, Stamp};
pub use model::Model;
pub use output::{Output, OutputFile, Publication, Staging, is_mounted};
use rdt_core::{Result, refuse};

/// A guest's name for something in a folder, which must not lead out of it.
fn inside(name: &str) -> Result<&Path> {
    let path = Path::new(name);
    let mut parts = path.components().filter(|part| *part != Component::CurDir).peekable();
    if parts.peek().is_none() || !parts.all(|part| matches!(part, Component::Normal(_))) {
        refuse!(Invalid, "{name:?} is not a relative path that stays inside its folder");
    }
    Ok(path)
}
