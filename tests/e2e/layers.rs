//! The modules of `host/cli` import each other without cycles, at each level of its folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex_lite::Regex;

use crate::artifacts::ROOT;

/// The source of each module, by its path, such as `run::live`.
type Sources = BTreeMap<String, String>;

fn read_sources(folder: &Path, module: &str, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let child = format!("{module}::{name}");
        if path.is_dir() {
            read_sources(&path, &child, sources);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let own = if name == "mod" || name == "lib" { module.into() } else { child };
            sources.insert(own, fs::read_to_string(path).unwrap());
        }
    }
}

/// The modules that a module names by a path that starts with `crate`, `super`, `self` or one of its children.
fn imports<'a>(module: &str, sources: &'a Sources) -> BTreeSet<&'a str> {
    let code = Regex::new("//.*").unwrap().replace_all(&sources[module], "");
    let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
    let mut found = BTreeSet::new();
    for path in Regex::new(r"(\w+)::([\w:]*)(?:\{([^}]*)\})?").unwrap().captures_iter(&code) {
        let start = match &path[1] {
            "crate" => "crate".into(),
            "super" => parent.into(),
            "self" => module.into(),
            child => format!("{module}::{child}"),
        };
        for last in path.get(3).map_or("", |list| list.as_str()).split(',') {
            let whole = format!("{start}::{}{}::", &path[2], last.trim());
            let longest = sources.keys().rfind(|known| whole.starts_with(&format!("{known}::")));
            found.extend(longest.map(String::as_str));
        }
    }
    found.remove(module);
    found
}

/// An import between two folders counts as one between the folders themselves. Returns those that form cycles.
fn cycles(sources: &Sources) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for module in sources.keys() {
        for imported in imports(module, sources) {
            let shared = module.split("::").zip(imported.split("::")).take_while(|(a, b)| a == b).count();
            let cut = |path: &str| Vec::from_iter(path.split("::").take(shared + 1)).join("::");
            edges.insert((cut(module), cut(imported)));
        }
    }
    loop {
        let importers = BTreeSet::from_iter(edges.iter().map(|(from, _)| from.clone()));
        let imported = BTreeSet::from_iter(edges.iter().map(|(_, to)| to.clone()));
        let before = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == before {
            return edges.iter().map(|(from, to)| format!("{from} -> {to}")).collect();
        }
    }
}

#[test]
fn the_modules_of_the_command_have_no_import_cycle() {
    let mut sources = Sources::new();
    read_sources(&ROOT.join("host/cli/src"), "crate", &mut sources);
    assert!(imports("crate::commands::run", &sources).contains("crate::run::live"));
    assert_eq!(cycles(&sources), [""; 0]);
}

#[test]
fn a_cycle_between_files_or_between_folders_is_noticed() {
    let cycles_of = |files: &[(&str, &str)]| {
        cycles(&files.iter().map(|(name, text)| (format!("crate::{name}"), (*text).into())).collect())
    };
    let files = [("a", "use self::x::X;"), ("a::x", "use super::{A, B};")];
    assert_eq!(cycles_of(&files), ["crate::a -> crate::a::x", "crate::a::x -> crate::a"]);
    let folders = [("a::x", "use crate::b::{y, z};"), ("a::w", ""), ("b::y", ""), ("b::z", "crate::a::w::f();")];
    assert_eq!(cycles_of(&folders), ["crate::a -> crate::b", "crate::b -> crate::a"]);
    assert_eq!(cycles_of(&folders[..3]), [""; 0]);
}
