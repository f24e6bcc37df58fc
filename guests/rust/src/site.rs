//! The host's numbers for places in the workload's source.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::Location;

use crate::bindings::manual::{self, Site};

/// With this site, a finding names only the actor's call.
const UNNAMED: Site = 0;

thread_local! {
    static SITES: RefCell<BTreeMap<*const Location<'static>, Site>> = const { RefCell::new(BTreeMap::new()) };
}

/// The site of the user's call. Only the first use of a place allocates or asks the host.
#[track_caller]
pub(crate) fn caller() -> Site {
    let place = Location::caller();
    // A place that the host will not name is no reason to refuse the operation.
    let name = || manual::name_site(&format!("{}:{}", place.file(), place.line())).unwrap_or(UNNAMED);
    SITES.with_borrow_mut(|sites| *sites.entry(place).or_insert_with(name))
}
