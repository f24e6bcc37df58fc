//! For each line of a script that calls a collective: which ranks came last to it, and which never came.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::LONGEST_NAME;
use crate::collectives::{Attendance, Collective, Part};
use crate::text::shortened;

/// Later lines share one row.
const MOST_LINES: usize = 256;
/// Later ones are only counted.
const MOST_INCOMPLETE: usize = 20;

/// Where ranks call one collective from different lines, or by different functions, it has them all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallSite {
    pub group_name: String,
    pub name: String,
    pub line: String,
    group: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lateness {
    pub times: u64,
    /// In nanoseconds, summed over the other ranks.
    pub waited: f64,
}

#[derive(Debug, Default)]
pub struct Calls {
    pub count: u64,
    /// Those that some member never came to.
    pub incomplete: u64,
    /// By the rank that came last, or `None` where several did.
    pub last: BTreeMap<Option<Arc<str>>, Lateness>,
}

/// A collective that some member never came to.
#[derive(Debug)]
pub struct Incomplete {
    pub site: CallSite,
    pub size: u32,
    pub came: Vec<Arc<str>>,
    /// Empty unless an earlier collective has shown the group's members.
    pub missing: Vec<Arc<str>>,
}

#[derive(Debug, Default)]
pub struct Stragglers {
    /// `None` has the lines that came too late.
    pub by_site: BTreeMap<Option<CallSite>, Calls>,
    /// The first of each group come first.
    pub incomplete: Vec<Incomplete>,
    /// Parts that could not be kept until the others came.
    pub unmatched: u64,
}

impl Calls {
    pub fn waited(&self) -> f64 {
        self.last.values().fold(0.0, |sum, late| sum + late.waited)
    }
}

impl Stragglers {
    pub(super) fn add(&mut self, collective: &Collective) {
        let Collective { group, group_name, size, parts, attendance, .. } = collective;
        match attendance {
            Attendance::Pair => return,
            Attendance::Unmatched => return self.unmatched += 1,
            Attendance::Whole | Attendance::Missing(_) => {}
        }
        let all = |text: fn(&Part) -> &str| Vec::from_iter(BTreeSet::from_iter(parts.iter().map(text))).join(", ");
        let name = shortened(&all(|part| &part.name), LONGEST_NAME);
        let line = all(|part| &part.site);
        let site = CallSite { group_name: group_name.clone(), name, line, group: *group };

        let key = Some(site.clone());
        let has_room = self.by_site.len() < MOST_LINES || self.by_site.contains_key(&key);
        let calls = self.by_site.entry(if has_room { key } else { None }).or_default();
        calls.count += 1;
        if let Some(last) = collective.last() {
            let late = calls.last.entry(last.rank.clone()).or_default();
            late.times += 1;
            late.waited += parts.iter().map(|part| part.wait_for(&last) as f64).sum::<f64>();
        }
        if let Attendance::Missing(missing) = attendance {
            calls.incomplete += 1;
            if self.incomplete.len() < MOST_INCOMPLETE {
                let came = parts.iter().map(|part| part.rank.clone()).collect();
                self.incomplete.push(Incomplete { site, size: *size, came, missing: missing.clone() });
            }
        }
    }
}
