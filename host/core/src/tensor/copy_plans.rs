//! All the copy plans of one transfer.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::CopyPlan;

/// A clone shares the list and its totals, so running it again costs nothing for each entry but the copy itself.
#[derive(Clone, Debug, Default)]
pub struct CopyPlans(Arc<List>);

#[derive(Debug, Default)]
struct List {
    entries: Vec<CopyPlan>,
    bytes: u64,
    runs: u64,
    reach: (u64, u64),
    /// Only a plan's list has them.
    busy_workers: Option<u32>,
}

impl CopyPlans {
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    pub fn runs(&self) -> u64 {
        self.0.runs
    }

    /// The offsets just past the last byte that they read, and the last that they write.
    pub fn reach(&self) -> (u64, u64) {
        self.0.reach
    }

    /// Marks a new list as a plan's.
    pub(crate) fn planned(mut self, busy_workers: u32) -> Self {
        Arc::get_mut(&mut self.0).expect("a new list has no clone").busy_workers = Some(busy_workers);
        self
    }

    /// Whether it will be run again, so that a device does well to keep what it makes of it.
    pub fn is_planned(&self) -> bool {
        self.0.busy_workers.is_some()
    }

    /// How many workers of its host are known to be as busy at that time, its own included. They share the cores.
    pub fn busy_workers(&self) -> u32 {
        self.0.busy_workers.unwrap_or(1)
    }

    pub fn identity(&self) -> ListIdentity {
        ListIdentity::of(&self.0)
    }
}

/// Tells one list, with all its clones, from every other. It does not keep the list.
#[derive(Debug)]
pub struct ListIdentity(Weak<dyn Any + Send + Sync>);

impl ListIdentity {
    pub fn of<T: Any + Send + Sync>(list: &Arc<T>) -> Self {
        Self(Arc::<T>::downgrade(list))
    }

    /// No other list has this number for as long as the identity is kept.
    pub fn number(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl From<Vec<CopyPlan>> for CopyPlans {
    fn from(entries: Vec<CopyPlan>) -> Self {
        let mut list = List::default();
        for entry in &entries {
            let (reads, writes) = entry.reach();
            list.bytes = list.bytes.saturating_add(entry.bytes());
            list.runs = list.runs.saturating_add(entry.runs());
            list.reach = (reads.max(list.reach.0), writes.max(list.reach.1));
        }
        Self(Arc::new(List { entries, ..list }))
    }
}

impl FromIterator<CopyPlan> for CopyPlans {
    fn from_iter<I: IntoIterator<Item = CopyPlan>>(entries: I) -> Self {
        Vec::from_iter(entries).into()
    }
}

impl Deref for CopyPlans {
    type Target = [CopyPlan];

    fn deref(&self) -> &[CopyPlan] {
        &self.0.entries
    }
}

impl<'a> IntoIterator for &'a CopyPlans {
    type Item = &'a CopyPlan;
    type IntoIter = core::slice::Iter<'a, CopyPlan>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Serialize for CopyPlans {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.0.entries, self.0.busy_workers).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for CopyPlans {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (entries, busy_workers) = <(Vec<CopyPlan>, Option<u32>)>::deserialize(deserializer)?;
        let list = Self::from(entries);
        Ok(if let Some(busy_workers) = busy_workers { list.planned(busy_workers) } else { list })
    }
}
