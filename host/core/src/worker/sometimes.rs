//! The counts of `sometimes`, kept so that a call in a loop sends no message.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use crate::Result;
use crate::limits::{Limit, Limits};

#[derive(Debug, Default)]
pub struct Sometimes {
    /// Each name so far, and whether its condition has ever held.
    names: BTreeMap<String, bool>,
    unsent: BTreeMap<String, u64>,
}

impl Sometimes {
    /// Returns whether the name is new, or its condition has held for the first time.
    pub fn count(&mut self, name: String, condition: bool, limits: &Limits) -> Result<bool> {
        let had_held = self.names.get(&name).copied();
        if had_held.is_none() {
            limits.check(Limit::NameBytes, "bytes of name", name.len())?;
            limits.check(Limit::SometimesNames, "names of `sometimes` on one worker", self.names.len() + 1)?;
        }
        let is_news = had_held.is_none_or(|had_held| condition && !had_held);
        if is_news {
            self.names.insert(name.clone(), condition);
        }
        if is_news || condition {
            *self.unsent.entry(name).or_default() += u64::from(condition);
        }
        Ok(is_news)
    }

    pub fn take_unsent(&mut self) -> Option<Vec<(String, u64)>> {
        if self.unsent.is_empty() {
            return None;
        }
        Some(core::mem::take(&mut self.unsent).into_iter().collect())
    }
}
