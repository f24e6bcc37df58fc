//! How NIXL and UCX are set up. `docs/transports/nixl.md` has the evidence for each choice.

#![allow(unsafe_code)]

use std::env;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::{AtomicPtr, Ordering};

/// What an agent is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Lets peers read its pools.
    Source,
    /// Reads and writes. It has no thread, so it starts nothing between its owner's calls.
    Initiator,
    /// Is written to. It has only network devices, so destroying it stops a writer that is frozen.
    Inbox,
    /// Reads in whatever way UCX likes best, for the baseline.
    Bare,
}

impl Role {
    pub fn has_thread(self) -> bool {
        matches!(self, Self::Source | Self::Inbox)
    }

    /// The UCX backend's `engine_config`. A `UCX_` variable of the same name wins over each.
    pub fn engine_config(self) -> CString {
        // `mm` cannot report a dead peer, and a killed process could leave its segments behind.
        // The cache of registrations needs the hooks that are turned off below.
        // With more threads than cores, one would spin for a lock whose holder is not running.
        // The coordinator tells of a dead peer, and UCX's own watch makes each connection dearer to set up.
        let common = "NET_DEVICES=lo,TLS=^mm,RCACHE_ENABLE=n,USE_MT_MUTEX=y,KEEPALIVE_INTERVAL=inf";
        let own = match self {
            // These protocols emulate reads and writes with messages. UCX aborts a process that cannot reply to one
            // because the other end has gone. And a second attempt to connect could reach a port's next owner.
            Self::Initiator => ",PROTOS=^[gp][eu]t/[ar]*,TCP_MAX_CONN_RETRIES=1",
            Self::Inbox => ",SHM_DEVICES=none",
            Self::Source | Self::Bare => "",
        };
        CString::new(format!("{common}{own}")).expect("it has no NUL")
    }
}

/// Whether UCX has no network but loopback.
pub(super) fn is_on_loopback() -> bool {
    env::var_os("UCX_NET_DEVICES").is_none_or(|devices| devices == "lo")
}

/// Sets what the libraries read as they are loaded, which no parameter reaches.
pub(super) fn prepare_environment(with_gpu: bool) {
    let needless = [(!with_gpu).then_some("cuda"), is_on_loopback().then_some("ib"), Some("efa")];
    let modules = format!("^{}", Vec::from_iter(needless.into_iter().flatten()).join(","));
    let defaults = [
        // Its hooks patch `mmap` under running threads, and take 0.4 s to do so. Pools are never unmapped.
        ("UCX_MEM_EVENTS", "no"),
        ("UCX_MEMTYPE_CACHE", "n"),
        ("UCX_MODULES", modules.as_str()),
        // One peer's death would fill the terminal.
        ("UCX_LOG_LEVEL", "fatal"),
        ("NIXL_LOG_LEVEL", "FATAL"),
    ];
    // A guest's trap is a signal, which must reach Wasmtime.
    let fixed = [("UCX_HANDLE_ERRORS", "none"), ("UCX_DEBUG_SIGNO", "0")];
    // The first two would overrule a `Role`.
    let unwanted = ["UCX_PROTOS", "UCX_SHM_DEVICES", "NIXL_ETCD_ENDPOINTS"];

    let unset = defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none());
    replace_variables(&Vec::from_iter(unset.chain(fixed)), &unwanted);
}

/// `setenv` may free the array that another thread's `getenv` is reading. This puts a new array in its place with
/// one store and frees nothing, so a reader sees all of the old or all of the new.
fn replace_variables(set: &[(&str, &str)], remove: &[&str]) {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    // SAFETY: it is an aligned pointer that lives as long as the process.
    let place = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let names = Vec::from_iter(set.iter().map(|(name, _)| name).chain(remove).map(|name| format!("{name}=")));
    loop {
        let old = place.load(Ordering::Acquire);
        // SAFETY: the array ends with a null pointer, and its strings are never freed or changed.
        let mut new = Vec::from_iter(unsafe {
            let entries = (0..).map(|at| *old.add(at)).take_while(|entry| !entry.is_null());
            entries.filter(|&it| !names.iter().any(|name| CStr::from_ptr(it).to_bytes().starts_with(name.as_bytes())))
        });
        new.extend(set.iter().flat_map(|(name, value)| CString::new(format!("{name}={value}"))).map(CString::into_raw));
        new.push(std::ptr::null_mut());
        if place.compare_exchange(old, new.leak().as_mut_ptr(), Ordering::Release, Ordering::Relaxed).is_ok() {
            return;
        }
    }
}
