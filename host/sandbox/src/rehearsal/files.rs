//! Hides from a rehearsal how two copies of a folder differ: in their times, their inodes and the order of their names.

use std::collections::HashMap;

use wasmtime::Result;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::filesystem::WasiFilesystemView;
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::sync::filesystem::types::{
    Descriptor, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream, ErrorCode, HostDescriptor,
    HostDirectoryEntryStream, MetadataHashValue, PathFlags,
};

use super::State;
use crate::wasi::VERSION;

/// Of every file. Even which files have the same one is up to the file system.
const INODE: MetadataHashValue = MetadataHashValue { lower: 1, upper: 0 };

#[derive(Default)]
pub(super) struct Files {
    /// What each stream of a folder's entries has yet to give, the next one last.
    listings: HashMap<u32, Vec<DirectoryEntry>>,
}

fn timeless(real: DescriptorStat) -> DescriptorStat {
    DescriptorStat {
        type_: real.type_,
        link_count: 1,
        size: if real.type_ == DescriptorType::RegularFile { real.size } else { 0 },
        data_access_timestamp: None,
        data_modification_timestamp: None,
        status_change_timestamp: None,
    }
}

fn list(state: &mut State, folder: Resource<Descriptor>) -> FsResult<Resource<DirectoryEntryStream>> {
    let stream = state.filesystem().read_directory(folder)?;
    let mut entries = Vec::new();
    while let Some(entry) = state.filesystem().read_directory_entry(Resource::new_borrow(stream.rep()))? {
        entries.push(entry);
    }
    entries.sort_by(|a, b| b.name.cmp(&a.name));
    state.files.listings.insert(stream.rep(), entries);
    Ok(stream)
}

/// An error that WASI has a code for goes to the guest, and any other traps.
fn answer<T>(result: FsResult<T>) -> Result<(Result<T, ErrorCode>,)> {
    match result {
        Ok(value) => Ok((Ok(value),)),
        Err(error) => Ok((Err(error.downcast()?.into()),)),
    }
}

type Open = (Resource<Descriptor>,);
type Named = (Resource<Descriptor>, PathFlags, String);

pub(super) fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    let mut types = linker.instance(&format!("wasi:filesystem/types@{VERSION}"))?;
    types.func_wrap("[method]descriptor.stat", |mut store, (file,): Open| {
        answer(store.data_mut().filesystem().stat(file).map(timeless))
    })?;
    types.func_wrap("[method]descriptor.stat-at", |mut store, (folder, flags, path): Named| {
        answer(store.data_mut().filesystem().stat_at(folder, flags, path).map(timeless))
    })?;
    types.func_wrap("[method]descriptor.metadata-hash", |_, _: Open| answer(Ok(INODE)))?;
    types.func_wrap("[method]descriptor.metadata-hash-at", |_, _: Named| answer(Ok(INODE)))?;
    types.func_wrap("[method]descriptor.read-directory", |mut store, (folder,): Open| {
        answer(list(store.data_mut(), folder))
    })?;
    types.func_wrap(
        "[method]directory-entry-stream.read-directory-entry",
        |mut store, (stream,): (Resource<DirectoryEntryStream>,)| {
            answer(Ok(store.data_mut().files.listings.get_mut(&stream.rep()).and_then(Vec::pop)))
        },
    )
}
