//! JavaScript and TypeScript guests: esbuild bundles them with the SDK, and componentize-qjs adds the QuickJS engine.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde::Deserialize;

use crate::package::GET_NODE;
use crate::{Cache, Error, Job, Language, Package, Result, Sources, Tool, Toolchain, disk, embedded};

const TOOLS: Package = Package::Npm {
    title: "componentize-qjs 0.5.0 and esbuild 0.28.2",
    manifest: include_str!("js/package.json"),
    lock: include_str!("js/package-lock.json"),
};

/// What the scratch folder needs besides the WIT and the tools.
const FILES: [(&str, &str); 4] = [
    ("build.mjs", include_str!("js/build.mjs")),
    ("messages.mjs", include_str!("js/messages.mjs")),
    ("places.mjs", include_str!("js/places.mjs")),
    ("wit/world.wit", include_str!("js/world.wit")),
];

const OLDEST_NODE: u32 = 20;
/// What the native module of componentize-qjs is linked against.
const OLDEST_GLIBC: (u32, u32) = (2, 34);

/// The errors after these are only counted.
const MOST_ERRORS: usize = 5;

/// What `build.mjs` prints.
#[derive(Deserialize)]
struct Answer {
    errors: Vec<String>,
    warnings: Vec<String>,
    files: Vec<PathBuf>,
}

pub struct JavaScript;

impl Language for JavaScript {
    fn name(&self) -> &'static str {
        "js"
    }

    fn entries(&self) -> &'static [&'static str] {
        &["main.js", "main.ts", "main.mjs", "main.mts"]
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["js", "mjs", "ts", "mts"]
    }

    fn ignored(&self) -> &'static [&'static str] {
        &["/node_modules/"]
    }

    fn toolchain(&self, cache: &Cache) -> Toolchain {
        let found = node_version().and_then(|node| match cache.find(&TOOLS) {
            Some(_) => Ok(Toolchain::Ready(format!("node {node}, {}", TOOLS.title()))),
            None => {
                Tool::new("npm", GET_NODE).arg("--version").run().map(|_| Toolchain::Fetchable(TOOLS.title().into()))
            }
        });
        found.unwrap_or_else(|error| Toolchain::Missing(error.to_string()))
    }

    fn build(&self, job: &Job) -> Result<Sources> {
        node_version()?;
        if job.scratch.as_os_str().as_encoded_bytes().contains(&b'\\') {
            let folder = job.scratch.parent().unwrap_or(job.scratch).display();
            return Err(Error::Usage(format!(
                "Node.js cannot load modules from {folder}, whose path has a backslash; rename that folder"
            )));
        }
        let tools = job.cache.fetch(&TOOLS, job.progress)?;
        let modules = job.scratch.join("node_modules");
        let wit = job.scratch.join("wit");
        symlink(tools.join("node_modules"), &modules).map_err(Error::io("create", &modules))?;
        for (name, text) in FILES {
            disk::publish(&job.scratch.join(name), text.as_bytes())?;
        }
        for (name, bytes) in embedded::files("wit") {
            disk::publish(&wit.join("deps/host").join(name), bytes)?;
        }

        job.progress.step("bundling with the QuickJS engine");
        let script = node().arg(job.scratch.join("build.mjs")).args([job.entry, job.folder]).arg(job.shown(job.folder));
        let output = script.args([&job.sdk, &wit, &job.output]).current_dir(job.scratch).run()?.checked()?;
        let Answer { mut errors, warnings, files } =
            serde_json::from_str(&output.stdout).map_err(|_| output.broken())?;
        if errors.len() > MOST_ERRORS {
            let more = errors.drain(MOST_ERRORS..).count();
            errors.push(format!("and {more} more"));
        }
        if !errors.is_empty() {
            return Err(Error::Source(errors.join("\n")));
        }
        for warning in warnings.iter() {
            job.progress.warn(warning);
        }
        Ok(Sources::Files(files))
    }
}

/// Without the variables that would load other code into it, or swap a pinned tool for another.
fn node() -> Tool {
    let variables = ["NODE_OPTIONS", "NODE_PATH", "ESBUILD_BINARY_PATH", "NAPI_RS_NATIVE_LIBRARY_PATH"];
    variables.into_iter().fold(Tool::new("node", GET_NODE), Tool::env_remove)
}

fn node_version() -> Result<String> {
    let output = node().arg("--version").run()?.checked()?;
    let version = output.stdout.trim().trim_start_matches('v');
    match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(major) if major >= OLDEST_NODE => check_glibc().map(|()| version.into()),
        _ => Err(Error::Toolchain(format!("Node.js {version} is too old; {GET_NODE}"))),
    }
}

/// Node.js is asked, since its C library is the one that must load the module. With musl, it names no version.
fn check_glibc() -> Result<()> {
    let script = "process.report.excludeNetwork = true; process.report.getReport().header.glibcVersionRuntime";
    let output = node().args(["--print", script]).run()?;
    let version = output.stdout.trim();
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    if numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|found| found < OLDEST_GLIBC) {
        let (major, minor) = OLDEST_GLIBC;
        return Err(Error::Toolchain(format!(
            "glibc {version} is too old for componentize-qjs, which needs {major}.{minor}; \
             build on a newer system or in a container, and run the .wasm file here"
        )));
    }
    Ok(())
}
