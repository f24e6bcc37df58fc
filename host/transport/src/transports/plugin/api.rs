//! The interface of `rdt_transport.h` behind safe types, and a note of the call that is under way.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::net::IpAddr;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::transports::plugin::PluginSpec;

use crate::devices::Device;
use crate::os::library::Library;

const VERSION: u32 = 1;
const CROSSES_HOSTS: u32 = 1;
const ENTRY_POINT: &str = "rdt_transport_plugin";
const LARGEST_ADDRESS: usize = 1 << 20;
pub(super) const MAX_SEGMENTS: u64 = 1024;
pub(super) const MAX_BYTES: u64 = 16 << 20;

/// Is told the id of each transfer that the plugin ends, and its error.
pub(super) type OnDone = Box<dyn Fn(u64, Option<String>) + Send + Sync>;

#[repr(C)]
struct RawWorker {
    id: u32,
    pool: *mut u8,
    pool_capacity: u64,
    bind_ip: *const c_char,
    interface_name: *const c_char,
    done: unsafe extern "C" fn(*const RawWorker, u64, *const c_char),
    internal: *const OnDone,
}

#[repr(C)]
struct RawAddress {
    data: *const u8,
    size: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Segment {
    pub source_offset: u64,
    pub target_offset: u64,
    pub size: u64,
}

#[repr(C)]
struct RawTransfer {
    id: u64,
    peer: u32,
    segment_count: u32,
    segments: *const Segment,
}

type Start = unsafe extern "C" fn(*const RawTransfer);

#[repr(C)]
#[derive(Clone, Copy)]
struct RawTransport {
    version: u32,
    flags: u32,
    name: *const c_char,
    open: Option<unsafe extern "C" fn(*const RawWorker) -> *const c_char>,
    expose: Option<unsafe extern "C" fn(u64, *mut RawAddress) -> *const c_char>,
    connect: Option<unsafe extern "C" fn(u32, *const c_char, RawAddress) -> *const c_char>,
    disconnect: Option<unsafe extern "C" fn(u32)>,
    read: Option<Start>,
    cancel: Option<unsafe extern "C" fn(u32, u64)>,
    send: Option<Start>,
    receive: Option<Start>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    Read,
    Send,
    Receive,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Send => "send",
            Self::Receive => "receive",
        }
    }
}

/// What the plugin was given for one transfer. It must be kept until the plugin has ended that.
pub(super) struct Lent {
    _transfer: Box<RawTransfer>,
    _segments: Vec<Segment>,
}

/// The name of the call into the plugin that is under way, and how often another thread has seen it.
#[derive(Clone, Default)]
pub(super) struct CurrentCall(Arc<Mutex<Option<(&'static str, u32)>>>);

impl CurrentCall {
    fn during<T>(&self, name: &'static str, call: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some((name, 0));
        let outcome = call();
        *self.0.lock() = None;
        outcome
    }

    pub fn look(&self) -> Option<(&'static str, u32)> {
        let mut call = self.0.lock();
        let (name, looks) = call.as_mut()?;
        *looks += 1;
        Some((name, *looks))
    }
}

/// # Safety
/// It is null or a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("no address or interface has a NUL")
}

unsafe extern "C" fn done(worker: *const RawWorker, id: u64, error: *const c_char) {
    // SAFETY: the header asks for the worker that `open` was given or a copy, and for a text or null. What a worker
    // points to is never freed.
    unsafe { (*(*worker).internal)(id, text(error)) }
}

/// A loaded plugin. Every call trusts it to keep to the header, as the user who named it does.
pub(super) struct Api {
    pub spec: PluginSpec,
    table: RawTransport,
    current: CurrentCall,
}

const CHECKED: &str = "it was checked as the plugin was loaded";

impl Api {
    /// An error says what is wrong with the library.
    pub fn load(path: &Path, current: CurrentCall) -> Result<Self, String> {
        let library = current.during("its initialisers", || Library::open(path))?;
        // SAFETY: this is the entry point's type in the header.
        let entry_point = unsafe { library.function::<unsafe extern "C" fn() -> *const RawTransport>(ENTRY_POINT) }
            .map_err(|_| format!("it does not export {ENTRY_POINT}, which rdt_transport.h declares"))?;
        // SAFETY: it takes no argument.
        let table = current.during(ENTRY_POINT, || unsafe { entry_point() });
        if table.is_null() {
            return Err(format!("its {ENTRY_POINT} returned NULL"));
        }
        // SAFETY: every version's table begins with its number. The rest may be shorter than ours.
        let version = unsafe { table.cast::<u32>().read() };
        if version != VERSION {
            return Err(format!(
                "it has version {version} of the interface, and this rdt-host takes version {VERSION}; build it with \
                 the header that `rdt-host new-transport` writes"
            ));
        }
        // SAFETY: a table of this version has this layout.
        let table = unsafe { table.read() };
        // SAFETY: the header makes it a text.
        let spec = table.describe(unsafe { text(table.name) }.unwrap_or_default())?;
        Ok(Self { spec, table, current })
    }

    /// # Safety
    /// The call keeps to the header, and gives null or a text.
    unsafe fn attempt(&self, name: &'static str, call: impl FnOnce() -> *const c_char) -> Result<(), String> {
        // SAFETY: the caller's promise.
        match unsafe { text(self.current.during(name, call)) } {
            Some(cause) => Err(cause),
            None => Ok(()),
        }
    }

    /// The plugin's threads may use the pool for as long as the process lives, so it is never let go.
    pub fn open(
        &self,
        worker: WorkerId,
        pool: Arc<dyn Device>,
        (bind, interface): (IpAddr, &str),
        on_done: OnDone,
    ) -> Result<(), String> {
        let worker = Box::into_raw(Box::new(RawWorker {
            id: worker.serial() as u32,
            pool: ptr::with_exposed_provenance_mut(pool.address() as usize),
            pool_capacity: pool.capacity(),
            bind_ip: c_string(&bind.to_string()).into_raw(),
            interface_name: c_string(interface).into_raw(),
            done,
            internal: Box::into_raw(Box::new(on_done)),
        }));
        std::mem::forget(pool);
        // SAFETY: nothing that the worker points to is ever freed.
        unsafe { self.attempt("open", || self.table.open.expect(CHECKED)(worker)) }
    }

    pub fn expose(&self, bytes: u64) -> Result<Vec<u8>, String> {
        let mut address = RawAddress { data: ptr::null(), size: 0 };
        // SAFETY: the address outlives the call.
        unsafe { self.attempt("expose", || self.table.expose.expect(CHECKED)(bytes, &raw mut address)) }?;
        match address.size {
            0 => Ok(Vec::new()),
            size if size > LARGEST_ADDRESS => Err(format!("an address of {size} bytes is past the limit of 1 MiB")),
            size if address.data.is_null() => Err(format!("its address of {size} bytes is NULL")),
            // SAFETY: the header has the plugin keep these bytes until the next call.
            size => Ok(unsafe { std::slice::from_raw_parts(address.data, size) }.to_vec()),
        }
    }

    pub fn connect(&self, peer: WorkerId, ip: IpAddr, address: &[u8]) -> Result<(), String> {
        let ip = c_string(&ip.to_string());
        let address = RawAddress { data: address.as_ptr(), size: address.len() };
        let connect = self.table.connect.expect(CHECKED);
        // SAFETY: both buffers outlive the call.
        unsafe { self.attempt("connect", || connect(peer.serial() as u32, ip.as_ptr(), address)) }
    }

    pub fn disconnect(&self, peer: WorkerId) {
        // SAFETY: it takes only a number.
        self.current.during("disconnect", || unsafe { self.table.disconnect.expect(CHECKED)(peer.serial() as u32) });
    }

    /// The segments must lie in what both ends have exposed.
    pub fn start(&self, operation: Operation, id: u64, peer: WorkerId, segments: Vec<Segment>) -> Lent {
        let start = match operation {
            Operation::Read => self.table.read,
            Operation::Send => self.table.send,
            Operation::Receive => self.table.receive,
        };
        let transfer = Box::new(RawTransfer {
            id,
            peer: peer.serial() as u32,
            segment_count: segments.len() as u32,
            segments: segments.as_ptr(),
        });
        // SAFETY: the transfer and its segments stay where they are for as long as the caller keeps them.
        self.current.during(operation.name(), || unsafe { start.expect(CHECKED)(&raw const *transfer) });
        Lent { _transfer: transfer, _segments: segments }
    }

    pub fn cancel(&self, peer: WorkerId, id: u64) {
        if let Some(cancel) = self.table.cancel {
            // SAFETY: it takes only numbers.
            self.current.during("cancel", || unsafe { cancel(peer.serial() as u32, id) });
        }
    }
}

impl RawTransport {
    /// Refuses a table that breaks the header's rules.
    fn describe(&self, name: String) -> Result<PluginSpec, String> {
        let spec = PluginSpec { name, two_sided: self.is_two_sided()?, crosses_hosts: self.flags & CROSSES_HOSTS != 0 };
        spec.check_name()?;
        self.check()?;
        Ok(spec)
    }

    fn is_two_sided(&self) -> Result<bool, String> {
        match (self.read, self.send, self.receive) {
            (Some(_), None, None) => Ok(false),
            (None, Some(_), Some(_)) => Ok(true),
            _ => Err("it must have either `read`, or both `send` and `receive`".into()),
        }
    }

    fn check(&self) -> Result<(), String> {
        if self.flags & !CROSSES_HOSTS != 0 {
            return Err(format!("it has the unknown flags {:#x}", self.flags & !CROSSES_HOSTS));
        }
        let required = [
            ("open", self.open.is_some()),
            ("expose", self.expose.is_some()),
            ("connect", self.connect.is_some()),
            ("disconnect", self.disconnect.is_some()),
        ];
        match required.into_iter().find(|(_, is_present)| !is_present) {
            Some((name, _)) => Err(format!("its `{name}` is NULL")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::bool::weighted;
    use proptest::prelude::*;

    use super::*;

    extern "C" fn open(_: *const RawWorker) -> *const c_char {
        ptr::null()
    }
    extern "C" fn expose(_: u64, _: *mut RawAddress) -> *const c_char {
        ptr::null()
    }
    extern "C" fn connect(_: u32, _: *const c_char, _: RawAddress) -> *const c_char {
        ptr::null()
    }
    extern "C" fn disconnect(_: u32) {}
    extern "C" fn start(_: *const RawTransfer) {}

    proptest! {
        #[test]
        fn a_table_is_taken_only_with_a_plain_name_known_flags_and_every_function_that_will_be_called(
            (name, is_plain) in prop_oneof![
                3 => ("x[a-z0-9_-]{0,31}", Just(true)),
                1 => ("(?s)[a-z]{0,3}[^a-z0-9_-].{0,9}|[a-z]{33,40}|[0-9_-][a-z]{0,3}|", Just(false)),
            ],
            flags in prop_oneof![3 => 0..2u32, 1 => any::<u32>()],
            required in prop::array::uniform4(weighted(0.9)),
            starts: [bool; 3],
        ) {
            let [read, send, receive] = starts.map(|is_set| is_set.then_some(start as Start));
            let table = RawTransport {
                version: VERSION,
                flags,
                name: ptr::null(),
                open: required[0].then_some(open as _),
                expose: required[1].then_some(expose as _),
                connect: required[2].then_some(connect as _),
                disconnect: required[3].then_some(disconnect as _),
                read,
                cancel: None,
                send,
                receive,
            };
            let has_one_kind = matches!(starts, [true, false, false] | [false, true, true]);
            let is_valid = is_plain && flags < 2 && required == [true; 4] && has_one_kind;
            let spec = PluginSpec { name: name.clone(), two_sided: starts[1], crosses_hosts: flags == 1 };
            prop_assert_eq!(table.describe(name).ok(), is_valid.then_some(spec));
        }
    }
}
