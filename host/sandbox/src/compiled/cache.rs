//! Machine code on disk, named by the hash of its Wasm. It is not compressed, so a run can map it as it is.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{MemfdFlags, SealFlags};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use wasmtime::{Engine, Result};

/// Room for about seventy builds of a Python workload.
const CAPACITY: u64 = 1 << 30;
/// What CRC-32 gives for any bytes that are followed by their own CRC-32.
const CRC_RESIDUE: u32 = 0x2144_df1c;

pub(crate) struct Cache {
    folder: PathBuf,
    capacity: u64,
}

impl Cache {
    /// No other user may be able to change the folder, or the way to it.
    pub fn at(folder: &Path) -> Option<Self> {
        let made = fs::create_dir_all(folder).inspect_err(|error| tracing::info!("compiling without a cache: {error}"));
        made.ok().map(|()| Self { folder: folder.into(), capacity: CAPACITY })
    }

    /// A file of what `compile` gives. A cache that is full or read-only costs time, and is no error.
    pub(super) fn file(
        &self,
        engine: &Engine,
        wasm: &[u8],
        compile: impl FnOnce(&Engine, &[u8]) -> Result<Vec<u8>>,
    ) -> Result<File> {
        let mut settings = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut settings);
        let path = self.folder.join(format!("{:x}-{:016x}", Sha256::digest(wasm), settings.finish()));
        if let Ok(file) = open(&path) {
            return Ok(file);
        }
        // Runs that start together would each spend all the cores on the same code.
        let _lock = CompileLock::take(path.with_extension("lock"));
        if let Ok(file) = open(&path) {
            return Ok(file);
        }
        tracing::info!(bytes = wasm.len(), "compiling");
        let code = compile(engine, wasm)?;
        self.store(&path, &code).or_else(|error| {
            tracing::info!("cannot write to the cache: {error}");
            Ok(sealed(&code)?)
        })
    }

    fn store(&self, path: &Path, code: &[u8]) -> io::Result<File> {
        self.evict(self.capacity.saturating_sub(code.len() as u64))?;
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(code)?;
        file.write_all(&crc32fast::hash(code).to_le_bytes())?;
        // Read-only, since workers inherit it.
        let stored = File::open(file.path())?;
        file.persist(path)?;
        Ok(stored)
    }

    /// Keeps the files that were used last, as far as they fit. A run that has mapped another one keeps its bytes.
    fn evict(&self, mut room: u64) -> io::Result<()> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files = Vec::from_iter(fs::read_dir(&self.folder)?.filter_map(describe));
        files.sort();
        for (_, size, path) in files.into_iter().rev() {
            if size > room {
                let _ = fs::remove_file(path);
            }
            room = room.saturating_sub(size);
        }
        Ok(())
    }
}

/// The bytes will run as machine code, so no file may pass that is damaged, or that another user could have written.
fn open(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    let mut crc = crc32fast::Hasher::new();
    let mut block = vec![0; 128 << 10];
    let found = file.metadata()?;
    if ![0, rustix::process::geteuid().as_raw()].contains(&found.uid()) || found.mode() & 0o022 != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    while let count @ 1.. = file.read(&mut block)? {
        crc.update(&block[..count]);
    }
    if crc.finalize() != CRC_RESIDUE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let _ = file.set_modified(SystemTime::now());
    Ok(file)
}

/// A lock that only saves work, so nothing depends on getting it.
struct CompileLock {
    path: PathBuf,
    _lock: Option<File>,
}

impl CompileLock {
    fn take(path: PathBuf) -> Self {
        Self { _lock: File::create(&path).ok().filter(|file| file.lock().is_ok()), path }
    }
}

impl Drop for CompileLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A file in memory that nobody can change.
pub(super) fn sealed(code: &[u8]) -> io::Result<File> {
    let flags = MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::memfd_create("rdt-workload", flags)?);
    file.write_all(code)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the cache had to compile.
    fn misses(cache: &Cache, wasm: &str) -> bool {
        let mut missed = false;
        let compile = |_: &Engine, _: &[u8]| {
            missed = true;
            Ok(vec![7; 96])
        };
        cache.file(&Engine::default(), wasm.as_bytes(), compile).unwrap();
        missed
    }

    fn files(cache: &Cache) -> Vec<PathBuf> {
        fs::read_dir(&cache.folder).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn a_full_cache_drops_what_was_used_longest_ago() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().into(), capacity: 250 };
        assert!(misses(&cache, "first") && misses(&cache, "second"));
        for path in files(&cache) {
            File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        assert!(!misses(&cache, "first"));
        assert!(misses(&cache, "third"));
        assert_eq!(files(&cache).len(), 2);
        assert!(!misses(&cache, "first") && misses(&cache, "second"));
    }

    #[test]
    fn a_damaged_file_is_compiled_again() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path()).unwrap();
        assert!(misses(&cache, "wasm"));
        let damages: [fn(&mut Vec<u8>); 3] = [Vec::clear, |bytes| bytes.truncate(50), |bytes| bytes[40] ^= 1];
        for damage in damages {
            let path = files(&cache).remove(0);
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
            assert!(misses(&cache, "wasm") && !misses(&cache, "wasm"));
        }
    }
}
