//! Every command and example of `README.md` and `docs/` is run, or `rules.rs` says why not.

mod flags;
mod links;
pub mod page;
mod reader;
mod rules;
mod sample;
mod step;

use std::sync::PoisonError;

use self::page::Page;
use self::reader::Reader;
use self::step::{Entry, Rule, Step};
use crate::building::RUST_SDK;

fn holds(page: &Page, entries: &[Entry]) {
    let mut steps = Step::all(page, entries);
    assert_eq!(step::gaps(&steps, entries), [""; 0], "see tests/e2e/docs/rules.rs");

    let all = std::env::var_os("E2E_DOCS").is_some();
    steps.retain(|step| !step.is_left_out() && (all || !step.has(Rule::Slow)));
    let builds_rust = steps.iter().any(|step| format!("{} {:?}", step.text, step.rules).contains("--lang rust"));
    let _alone = builds_rust.then(|| RUST_SDK.lock().unwrap_or_else(PoisonError::into_inner));
    Reader::new().follow(&steps);
}

/// Makes a test for each page that has entries, and one for all the others.
macro_rules! pages {
    ($($test:ident: $name:literal $entries:expr,)*) => {
        $(#[test]
        fn $test() {
            super::holds(&super::Page::read($name), &$entries);
        })*

        #[test]
        fn other_pages() {
            let others = super::Page::all().into_iter().filter(|page| ![$($name),*].contains(&&*page.name));
            for page in others { super::holds(&page, &[]); }
        }
    };
}
use pages;
