//! Which cards the machine has, or why it has none.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute, CUresult, CUuuid};
use rdt_core::{Error, Kind, refuse};
use serde::{Deserialize, Serialize};

use super::driver::{self, Failure, call};
use super::nvlink;
use crate::topology::Slot;

/// CUDA 12.0, the oldest driver that reads the kernels' PTX.
const OLDEST_DRIVER: c_int = 12_000;
/// The major compute capability that the PTX is made for.
const OLDEST_CARD: c_int = 7;

/// A GPU that this process may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// Its place among the cards that `CUDA_VISIBLE_DEVICES` leaves.
    pub ordinal: u32,
    pub name: String,
    /// `GPU-` and the usual groups of hex digits.
    pub uuid: String,
    pub memory_bytes: u64,
    /// The UUIDs of the cards whose memory it has no peer access to.
    pub no_peer_access: Vec<String>,
    /// The UUIDs of those that NVLink leads to, if that is known.
    pub nvlinks: Option<Vec<String>>,
    pub multiprocessors: u32,
    pub slot: Slot,
}

impl Card {
    pub fn can_read(&self, other: &Self) -> bool {
        !self.no_peer_access.contains(&other.uuid)
    }
}

/// Why there is no `cuda` device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absent {
    #[error("no CUDA driver library (libcuda.so.1) was found")]
    NoDriver,
    #[error(
        "the libcuda.so that was found is the toolkit's stub; if there is a driver, take the stub off LD_LIBRARY_PATH"
    )]
    Stub,
    #[error("the CUDA driver has no device")]
    NoDevice,
    #[error("the CUDA driver is too old ({0}); install one for CUDA 12.0 or later")]
    TooOld(String),
    #[error("card {ordinal} ({name}) lacks {feature}; hide it with CUDA_VISIBLE_DEVICES")]
    Unsupported { ordinal: u32, name: String, feature: &'static str },
    #[error("the CUDA driver failed: {0}")]
    Failed(String),
}

impl Absent {
    /// Whether something needs repair, as opposed to the machine simply having no GPU.
    pub fn is_fault(&self) -> bool {
        !matches!(self, Self::NoDriver | Self::Stub | Self::NoDevice)
    }
}

impl From<Absent> for Error {
    fn from(why: Absent) -> Self {
        if why.is_fault() { Kind::Device } else { Kind::NoDevice }.error(why.to_string())
    }
}

impl From<Failure> for Absent {
    fn from(failure: Failure) -> Self {
        if failure.code == CUresult::CUDA_ERROR_NO_DEVICE {
            Self::NoDevice
        } else if failure.code == CUresult::CUDA_ERROR_STUB_LIBRARY {
            // The toolkit ships one to link against, and its name is tried before the driver's.
            Self::Stub
        } else {
            Self::Failed(failure.to_string())
        }
    }
}

/// Every visible card; there is at least one. It makes no context, so it takes no device memory.
pub fn cards() -> Result<Vec<Card>, Absent> {
    with_links((0..count()?).map(inspect).collect::<Result<_, _>>()?)
}

/// As [`cards`], but a card that cannot hold a pool is left out.
pub fn usable_cards() -> Result<Vec<Card>, Absent> {
    with_links((0..count()?).filter_map(|ordinal| inspect(ordinal).ok()).collect())
}

fn with_links(found: Vec<(CUdevice, Card)>) -> Result<Vec<Card>, Absent> {
    let with_peer_access = |(reader, card): &(CUdevice, Card)| {
        let mut card = card.clone();
        // The driver says that a card is no peer of itself.
        for (source, other) in found.iter().filter(|(source, _)| source != reader) {
            let mut can = 0;
            // SAFETY: the pointer is to a local.
            unsafe { call!(cuDeviceCanAccessPeer(&mut can, *reader, *source)) }?;
            if can == 0 {
                card.no_peer_access.push(other.uuid.clone());
            }
        }
        Ok(card)
    };
    let mut cards = found.iter().map(with_peer_access).collect::<Result<Vec<_>, Absent>>()?;
    if cards.len() > 1 {
        let neighbours = nvlink::neighbours(&Vec::from_iter(cards.iter().map(|card| card.uuid.as_str())));
        for (card, neighbours) in cards.iter_mut().zip(neighbours.unwrap_or_default()) {
            card.nvlinks = Some(neighbours);
        }
    }
    Ok(cards)
}

/// This process's number for a card. Another process may see the same cards in another order.
pub(crate) fn ordinal_of(uuid: &str) -> Result<u32, Error> {
    for ordinal in 0..count()? {
        if identify(ordinal)?.1 == uuid {
            return Ok(ordinal);
        }
    }
    refuse!(NoDevice, "card {uuid} is not visible to this process; check CUDA_VISIBLE_DEVICES")
}

/// A card's handle and UUID.
fn identify(ordinal: u32) -> Result<(CUdevice, String), Failure> {
    let mut device = 0;
    let mut uuid = CUuuid { bytes: [0; 16] };
    // SAFETY: the pointers are to locals.
    unsafe {
        call!(cuDeviceGet(&mut device, ordinal as c_int))?;
        call!(cuDeviceGetUuid_v2(&mut uuid, device))?;
    }
    let hex = format!("{:032x}", u128::from_be_bytes(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])));
    Ok((device, format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])))
}

/// The newest CUDA version that the driver supports, such as `13.0`.
pub fn driver_version() -> Option<String> {
    version().map(spell)
}

/// Refuses a library that was built for a later major version of CUDA than the driver's.
pub(crate) fn check_built_for(major: u32) -> Result<(), String> {
    match version() {
        Some(driver) if driver as u32 / 1000 < major => {
            Err(format!("it is built for CUDA {major}, and the driver is for CUDA {}", spell(driver)))
        }
        _ => Ok(()),
    }
}

/// Starts the driver, and counts its cards. Until this has succeeded, no other driver call is safe.
pub(crate) fn count() -> Result<u32, Absent> {
    static STARTED: OnceLock<Result<(), Absent>> = OnceLock::new();
    STARTED.get_or_init(start).clone()?;
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    if count > 0 { Ok(count as u32) } else { Err(Absent::NoDevice) }
}

fn start() -> Result<(), Absent> {
    if !driver::is_present() {
        return Err(Absent::NoDriver);
    }
    let lacks = |symbol| Absent::TooOld(format!("it lacks {symbol}"));
    if let Some(symbol) = ["cuInit", "cuGetErrorName", "cuGetErrorString"].iter().find(|name| !driver::exports(name)) {
        return Err(lacks(*symbol));
    }
    // The age of a driver matters only if it has a device, so that is asked first.
    // SAFETY: the library has this symbol, and those that describe a failure.
    unsafe { call!(cuInit(0)) }?;
    if let Some(version) = version().filter(|&version| version < OLDEST_DRIVER) {
        return Err(Absent::TooOld(format!("it is for CUDA {}", spell(version))));
    }
    driver::missing_symbol().map_or(Ok(()), |symbol| Err(lacks(symbol)))
}

fn version() -> Option<c_int> {
    if !driver::is_present() || !driver::exports("cuDriverGetVersion") {
        return None;
    }
    let mut version = 0;
    // SAFETY: the symbol is there, it needs no `cuInit`, and the pointer is to a local.
    unsafe { call!(cuDriverGetVersion(&mut version)) }.ok().map(|()| version)
}

fn spell(version: c_int) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// Describes one of the cards that [`count`] counted, if it can hold a pool. It leaves out its links to others.
pub(super) fn inspect(ordinal: u32) -> Result<(CUdevice, Card), Absent> {
    let (device, uuid) = identify(ordinal)?;
    let mut name = [0u8; 256];
    let mut memory = 0;
    let mut bus_id = [0u8; 32];
    // SAFETY: the pointers are to locals, and the last byte of each text is left as its terminator.
    unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))?;
        call!(cuDeviceGetPCIBusId(bus_id.as_mut_ptr().cast(), bus_id.len() as c_int - 1, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory, device))?;
    }
    let text = |bytes: &[u8]| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
    let name = text(&name);
    for (which, least, feature) in [
        (Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, OLDEST_CARD, "compute capability 7.0"),
        (Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED, 1, "virtual memory management"),
        (Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1, "sharing by POSIX descriptor"),
    ] {
        if attribute(device, which)? < least {
            return Err(Absent::Unsupported { ordinal, name, feature });
        }
    }
    let card = Card {
        ordinal,
        name,
        uuid,
        memory_bytes: memory as u64,
        no_peer_access: Vec::new(),
        nvlinks: None,
        multiprocessors: attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
        slot: Slot::of(&text(&bus_id)),
    };
    Ok((device, card))
}

pub(super) fn attribute(device: CUdevice, which: Attribute) -> Result<c_int, Failure> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value)
}
