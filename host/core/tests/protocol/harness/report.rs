//! What a script can report.

use rdt_core::Result;

use super::script::host;

pub fn note(text: &str) -> Result<()> {
    host(|worker, actor| worker.note(actor, text.into()))
}

pub fn sometimes(name: &str, condition: bool) -> Result<()> {
    host(|worker, _| worker.sometimes(name.into(), condition))
}
