//! What a transport plugin says of itself, which is all that routing and the simulator need.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;

use serde::{Deserialize, Serialize};

use super::{BUILT_IN, TransportSpec};
use crate::fabric::{Crossing, Reach, TransportInfo};
use crate::work::Memory;

pub const MOST_PLUGINS: usize = 16;
const LONGEST_NAME: usize = 32;
const REACH: Reach = Reach::Only(Memory::Host);

/// Results say `local` for a copy within one worker, and `auto` where no transport was named.
const RESERVED: [&str; 2] = ["local", "auto"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginSpec {
    pub name: String,
    pub two_sided: bool,
    pub crosses_hosts: bool,
}

impl PluginSpec {
    pub fn check_name(&self) -> Result<(), String> {
        let name = self.name.as_str();
        let is_plain = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '-' | '_');
        if name.len() > LONGEST_NAME
            || !name.starts_with(|it: char| it.is_ascii_lowercase())
            || !name.chars().all(is_plain)
        {
            return Err(format!(
                "its name {name:?} is not 1 to {LONGEST_NAME} of a-z, 0-9, '-' and '_' with a letter first"
            ));
        }
        if RESERVED.contains(&name) || BUILT_IN.iter().any(|transport| transport.name == name) {
            return Err(format!("its name {name:?} is taken by rdt-host itself; give it another"));
        }
        Ok(())
    }

    /// A plugin ends a transfer only once nothing can write its target, whichever end moves the bytes.
    fn crossing(&self) -> Crossing {
        if self.crosses_hosts { Crossing::Pulled } else { Crossing::None }
    }

    /// One that crosses hosts is taken to share a link, as `tcp` does, and one that does not to copy, as `shm` does.
    pub fn describe(&self) -> TransportInfo {
        let Self { ref name, two_sided, crosses_hosts } = *self;
        TransportInfo { name: name.clone(), reach: REACH, crossing: self.crossing(), two_sided, relayed: crosses_hosts }
    }

    /// An entry like those of the table, which lasts as long as the process.
    pub fn leak(&self) -> &'static TransportSpec {
        let TransportInfo { name, reach, crossing, two_sided, relayed } = self.describe();
        Box::leak(Box::new(TransportSpec { name: name.leak(), reach, crossing, two_sided, relayed }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check(name: &str) -> Result<(), String> {
        PluginSpec { name: name.into(), two_sided: false, crosses_hosts: false }.check_name()
    }

    #[test]
    fn no_plugin_may_take_a_name_that_results_already_use() {
        for name in BUILT_IN.map(|transport| transport.name).into_iter().chain(["local", "auto"]) {
            assert!(check(name).unwrap_err().contains("is taken"), "{name}");
        }
    }

    proptest! {
        #[test]
        fn fuzz_only_a_short_and_plain_name_is_accepted_and_a_refusal_is_plain_text(
            plain in "z[a-z0-9_-]{0,40}",
            odd in any::<char>(),
        ) {
            prop_assert_eq!(check(&plain).is_ok(), plain.len() <= 32);
            let is_allowed = odd.is_ascii_lowercase() || odd.is_ascii_digit() || "-_".contains(odd);
            for (name, is_valid) in [(format!("z{odd}"), is_allowed), (format!("{odd}z"), odd.is_ascii_lowercase())] {
                let refusal = check(&name).err();
                prop_assert_eq!(refusal.is_none(), is_valid);
                prop_assert!(!refusal.unwrap_or_default().contains(char::is_control));
            }
        }
    }
}
