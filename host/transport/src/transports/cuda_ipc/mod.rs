//! `cuda-ipc`: the receiver maps the source's GPU pool and copies from it. [`mapped`](super::mapped) has the code.

use rdt_core::work::Memory;

use super::mapped::Mapped;
use super::{Open, Registration};
use crate::baseline::Trial;

pub(crate) const CUDA_IPC: Registration = Registration {
    spec: &rdt_core::transports::CUDA_IPC,
    survey: || Ok("one copy between mapped GPU slabs".into()),
    baseline: Trial::plain_copy,
    open: Open::OneSided(|context| Mapped::open(&context, Memory::Cuda)),
};
