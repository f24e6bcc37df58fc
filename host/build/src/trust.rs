//! Whether another user could have put something at a path. Programs are run from the cache, so none must.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use uzers::os::unix::GroupExt;
use walkdir::WalkDir;

/// The part of an absolute path through which others could change what lies there: the path itself, or a folder or
/// link on the way. Parts that do not exist are passed over.
pub fn exposed_part(path: &Path) -> Option<PathBuf> {
    exposed_on_the_way(path, false)
}

/// The same for a folder and all that it holds.
pub fn exposed_within(folder: &Path) -> Option<PathBuf> {
    let is_open = |entry: &walkdir::DirEntry| entry.metadata().is_ok_and(|it| is_exposed(entry.path(), &it, false));
    let within = || WalkDir::new(folder).into_iter().flatten().find(is_open).map(walkdir::DirEntry::into_path);
    exposed_part(folder).or_else(within)
}

/// Takes back the write permission that a generous umask has given others.
pub fn close_to_others(folder: &Path) -> std::io::Result<()> {
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        let mode = entry.metadata()?.mode();
        if !entry.path_is_symlink() && mode & 0o022 != 0 {
            rustix::fs::chmod(entry.path(), Mode::from_raw_mode(mode & !0o022))?;
        }
    }
    Ok(())
}

fn exposed_on_the_way(path: &Path, is_parent: bool) -> Option<PathBuf> {
    for (height, part) in path.ancestors().enumerate() {
        let is_parent = is_parent || height > 0;
        let Ok(found) = fs::symlink_metadata(part) else { continue };
        if is_exposed(part, &found, is_parent) {
            return Some(part.into());
        }
        // A loop of links does not exist, and so is not followed.
        if let Ok(target) = fs::read_link(part)
            && part.exists()
            && let Some(exposed) = exposed_on_the_way(&part.with_file_name(target), is_parent)
        {
            return Some(exposed);
        }
    }
    None
}

fn is_exposed(path: &Path, found: &Metadata, is_parent: bool) -> bool {
    let is_ours = [0, rustix::process::geteuid().as_raw()].contains(&found.uid());
    if !(is_ours || is_parent && is_outside_the_namespace(found.uid())) {
        return true;
    }
    let mode = Mode::from_raw_mode(found.mode());
    // In a sticky folder, such as /tmp, others can add names but not replace ours.
    if found.is_symlink() || is_parent && mode.contains(Mode::SVTX) {
        return false;
    }
    mode.contains(Mode::WOTH) || mode.contains(Mode::WGRP) && (has_acl(path) || !is_private_group(found.gid()))
}

/// In a container without privileges, root's folders show an owner that the container does not have.
fn is_outside_the_namespace(owner: u32) -> bool {
    let holds = |line: &str| match Vec::from_iter(line.split_whitespace().flat_map(str::parse::<u64>))[..] {
        [first, _, count] => (first..first + count).contains(&owner.into()),
        _ => false,
    };
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|ranges| !ranges.lines().any(holds))
}

/// The group's permissions then stand for those of any user that the list names.
fn has_acl(path: &Path) -> bool {
    rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0][..]).is_ok()
}

/// Root's group, or the one that many distributions make for each user alone, along with a umask of 002.
fn is_private_group(id: u32) -> bool {
    if id == 0 {
        return true;
    }
    let (Some(user), Some(group)) = (uzers::get_effective_username(), uzers::get_group_by_gid(id)) else {
        return false;
    };
    group.name() == user && group.members().iter().all(|member| *member == user)
}
