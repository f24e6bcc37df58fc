//! The WIT only grows: no change in it may break a guest that was built for an earlier release.

use std::collections::BTreeMap;

use crate::artifacts::ROOT;
use crate::released::releases;
use crate::wit::{self, Package, Role};

/// How each thing that a guest may rely on is declared, by its name, and whether the guest must provide it.
fn promises(package: &Package) -> BTreeMap<String, (String, bool)> {
    let major = package.version.split('.').next().unwrap();
    let mut promises = BTreeMap::from([("the package".into(), (format!("{}@{major}", package.name), false))]);
    for interface in package.interfaces.iter().filter(|it| it.role != Role::Unused) {
        let name = &interface.name;
        let exported = interface.role == Role::Export;
        promises.insert(format!("{:?} {name}", interface.role).to_lowercase(), (String::new(), exported));
        let items = interface.items.iter();
        promises.extend(items.map(|item| (format!("{name} {}", item.name), (item.declaration.clone(), exported))));
    }
    promises
}

fn breaks(before: &[String], after: &[String]) -> Vec<String> {
    let [before, after] = [before, after].map(|sources| promises(&wit::parse(sources)));
    let broken = before.iter().filter_map(|(name, (was, _))| match after.get(name) {
        None => Some(format!("{name} is gone")),
        Some((is, _)) => (is != was).then(|| format!("{name} was `{was}`, and is `{is}`")),
    });
    let demanded = after.iter().filter(|(name, (_, exported))| *exported && !before.contains_key(*name));
    broken.chain(demanded.map(|(name, _)| format!("{name} is new, and no older guest exports it"))).collect()
}

/// Of the first release's WIT, with each text replaced by another.
#[track_caller]
fn breaks_of(edits: &[(&str, &str)]) -> Vec<String> {
    let before = wit::sources(&ROOT.join("tests/released/0.1.0/wit"));
    let mut after = before.clone();
    for (old, new) in edits {
        assert!(after.iter().any(|text| text.contains(old)), "the WIT has no {old:?}");
        for text in &mut after {
            *text = text.replace(old, new);
        }
    }
    breaks(&before, &after)
}

#[test]
fn the_wit_keeps_all_that_each_release_promised() {
    let present = wit::sources(&ROOT.join("wit"));
    for release in releases() {
        let breaks = breaks(&wit::sources(&release.join("wit")), &present);
        assert!(breaks.is_empty(), "guests of {} would break: {breaks:#?}", release.display());
    }
}

#[test]
fn what_is_removed_is_a_break() {
    assert_eq!(breaks_of(&[("@since(version = 1.0.0)\n  now: func() -> u64;", "")]), ["ops now is gone"]);
    assert_eq!(breaks_of(&[("byte-size: func", "bytes: func")]), ["tensors tensor.byte-size is gone"]);
    assert!(breaks_of(&[("worker-options", "pool-options")]).contains(&"actors worker-options is gone".into()));
    let unimported = breaks_of(&[("@since(version = 1.0.0)\n  import report;", "")]);
    assert!(unimported.contains(&"import report is gone".into()));
}

#[test]
fn what_is_changed_is_a_break() {
    assert_eq!(
        breaks_of(&[("now: func() -> u64", "now: func() -> u32")]),
        ["ops now was `now: func() -> u64`, and is `now: func() -> u32`"]
    );
    for (old, new, item) in [
        ("cancel: func(force: bool)", "cancel: func(force: bool, why: string)", "objects ref.cancel"),
        ("freed: func(view: borrow<tensor>)", "freed: func(view: tensor)", "objects freed"),
        ("close: static func", "close: func", "faults gate.close"),
        ("type site = u32", "type site = u64", "manual site"),
        ("use faults.{gate};", "resource gate;", "manual gate"),
        ("rdt:host@1.0.0", "rdt:host@2.0.0", "the package"),
    ] {
        let breaks = breaks_of(&[(old, new)]);
        assert!(matches!(&breaks[..], [only] if only.starts_with(&format!("{item} was "))), "{breaks:?}");
    }
}

#[test]
fn a_new_export_is_a_break() {
    for (old, new, export) in [
        ("export guest;", "export guest; export stop: func();", "export stop"),
        ("export guest;", "export guest; export report;", "export report"),
        ("use actors.{call};", "use actors.{call}; stop: func();", "guest stop"),
    ] {
        assert!(breaks_of(&[(old, new)]).contains(&format!("{export} is new, and no older guest exports it")), "{new}");
    }
}

#[test]
fn new_imports_in_a_minor_version_break_nothing() {
    let breaks = breaks_of(&[
        ("rdt:host@1.0.0", "rdt:host@1.1.0"),
        ("export guest;\n}", "export guest; import extra; } interface extra { resource thing { poke: func(); } }"),
        ("now: func() -> u64;", "now: func() -> u64; @since(version = 1.1.0) today: func() -> string;"),
        ("byte-size: func() -> u64;", "byte-size: func() -> u64; rank: func() -> u32;"),
        ("/// Waiting.", "/// Other words."),
    ]);
    assert!(breaks.is_empty(), "{breaks:#?}");
}
