//! Whether another node's inputs hold what node 0's do.

use std::collections::BTreeMap;

use rdt_core::{Error, Kind, Result};
use rdt_guest::storage::{Input, Member};

use super::protocol::Inventories;

pub(super) type Inputs = BTreeMap<String, Input>;
/// An input's name, and one of its files.
pub(super) type File = (String, Member);

pub(super) fn inventories(inputs: &Inputs) -> Inventories {
    inputs.iter().map(|(name, input)| (name.clone(), input.inventory())).collect()
}

pub(super) fn difference(inputs: &Inputs, (name, member): &File, how: &str) -> Error {
    let path = inputs[name].path_of(member);
    Kind::BadInput.error(format!("--input {name} differs between nodes: {} {how}", path.display()))
}

/// The files whose bytes must be compared, since only their sizes are known to be equal.
pub(super) fn to_hash(inputs: &Inputs, ours: &Inventories, theirs: &Inventories, node: &str) -> Result<Vec<File>> {
    let mut to_hash = Vec::new();
    for (name, (ours, theirs)) in ours.keys().zip(ours.values().zip(theirs.values())) {
        for member in ours.keys().chain(theirs.keys().filter(|member| !ours.contains_key(member))) {
            let file = (name.clone(), member.clone());
            let how = match (ours.get(member), theirs.get(member)) {
                (ours, theirs) if ours == theirs => continue,
                (Some(ours), Some(theirs)) if ours.size == theirs.size => {
                    to_hash.push(file);
                    continue;
                }
                (Some(ours), Some(theirs)) => {
                    format!("has {} bytes on node 0, and {} on {node}", ours.size, theirs.size)
                }
                (Some(_), None) => format!("is missing on {node}"),
                (None, _) => format!("is on {node}, and not on node 0"),
            };
            return Err(difference(inputs, &file, &how));
        }
    }
    Ok(to_hash)
}
