//! C guests.

use crate::{Cache, Error, Job, Language, Result, Sources, Toolchain};

pub struct C;

impl Language for C {
    fn name(&self) -> &'static str {
        "c"
    }

    fn entries(&self) -> &'static [&'static str] {
        &["main.c"]
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["c"]
    }

    fn toolchain(&self, _: &Cache) -> Toolchain {
        Toolchain::Missing("this binary cannot build C".into())
    }

    fn build(&self, _: &Job) -> Result<Sources> {
        Err(Error::Toolchain("this binary cannot build C".into()))
    }
}
