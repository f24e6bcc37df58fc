//! JavaScript guests.

use crate::{Cache, Error, Job, Language, Result, Sources, Toolchain};

pub struct JavaScript;

impl Language for JavaScript {
    fn name(&self) -> &'static str {
        "js"
    }

    fn entries(&self) -> &'static [&'static str] {
        &["main.js"]
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["js", "mjs"]
    }

    fn toolchain(&self, _: &Cache) -> Toolchain {
        Toolchain::Missing("this binary cannot build JavaScript".into())
    }

    fn build(&self, _: &Job) -> Result<Sources> {
        Err(Error::Toolchain("this binary cannot build JavaScript".into()))
    }
}
