//! `shm`: the receiver maps the source's host pool and copies from it. [`mapped`](super::mapped) has the code.

use rdt_core::work::Memory;

use super::mapped::Mapped;
use super::{Open, Registration};
use crate::baseline::Trial;

pub(crate) const SHM: Registration = Registration {
    spec: &rdt_core::transports::SHM,
    survey: || Ok("one copy between shared mappings".into()),
    baseline: Trial::plain_copy,
    open: Open::OneSided(|context| Mapped::open(&context, Memory::Host)),
};
