//! `new`: writes a language's template into a folder.

use std::path::{Component, Path};

use rdt_core::Result;
use rdt_core::coordinator::Ending;
use serde_json::json;

use crate::arguments::New;
use crate::results::document::Document;
use crate::results::verdict::Verdict;
use crate::terminal::escape::quoted;
use crate::terminal::interrupt::STOPPER;
use crate::workload::building::{build_error, language_named};

pub fn new(new: &New) -> Result<Document> {
    // This takes a moment, and a signal that came in between would leave half a project.
    let _listener = STOPPER.listen();
    let files = rdt_build::create(language_named(&new.lang), &new.folder).map_err(build_error)?;
    let files = Vec::from_iter(files.iter().map(|file| file.to_string_lossy()));

    // A bare name might be taken for a flag or a bundled workload.
    let is_bare = matches!(new.folder.components().next(), Some(Component::Normal(_)));
    let path = if is_bare { &Path::new(".").join(&new.folder) } else { &new.folder };
    let folder = new.folder.to_string_lossy();
    let text = format!("{folder}: wrote {}\nTo run it:\n  rdt-host run {}", files.join(", "), quoted(path.as_ref()));
    Ok(Document::new(Verdict::of(&Ending::Passed), text)
        .with(json!({"folder": folder, "language": new.lang, "files": files})))
}
