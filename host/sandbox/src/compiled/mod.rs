//! A workload's machine code, as files that each process of a run maps.

mod cache;
mod libraries;
mod signature;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

pub(crate) use cache::Cache;
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Module, Result};

use self::libraries::Split;

pub(crate) struct Compiled {
    pub component: Component,
    libraries: Vec<Module>,
    /// Those of the libraries, and then the component's.
    pub files: Vec<File>,
}

impl Compiled {
    pub fn of(engine: &Engine, bytes: &[u8], cache: Option<&Cache>) -> Result<Self> {
        let by_parts = |cache| {
            let Split { libraries, rest } = libraries::split(bytes)?;
            let compiled = Self::of_parts(engine, &libraries, &rest, cache);
            compiled.inspect_err(|error| tracing::info!("cannot compile the component by parts: {error:#}")).ok()
        };
        let whole = |cache| Self::of_parts(engine, &[], bytes, cache);
        // An error must speak of the component as its author made it.
        let compiled = cache.and_then(|_| by_parts(cache)).map_or_else(|| whole(cache), Ok);
        match compiled {
            // A folder on a `noexec` mount takes the files, which then cannot be mapped.
            Err(error) if error.is::<Unmappable>() => whole(None),
            compiled => compiled,
        }
    }

    #[allow(unsafe_code)]
    fn of_parts(engine: &Engine, libraries: &[&[u8]], component: &[u8], cache: Option<&Cache>) -> Result<Self> {
        let file = |wasm, compile: fn(&Engine, &[u8]) -> Result<Vec<u8>>| match cache {
            Some(cache) => cache.file(engine, wasm, compile),
            None => Ok(cache::sealed(&compile(engine, wasm)?)?),
        };
        let libraries = libraries.iter().map(|library| file(library, Engine::precompile_module));
        let files = libraries.chain([file(component, Engine::precompile_component)]).collect::<Result<_>>()?;
        // SAFETY: each file is what Wasmtime compiled. It is either sealed, or is in the cache, which has checked its
        // bytes and never writes to a file again.
        unsafe { Self::load(engine, files) }.map_err(|error| error.context(Unmappable))
    }

    /// # Safety
    /// The files are the [`files`](Self::files) of another `Compiled`, and never change.
    #[allow(unsafe_code)]
    pub unsafe fn load(engine: &Engine, files: Vec<File>) -> Result<Self> {
        let path = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let (component, libraries) = files.split_last().expect("there is a component");
        // SAFETY: the caller's promise.
        let libraries = libraries.iter().map(|file| unsafe { Module::deserialize_file(engine, path(file)) });
        let libraries = libraries.collect::<Result<_>>()?;
        // SAFETY: the caller's promise.
        let component = unsafe { Component::deserialize_file(engine, path(component)) }?;
        Ok(Self { component, libraries, files })
    }

    pub fn add_libraries_to<T: 'static>(&self, linker: &mut Linker<T>) -> Result<()> {
        let mut libraries = self.libraries.iter().enumerate();
        libraries.try_for_each(|(index, library)| linker.root().module(&libraries::name(index), library))
    }
}

/// The fault is the machine's, not the component's.
#[derive(Debug, thiserror::Error)]
#[error("cannot map the compiled workload")]
pub(crate) struct Unmappable;
