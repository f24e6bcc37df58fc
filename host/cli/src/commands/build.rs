//! `build`: builds a project or a script, and writes the component.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rdt_build::Project;
use rdt_core::coordinator::Ending;
use rdt_core::error::Size;
use rdt_core::{Result, refuse};
use serde_json::json;

use crate::arguments::Build;
use crate::files::overlap::Location;
use crate::files::pending::destination;
use crate::results::document::Document;
use crate::results::verdict::Verdict;
use crate::terminal::console::Console;
use crate::terminal::interrupt::STOPPER;
use crate::workload::building::{self, build_error};

pub fn build(build: Build, json: bool) -> Result<Document> {
    let start = Instant::now();
    let project = Project::at(&build.source).map_err(build_error)?;
    let output = build.output.unwrap_or_else(|| PathBuf::from(project.name()).with_added_extension("wasm"));
    refuse_to_replace(&output)?;

    let console = Console::new(&project.name().to_string_lossy(), json);
    let component = building::component(&project, &console)?;
    let location = Location::of(&output);
    if let Some(source) = component.sources.iter().find(|source| location.is(&Location::of(source))) {
        refuse!(
            Usage,
            "-o {} would replace {}, which the build reads; name another",
            output.display(),
            source.display()
        );
    }
    write(&output, &component.bytes).map_err(build_error)?;

    let elapsed = start.elapsed();
    let bytes = component.bytes.len();
    let shown = output.to_string_lossy();
    let outcome = if component.unchanged { "up to date".into() } else { format!("built in {elapsed:.1?}") };
    let warning =
        |message| json!({"kind": "compiler", "message": message, "actors": [], "operations": [], "bytes": null});
    Ok(Document::new(Verdict::of(&Ending::Passed), format!("{shown}: {outcome}, {}", Size(bytes as u64))).with(json!({
        "language": project.language.name(),
        "output": shown,
        "bytes": bytes,
        "unchanged": component.unchanged,
        "elapsed_s": elapsed.as_secs_f64(),
        "warnings": Vec::from_iter(component.warnings.iter().map(warning)),
    })))
}

/// A slip such as `-o main.py` must not cost the source.
fn refuse_to_replace(output: &Path) -> Result<()> {
    let shown = output.display();
    if output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/") {
        refuse!(Usage, "-o {shown} is a folder; name a file, such as {}", output.join("workload.wasm").display());
    }
    let mut start = Vec::new();
    if output.is_file()
        && destination(output).extension().is_none_or(|extension| extension != "wasm")
        && File::open(output).and_then(|file| file.take(4).read_to_end(&mut start)).is_ok()
        && !b"\0asm".starts_with(&start)
    {
        refuse!(Usage, "-o {shown} would replace a file that is no component; remove it, or name another");
    }
    Ok(())
}

fn write(output: &Path, bytes: &[u8]) -> rdt_build::Result<()> {
    // Renaming would replace a device or a pipe, such as /dev/null.
    if output.exists() && !output.is_file() {
        return fs::write(output, bytes).map_err(rdt_build::Error::io("write", output));
    }
    // A signal that came in between would leave the temporary file.
    let _listener = STOPPER.listen();
    rdt_build::write_if_changed(&fs::canonicalize(output).unwrap_or_else(|_| output.into()), bytes)
}
