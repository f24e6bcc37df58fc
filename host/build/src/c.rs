//! C guests. Zig's clang compiles the user's files with the SDK's, and the module goes into a ready-made component.

mod diagnostics;
mod last_build;
mod sources;
mod zig;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use self::last_build::LastBuild;
use self::sources::Unit;
use self::zig::Zig;
use crate::{Cache, Error, Job, Language, Output, Result, Sources, Toolchain, disk};

/// More flags for the compiler. `CFLAGS` is not read, because it is usually set for native code.
const FLAGS_VARIABLE: &str = "RDT_CFLAGS";

/// These three are written by `c/generate`, in the build script.
const BINDINGS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rdt_wit.h"));
const BEFORE_MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/c-before"));
const AFTER_MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/c-after"));

/// A backtrace can name only the functions that were not inlined.
const COMPILE: [&str; 7] = [
    "-std=gnu23",
    "-O2",
    "-fno-inline-functions",
    "-Wall",
    "-fmacro-prefix-map=./=",
    "-fmacro-backtrace-limit=1",
    "-fno-color-diagnostics",
];

/// With the stack first, its overflow traps. The library's way to start a thread only ever fails, so it is hidden.
const LINK: [&str; 8] = [
    "--entry=_initialize",
    "--stack-first",
    "-zstack-size=8388608",
    "--strip-debug",
    "--fatal-warnings",
    "--error-limit=0",
    "--wrap=pthread_create",
    "--wrap=thrd_create",
];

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

    fn variables(&self) -> &'static [&'static str] {
        &[FLAGS_VARIABLE]
    }

    fn toolchain(&self, cache: &Cache) -> Toolchain {
        Zig::look_for(cache)
    }

    fn build(&self, job: &Job) -> Result<Sources> {
        let own = if job.is_project { sources::under(job.folder)? } else { vec![sources::alone(job.entry)] };
        let last = LastBuild::of(job, &own)?;
        if let Some(files) = last.reuse()? {
            return Ok(Sources::Tracked { unchanged: true, files });
        }
        let zig = Zig::get(job)?;
        job.progress.step("compiling C");
        disk::publish(&job.scratch.join("rdt_wit.h"), BINDINGS)?;
        let units = units(job, own)?;
        let warnings = diagnostics::of_compiler(job, &compile_all(job, &zig, &units)?)?;
        let read = sources::read_for(&units)?;
        last.replace(component(&link(job, &zig, &units)?), warnings, &read)?;
        let files = read.iter().map(|file| job.folder.join(file)).filter(|file| file.is_file());
        Ok(Sources::Tracked { unchanged: false, files: files.collect() })
    }
}

/// The user's files, and then the SDK's.
fn units(job: &Job, own: Vec<PathBuf>) -> Result<Vec<Unit>> {
    let folder = job.sdk.join("src");
    let sdk = sources::under(&folder)?.into_iter().map(|file| (folder.join(file), false));
    let all = own.into_iter().map(|file| (file, true)).chain(sdk).enumerate();
    let object = |index| job.scratch.join(format!("{index}.o"));
    Ok(all.map(|(index, (source, is_own))| Unit { source, object: object(index), is_own }).collect())
}

fn compile(job: &Job, zig: &Zig, unit: &Unit) -> Result<Output> {
    let flags = std::env::var(FLAGS_VARIABLE).unwrap_or_default();
    let clang = zig.clang().current_dir(job.folder).args(COMPILE).arg("-I").arg(job.sdk.join("include"));
    // The SDK must not find a header of the user's in the place of the library's.
    let clang = clang.arg("-I").arg(if unit.is_own { Path::new(".") } else { job.scratch });
    let clang = clang.args(flags.split_whitespace()).args(["-MMD", "-MT", "object", "-fno-temp-file"]);
    clang.arg("-c").arg(&unit.source).arg("-o").arg(&unit.object).run()
}

/// What the compiler said of each unit, in their order.
fn compile_all(job: &Job, zig: &Zig, units: &[Unit]) -> Result<Vec<Output>> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let compile_share = |share: &[Unit]| Vec::from_iter(share.iter().map(|unit| compile(job, zig, unit)));
    thread::scope(|scope| {
        let shares = units.chunks(units.len().div_ceil(cores));
        let threads = Vec::from_iter(shares.map(|share| scope.spawn(move || compile_share(share))));
        threads.into_iter().flat_map(|thread| thread.join().expect("running a tool does not panic")).collect()
    })
}

fn link(job: &Job, zig: &Zig, units: &[Unit]) -> Result<Vec<u8>> {
    diagnostics::require_one_main(job, units)?;
    // The libraries come last, so that the SDK's `abort` and the like are taken for theirs.
    let linker = zig.linker().args(LINK).args(units.iter().map(|unit| &unit.object)).args(zig.libraries());
    // The linker puts random digits for each `%` in its output's path, so that path is relative.
    let output = linker.args(["-o", "guest"]).current_dir(job.scratch).run()?;
    if !output.status.success() {
        return Err(diagnostics::of_linker(job, units, &output));
    }
    let module = job.scratch.join("guest");
    fs::read(&module).map_err(Error::io("read", &module))
}

fn component(module: &[u8]) -> Vec<u8> {
    const MODULE_SECTION: u8 = 1;
    // LEB128 may be padded to five bytes.
    let size = [0, 7, 14, 21, 28].map(|shift| (module.len() >> shift) as u8 & 0x7f | u8::from(shift < 28) << 7);
    [BEFORE_MODULE, &[MODULE_SECTION], &size, module, AFTER_MODULE].concat()
}
