//! Python guests.

use crate::{Cache, Error, Job, Language, Result, Sources, Toolchain};

pub struct Python;

impl Language for Python {
    fn name(&self) -> &'static str {
        "python"
    }

    fn entries(&self) -> &'static [&'static str] {
        &["main.py"]
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["py"]
    }

    fn toolchain(&self, _: &Cache) -> Toolchain {
        Toolchain::Missing("this binary cannot build Python".into())
    }

    fn build(&self, _: &Job) -> Result<Sources> {
        Err(Error::Toolchain("this binary cannot build Python".into()))
    }
}
