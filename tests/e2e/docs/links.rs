//! Every link within the checkout leads somewhere.

use std::path::Path;

use super::page::Page;
use crate::artifacts::ROOT;

fn resolves(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
    if file.is_empty() {
        return anchor.is_some_and(|anchor| page.anchors.contains(anchor));
    }
    let target = Path::new(&page.name).with_file_name(file);
    ROOT.join(&target).canonicalize().is_ok_and(|path| path.starts_with(&*ROOT))
        && anchor.is_none_or(|anchor| Page::read(target.to_str().unwrap()).anchors.contains(anchor))
}

fn broken(page: &Page) -> Vec<String> {
    let links = page.links.iter().filter(|link| !link.text.contains("://") && !resolves(page, &link.text));
    links.map(|link| format!("{}: {}", link.place, link.text)).collect()
}

#[test]
fn every_link_and_anchor_resolves() {
    assert_eq!(Vec::from_iter(Page::all().iter().flat_map(broken)), [""; 0]);
}

#[test]
fn a_missing_file_or_anchor_is_noticed() {
    let markdown = "# `--a` b, c\n# --a b c\n[1](#--a-b-c-1) [2](../README.md#rdt-host) [3](../wit)\n\
                    [4](#b) [5](absent.md) [6](../README.md#absent)";
    let expected = ["docs/x.md:4: #b", "docs/x.md:4: absent.md", "docs/x.md:4: ../README.md#absent"];
    assert_eq!(broken(&Page::parse("docs/x.md", markdown)), expected);
}
