//! The C toolchain. Zig's package has clang, the linker and the source of WASI's C library, and needs no root.

use std::fs;
use std::path::{Path, PathBuf};

use crate::package::GET_PIP;
use crate::{Cache, Error, Job, Package, Result, Tool, Toolchain, disk};

const ZIG: Package = Package::Pip { title: "Zig 0.17.1", requirements: &["ziglang==0.17.1"] };
const REMEDY: &str = "remove its folder, and build again to fetch it anew";

/// What `zig cc` gives its clang for this target. Calling that directly keeps Zig from growing a cache of every build.
const TARGET: [&str; 4] = ["--target=wasm32-wasip1", "-mcpu=lime1", "-msimd128", "-nostdinc"];
const INCLUDES: [&str; 3] = ["lib/include", "lib/libc/include/wasm-wasi-musl", "lib/libc/include/generic-musl"];
const LIBRARIES: [&str; 4] = ["crt1-reactor.o", "libc.a", "libzigc.a", "libcompiler_rt.a"];

pub(super) struct Zig {
    home: PathBuf,
    libraries: PathBuf,
}

impl Zig {
    pub(super) fn look_for(cache: &Cache) -> Toolchain {
        let has_pip = || Tool::new("python3", "").args(["-m", "pip", "--version"]).run().and_then(|it| it.checked());
        match cache.find(&ZIG) {
            Some(_) => Toolchain::Ready(format!("clang from {}", ZIG.title())),
            None if has_pip().is_ok() => Toolchain::Fetchable(ZIG.title().into()),
            None => Toolchain::Missing(format!("pip, to fetch {}; {GET_PIP}", ZIG.title())),
        }
    }

    pub(super) fn get(job: &Job) -> Result<Self> {
        let home = job.cache.fetch(&ZIG, job.progress)?.join("ziglang");
        let libraries = job.cache.keep("the C library", ZIG.title().as_bytes(), job.progress, |folder| {
            job.progress.step("compiling the C library, which is done once");
            compile_libraries(&home, folder)
        })?;
        Ok(Self { home, libraries })
    }

    pub(super) fn clang(&self) -> Tool {
        // These name the headers of native libraries.
        let clang = zig(&self.home).env_remove("CPATH").env_remove("C_INCLUDE_PATH").arg("clang").args(TARGET);
        INCLUDES.iter().fold(clang, |clang, folder| clang.arg("-isystem").arg(self.home.join(folder)))
    }

    pub(super) fn linker(&self) -> Tool {
        zig(&self.home).arg("wasm-ld")
    }

    pub(super) fn libraries(&self) -> [PathBuf; 4] {
        LIBRARIES.map(|name| self.libraries.join(name))
    }
}

fn zig(home: &Path) -> Tool {
    Tool::new(home.join("zig"), REMEDY).env("ZIG_LIB_DIR", home.join("lib"))
}

/// Zig compiles the libraries for the first program that it links, and leaves each in a folder of its cache.
fn compile_libraries(home: &Path, folder: &Path) -> Result<()> {
    let work = disk::scratch(folder, "work-")?;
    disk::publish(&work.path().join("empty.c"), b"int empty;\n")?;
    let cc = zig(home).env("ZIG_GLOBAL_CACHE_DIR", work.path()).env("ZIG_LOCAL_CACHE_DIR", work.path());
    let cc = ["CPATH", "C_INCLUDE_PATH", "ZIG_LIBC"].into_iter().fold(cc, Tool::env_remove);
    let cc = cc.args(["cc", "-target", "wasm32-wasi", "-mexec-model=reactor", "-O2", "empty.c"]);
    cc.current_dir(work.path()).run()?.checked()?;

    let made = work.path().join("o");
    let places = Vec::from_iter(fs::read_dir(&made).map_err(Error::io("read", &made))?.flatten());
    LIBRARIES.into_iter().try_for_each(|name| {
        let found = places.iter().map(|place| place.path().join(name)).find(|file| file.is_file());
        let found = found.ok_or_else(|| Error::Toolchain(format!("{} did not make {name}", ZIG.title())))?;
        fs::rename(&found, folder.join(name)).map_err(Error::io("move", &found))
    })
}
