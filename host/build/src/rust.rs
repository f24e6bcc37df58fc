//! Rust guests, which cargo builds.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::{Cache, Error, Job, Language, Output, Result, Sources, Tool, Toolchain, disk, embedded};

const MANIFEST: &str = "Cargo.toml";
const TARGET: &str = "wasm32-wasip2";
const OLDEST: &str = env!("CARGO_PKG_RUST_VERSION");
const GET_RUST: &str = "install Rust from https://rustup.rs, then run `rustup target add wasm32-wasip2`";

/// A project may say more in its `[profile.guest]`. Function names stay, because backtraces show them.
const PROFILE: [&str; 3] =
    ["--profile=guest", "--config=profile.guest.inherits='release'", "--config=profile.guest.strip='debuginfo'"];

/// What cargo or rustc says when the fault is the machine's, and the next step.
const MACHINE_FAULTS: [(&[&str], &str); 3] = [
    (&["linker `cc` not found"], "Rust's macros need a linker; run `sudo apt-get install gcc`"),
    (
        &["failed to download", "unable to update registry", "failed to query replaced source", "offline mode"],
        "cargo cannot fetch a crate; check the network and cargo's settings, and build again",
    ),
    (
        &["Permission denied", "Read-only file system", "No space left", "quota exceeded"],
        "cargo cannot use a file that it needs",
    ),
];

pub struct Rust;

impl Language for Rust {
    fn name(&self) -> &'static str {
        "rust"
    }

    fn entries(&self) -> &'static [&'static str] {
        &[MANIFEST]
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["rs"]
    }

    fn entry_for(&self, file: &Path) -> Option<PathBuf> {
        file.ancestors().map(|folder| folder.join(MANIFEST)).find(|manifest| manifest.is_file())
    }

    fn ignored(&self) -> &'static [&'static str] {
        &["/target/"]
    }

    fn toolchain(&self, _: &Cache) -> Toolchain {
        compiler(Path::new(".")).map_or_else(|error| Toolchain::Missing(error.to_string()), Toolchain::Ready)
    }

    fn build(&self, job: &Job) -> Result<Sources> {
        compiler(job.folder)?;
        let mut build = cargo(job.folder).args(["rustc", "--lib", "--target", TARGET]).args(PROFILE);
        if disk::is_writable(job.folder) {
            pin_versions(job)?;
        } else {
            build = build.arg("--target-dir").arg(job.sdk.with_file_name("target"));
        }
        // In a shared target folder, cargo takes two packages of one name for the same, unless their flags differ.
        let mark =
            format!("--cfg=rdt_{}", hex::encode(&Sha256::digest(job.folder.as_os_str().as_encoded_bytes())[..8]));
        let mut is_at_work = false;
        let output = build.args(["--message-format=json", "--color=never", "--", &mark]).watch(|line| {
            let line = line.trim();
            if ["Compiling", "Download", "Updating", "Blocking"].iter().any(|verb| line.starts_with(verb)) {
                if !is_at_work {
                    is_at_work = true;
                    job.progress.step("building with cargo");
                }
                job.progress.detail(line.split(" (").next().unwrap_or(line));
            }
        })?;

        let mut errors = Vec::new();
        let mut component = None;
        for message in output.stdout.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            match message {
                Message::CompilerMessage { message } => match &*message.level {
                    "error" => errors.push(message.rendered),
                    "warning" => job.progress.warn(message.rendered.trim_start_matches("warning: ").trim_end()),
                    _ => {}
                },
                Message::CompilerArtifact { manifest_path, filenames, fresh } if manifest_path == job.entry => {
                    let is_wasm = |file: &PathBuf| file.extension() == Some("wasm".as_ref());
                    component = filenames.into_iter().find(is_wasm).map(|file| (file, fresh)).or(component);
                }
                Message::CompilerArtifact { .. } => {}
            }
        }
        if !output.status.success() {
            return Err(explain(job, &output, &errors));
        }
        let (file, unchanged) = component.ok_or_else(|| no_cdylib(job))?;
        fs::copy(&file, &job.output).map_err(Error::io("copy", &file))?;
        let code = walkdir::WalkDir::new(job.folder.join("src")).into_iter().flatten().map(|entry| entry.into_path());
        let files = code.chain(["Cargo.toml", "Cargo.lock", "build.rs"].map(|name| job.folder.join(name)));
        Ok(Sources::Tracked { unchanged, files: files.filter(|file| file.is_file()).collect() })
    }
}

/// The lines of cargo's `--message-format=json` that matter here.
#[derive(Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
enum Message {
    CompilerMessage { message: Diagnostic },
    CompilerArtifact { manifest_path: PathBuf, filenames: Vec<PathBuf>, fresh: bool },
}

#[derive(Deserialize)]
struct Diagnostic {
    level: String,
    rendered: String,
}

fn cargo(folder: &Path) -> Tool {
    Tool::new("cargo", GET_RUST).current_dir(folder)
}

/// The name of the compiler that rustup picks in `folder`, if it can build a guest.
fn compiler(folder: &Path) -> Result<String> {
    let ask = |words: &[&str]| {
        let rustc = Tool::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()), GET_RUST);
        rustc.args(words).current_dir(folder).run()?.checked().map(|output| output.stdout)
    };
    let name = ask(&["--version"])?.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    let numbers = |text: &str| Vec::from_iter(text.split(['.', ' ']).filter_map(|part| part.parse::<u32>().ok()));
    if numbers(&name) < numbers(OLDEST) {
        return Err(Error::Toolchain(format!("{name} is older than {OLDEST}; run `rustup update`")));
    }
    if !Path::new(ask(&["--print=target-libdir", "--target", TARGET])?.trim_end()).is_dir() {
        return Err(Error::Toolchain(format!("{name} has no {TARGET} target; run `rustup target add {TARGET}`")));
    }
    Ok(format!("{name} with {TARGET}"))
}

/// Starts a project's lock file as a copy of rdt-host's own. Cargo drops what the project does not need, and keeps the
/// rest at the versions that the SDK was tested with.
fn pin_versions(job: &Job) -> Result<()> {
    if job.folder.join("Cargo.lock").exists() {
        return Ok(());
    }
    let root = cargo(job.folder).args(["locate-project", "--workspace", "--message-format=plain"]).run()?.stdout;
    if Path::new(root.trim_end()) != job.entry {
        return Ok(());
    }
    embedded::files("versions").try_for_each(|(name, bytes)| disk::publish(&job.folder.join(name), bytes))
}

fn no_cdylib(job: &Job) -> Error {
    let manifest = job.shown(job.entry);
    Error::Source(format!(r#"{manifest} is no workload, which is a package whose [lib] has crate-type = ["cdylib"]"#))
}

fn explain(job: &Job, output: &Output, errors: &[String]) -> Error {
    let said = |words: &str| errors.is_empty() && output.stderr.contains(words);
    if said("no library targets") || said("is a virtual manifest") {
        return no_cdylib(job);
    }
    if said(".rdt/rust/Cargo.toml") && job.sdk != job.folder.join(".rdt/rust") {
        return Error::Toolchain(format!(
            "cannot write the SDK to {}, where cargo looks for it; build a copy of the project that can be written",
            job.shown(".rdt".as_ref())
        ));
    }
    let from_cargo = || {
        let lines = output.stderr.lines().skip_while(|line| !line.starts_with("error"));
        lines.collect::<Vec<_>>().join("\n")
    };
    let text = if errors.is_empty() { from_cargo() } else { errors.concat() };
    // An error that points into source quotes it, and the user's words must not be taken for the compiler's.
    let is_fault = |signs: &[&str]| !text.contains("--> ") && signs.iter().any(|sign| text.contains(sign));
    match MACHINE_FAULTS.iter().find(|fault| is_fault(fault.0)) {
        Some((_, remedy)) => Error::Toolchain(format!("{remedy}\n{}", text.trim_end())),
        None if text.is_empty() => output.broken(),
        None => Error::Source(format!("cargo cannot build {}:\n{}", job.shown(job.entry), text.trim_end())),
    }
}
