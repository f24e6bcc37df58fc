//! Tells the ranks of a job that they are on one host.

use std::hash::{BuildHasher, RandomState};
use std::{env, fs};

/// Ranks whose values differ count as being on different hosts.
const VARIABLE: &str = "RDT_HOST_ID";

/// Equal in two processes that can pass each other memory: they have one kernel, meet at its abstract sockets, which
/// belong to a network namespace, and are one user there. The name tells apart machines cloned from one snapshot.
pub fn host_id() -> String {
    let Ok(boot) = fs::read_to_string("/proc/sys/kernel/random/boot_id") else {
        return format!("unknown {:x}", RandomState::new().hash_one(std::process::id()));
    };
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let namespaces = ["net", "user"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default());
    let user = rustix::process::geteuid().as_raw();
    format!("{:?}", (boot, name, namespaces, user, env::var_os(VARIABLE)))
}
