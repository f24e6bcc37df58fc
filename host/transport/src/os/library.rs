//! Finds and loads a shared library at run time, where the system or pip has put it.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A library to look for.
#[derive(Debug)]
pub(crate) struct LibrarySpec {
    /// For people, with the least version that will do.
    pub name: &'static str,
    /// Names the file or its folder. If it is set, no other place is tried.
    pub variable: &'static str,
    /// The name that the loader knows.
    pub file: &'static str,
    /// The folders in site-packages where its wheels put it, the preferred first.
    pub wheels: &'static [&'static str],
    /// The command that installs it.
    pub install: &'static str,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

impl LibrarySpec {
    /// Gives the first copy that `accept` takes. That gets a file that exists, or the bare name for the loader to
    /// find, and says why it refuses one. The error lists every place with what was wrong there.
    pub fn find<T>(&self, accept: impl FnMut(&Path) -> Result<T, String>) -> Result<T, String> {
        self.find_in(&|name| env::var_os(name).filter(|value| !value.is_empty()), accept)
    }

    fn find_in<T>(
        &self,
        environment: Environment<'_>,
        mut accept: impl FnMut(&Path) -> Result<T, String>,
    ) -> Result<T, String> {
        let Self { name, variable, file, install, .. } = *self;
        let mut searched = String::new();
        let mut note = |place: &str, fault: &str| searched += &format!("\n  {place}: {fault}");
        if let Some(named) = environment(variable) {
            // The loader would search for a name with no slash.
            let named = Path::new(".").join(named);
            let path = if named.is_dir() { named.join(file) } else { named };
            let outcome = match fs::metadata(&path) {
                Ok(metadata) if metadata.is_file() => accept(&path),
                // Reading a pipe or a device may never end.
                Ok(_) => Err("not a regular file".into()),
                Err(_) => Err("no such file".into()),
            };
            match outcome {
                Ok(found) => return Ok(found),
                Err(fault) => note(&format!("{} (from {variable})", path.display()), &fault),
            }
        } else {
            match accept(Path::new(file)) {
                Ok(found) => return Ok(found),
                Err(fault) => note("the loader's path", &fault),
            }
            for site in site_packages(environment) {
                let copies = self.wheels.iter().map(|wheel| site.join(wheel).join(file));
                let copies = Vec::from_iter(copies.filter(|copy| copy.exists()));
                if copies.is_empty() {
                    note(&site.display().to_string(), "not there");
                }
                for copy in copies {
                    match accept(&copy) {
                        Ok(found) => return Ok(found),
                        Err(fault) => note(&copy.display().to_string(), &fault),
                    }
                }
            }
        }
        Err(format!("{name} was not found. Run `{install}`, or set {variable} to its {file}. Searched:{searched}"))
    }
}

/// Those of the virtual environment, the conda prefix, the `python3` on the `PATH` and the user, in that order.
/// Starting Python to ask would take longer than all the rest of a run's start.
fn site_packages(environment: Environment<'_>) -> Vec<PathBuf> {
    let folder = |name| environment(name).map(PathBuf::from);
    let mut prefixes = Vec::from_iter(["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(folder));
    let path = environment("PATH").unwrap_or_default();
    if let Some(python) = env::split_paths(&path).map(|bin| bin.join("python3")).find(|python| python.is_file()) {
        // A virtual environment's is a link to the one that it was made from.
        for python in [Some(python.clone()), python.canonicalize().ok()].into_iter().flatten() {
            let Some(prefix) = python.ancestors().nth(2) else { continue };
            // pyenv's and asdf's is a script that picks one of several.
            if python.parent().is_some_and(|folder| folder.ends_with("shims")) {
                let versions = ["versions", "installs/python"].map(|all| fs::read_dir(prefix.join(all)));
                let mut versions =
                    Vec::from_iter(versions.into_iter().flatten().flatten().flatten().map(|it| it.path()));
                versions.sort();
                prefixes.extend(versions.into_iter().rev());
            }
            // With the system's Python, pip installs under /usr/local.
            if prefix == Path::new("/usr") {
                prefixes.push(prefix.join("local"));
            }
            prefixes.push(prefix.into());
        }
    }
    prefixes.extend(folder("PYTHONUSERBASE").or_else(|| Some(folder("HOME")?.join(".local"))));

    let mut sites = Vec::new();
    for lib in prefixes.iter().flat_map(|prefix| ["lib", "lib64"].map(|lib| prefix.join(lib))) {
        let names =
            fs::read_dir(&lib).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut pythons = Vec::from_iter(names.filter(|name| name.starts_with("python3")));
        // 3.12 is newer than 3.9.
        pythons.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        let packages = |python| ["site-packages", "dist-packages"].map(|packages| lib.join(python).join(packages));
        for site in pythons.iter().flat_map(packages).filter_map(|site| site.canonicalize().ok()) {
            if !sites.contains(&site) {
                sites.push(site);
            }
        }
    }
    sites
}

/// The file that a function of a loaded library came from.
pub(crate) fn file_of(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, the address is only looked up, and on success the name is the loader's own
    // string.
    unsafe {
        let mut place: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(function, &mut place) == 0 {
            return None;
        }
        Some(OsStr::from_bytes(CStr::from_ptr(place.dli_fname).to_bytes()).into())
    }
}

/// A loaded library. It is never unloaded, since its threads and exit handlers may outlive any owner.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Library(&'static libloading::Library);

/// `libloading` keeps the loader's own words in the source.
fn cause(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

impl Library {
    pub fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: this runs the initialisers of a library that the user has installed or named, and so trusts.
        match unsafe { libloading::Library::new(path.as_os_str()) } {
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => {
                let cause = cause(&error);
                let own = cause.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&cause);
                Err(if own.starts_with("cannot open shared object file: No such") { "not there" } else { own }.into())
            }
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(self, name: &str) -> Result<F, String> {
        // SAFETY: the caller's promise, and the library stays loaded.
        unsafe { self.0.get::<F>(name.as_bytes()) }
            .map(|symbol| *symbol)
            .map_err(|_| format!("too old, or another library: it lacks {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEC: LibrarySpec = LibrarySpec {
        name: "X 2",
        variable: "X_LIBRARY",
        file: "libx.so",
        wheels: &["x/lib"],
        install: "pip install x",
    };

    /// Makes the files in a new folder, and searches with variables that name places in it. Only a file that holds
    /// `new` will do.
    fn search(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| root.join(it.1).into());
        let accept = |path: &Path| match fs::read_to_string(path) {
            Ok(text) if text == "new" => Ok(path.display().to_string()),
            Ok(_) => Err("too old".into()),
            Err(_) => Library::open(path).map(|_| unreachable!()),
        };
        let relative = |text: String| text.replace(&format!("{}/", root.display()), "");
        SPEC.find_in(&environment, accept).map(relative).map_err(relative)
    }

    #[test]
    fn the_first_copy_that_will_do_is_taken() {
        let variables = [("VIRTUAL_ENV", "venv"), ("CONDA_PREFIX", "conda"), ("PATH", "python/bin"), ("HOME", "home")];
        let copies = [
            "venv/lib/python3.12/site-packages/x/lib/libx.so",
            "venv/lib/python3.9/site-packages/x/lib/libx.so",
            "conda/lib64/python3.11/site-packages/x/lib/libx.so",
            "python/lib/python3/dist-packages/x/lib/libx.so",
            "home/.local/lib/python3.11/site-packages/x/lib/libx.so",
        ];
        for first in 0..copies.len() {
            let copies_now = (0..).zip(copies).map(|(at, copy)| (copy, if at < first { "old" } else { "new" }));
            let files = Vec::from_iter(copies_now.chain([("python/bin/python3", "")]));
            assert_eq!(search(&files, &variables).as_deref(), Ok(copies[first]));
        }
    }

    #[test]
    fn the_variable_names_a_file_or_a_folder_and_nothing_stands_in_for_it() {
        let files = [("own/libx.so", "new"), ("venv/lib/python3.12/site-packages/x/lib/libx.so", "new")];
        let named = |place| search(&files, &[("X_LIBRARY", place), ("VIRTUAL_ENV", "venv")]);
        assert_eq!([named("own"), named("own/libx.so")], [Ok("own/libx.so".into()), Ok("own/libx.so".into())]);
        assert!(named("gone").unwrap_err().ends_with("Searched:\n  gone (from X_LIBRARY): no such file"));
    }

    #[test]
    fn a_failure_lists_each_place_and_the_command() {
        let files = [("a/lib/python3.12/site-packages/x/lib/libx.so", "old"), ("b/lib/python3.9/site-packages/y", "")];
        assert_eq!(
            search(&files, &[("VIRTUAL_ENV", "a"), ("CONDA_PREFIX", "b")]).unwrap_err(),
            "X 2 was not found. Run `pip install x`, or set X_LIBRARY to its libx.so. Searched:\n  \
             the loader's path: not there\n  \
             a/lib/python3.12/site-packages/x/lib/libx.so: too old\n  \
             b/lib/python3.9/site-packages: not there"
        );
    }

    #[test]
    fn a_pipe_is_refused_without_being_opened() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("libx.so");
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
        let refusal = SPEC.find_in(&|_| Some(pipe.clone().into()), |_| Ok(())).unwrap_err();
        assert!(refusal.ends_with("libx.so (from X_LIBRARY): not a regular file"), "{refusal}");
    }
}
