//! Rust guests.

use crate::{Cache, Error, Job, Language, Result, Sources, Toolchain};

pub struct Rust;

impl Language for Rust {
    fn name(&self) -> &'static str {
        "rust"
    }

    fn entries(&self) -> &'static [&'static str] {
        &["Cargo.toml"]
    }

    fn extensions(&self) -> &'static [&'static str] {
        &[]
    }

    fn toolchain(&self, _: &Cache) -> Toolchain {
        Toolchain::Missing("this binary cannot build Rust".into())
    }

    fn build(&self, _: &Job) -> Result<Sources> {
        Err(Error::Toolchain("this binary cannot build Rust".into()))
    }
}
