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

/// The steps of a page that a test can run. `entries` must leave no block without a rule.
fn steps_of(page: &Page, entries: &[Entry]) -> Vec<Step> {
    let mut steps = Step::all(page, entries);
    assert_eq!(step::gaps(&steps, entries), [""; 0], "see tests/e2e/docs/rules.rs");
    steps.retain(|step| !step.is_left_out());
    steps
}

fn follow(steps: &[Step]) {
    let builds_rust = steps.iter().any(|step| format!("{} {:?}", step.text, step.rules).contains("--lang rust"));
    let _alone = if builds_rust { Some(RUST_SDK.lock().unwrap_or_else(PoisonError::into_inner)) } else { None };
    Reader::new().follow(steps);
}

fn follow_quick_steps(page: &Page, entries: &[Entry]) {
    let mut steps = steps_of(page, entries);
    steps.retain(|step| !step.has(Rule::Slow));
    follow(&steps);
}

/// Makes the tests of each page that has entries, and of all the others together. A page that is `slow` throughout has
/// no test of its quick steps.
macro_rules! pages {
    (@quick slow $($rest:tt)*) => {};
    (@quick quick $name:literal) => {
        #[test]
        fn quick_steps() {
            crate::docs::follow_quick_steps(&Page::read($name), entries_of($name));
        }
    };
    ($($test:ident: $speed:ident $name:literal $entries:expr,)*) => {
        const PAGES: &[(&str, &[Entry])] = &[$(($name, &$entries)),*];

        fn entries_of(name: &str) -> &'static [Entry] {
            PAGES.iter().find(|page| page.0 == name).map_or(&[], |page| page.1)
        }

        fn other_pages() -> impl Iterator<Item = super::Page> {
            super::Page::all().into_iter().filter(|page| PAGES.iter().all(|listed| listed.0 != page.name))
        }

        #[test]
        fn every_block_has_a_rule_and_every_rule_a_block() {
            for page in super::Page::all() {
                super::steps_of(&page, entries_of(&page.name));
            }
        }

        $(mod $test {
            use super::entries_of;
            use crate::docs::{Page, follow, steps_of};

            crate::docs::pages!(@quick $speed $name);

            #[test]
            #[ignore = "slow: `.ci/slow docs` runs it"]
            fn every_step() {
                follow(&steps_of(&Page::read($name), entries_of($name)));
            }
        })*

        #[test]
        fn the_quick_steps_of_other_pages() {
            for page in other_pages() {
                super::follow_quick_steps(&page, &[]);
            }
        }

        #[test]
        #[ignore = "slow: `.ci/slow docs` runs it"]
        fn every_step_of_other_pages() {
            for page in other_pages() {
                super::follow(&super::steps_of(&page, &[]));
            }
        }
    };
}
use pages;
