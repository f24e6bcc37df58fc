//! Messages in a stream of bytes. Each is its length in 8 bytes, then its postcard encoding. Both ends are the
//! same binary.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A buffer that one large message has grown is given back once it is empty.
const KEPT_CAPACITY: usize = 1 << 20;

/// Bytes that are added at the back and consumed from the front.
#[derive(Debug, Default)]
pub struct Buffer {
    pub bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.consumed += len;
        if self.consumed * 2 >= self.bytes.len() {
            self.bytes.drain(..std::mem::take(&mut self.consumed));
        }
        if self.bytes.is_empty() {
            self.bytes.shrink_to(KEPT_CAPACITY);
        }
    }

    pub fn push(&mut self, message: &impl Serialize) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.extend([0; 8]);
        let start = bytes.len();
        bytes = postcard::to_extend(message, bytes).expect("every message can be encoded");
        let len = (bytes.len() - start) as u64;
        bytes[start - 8..start].copy_from_slice(&len.to_le_bytes());
        self.bytes = bytes;
    }

    /// The first message, if it is whole.
    pub fn pop<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.pop_with(|bytes| postcard::from_bytes(bytes).expect("both ends are the same binary"))
    }

    /// The same, with the caller's own way to decode it.
    pub(crate) fn pop_with<T>(&mut self, decode: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (len, rest) = self.rest().split_first_chunk()?;
        let bytes = rest.get(..u64::from_le_bytes(*len) as usize)?;
        let message = decode(bytes);
        self.consume(8 + bytes.len());
        Some(message)
    }
}
