//! A connection's bytes under AES-128-GCM.
//!
//! A record is a length and then that many bytes, each sealed by itself, so that a changed length is refused and not
//! waited out. The nonce counts what has been sealed, so a record is good only at its own place on its own connection.
//!
//! The cipher is also the copy between the pool and a connection's buffer wherever runs are long enough. A record that
//! fails its check then leaves zeros in its place.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::ops::Range;
use std::{fmt, mem};

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk};
use serde::{Deserialize, Serialize};

use super::socket::Socket;

/// The most bytes in a record. One stays in a core's own cache between the cipher and the kernel.
pub(super) const RECORD: usize = 256 << 10;
pub(super) const TAG: usize = 16;
/// A sealed length.
pub(super) const HEADER: usize = size_of::<u32>() + TAG;
/// A slice of this length has records of its own. Shorter ones are gathered.
const LONG_SLICE: usize = 8 << 10;
/// One read of this size takes in a small transfer whole.
const READ_AHEAD: usize = 4 << 10;
/// An idle connection keeps no larger buffer.
const IDLE_BUFFER: usize = 16 << 10;
/// A key then has sealed 8 GiB at most, which is well within what GCM allows.
const SEALS_PER_KEY: u64 = 1 << 16;

/// The sender draws one for each connection, so no nonce comes twice under a key. It cannot be cloned.
#[derive(Serialize, Deserialize)]
pub(super) struct Key([u8; 32]);

impl Key {
    pub fn random() -> Self {
        Self(rand::random())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key")
    }
}

struct Cipher {
    root: Prk,
    key: Option<LessSafeKey>,
    count: u64,
}

impl Cipher {
    fn new(key: Key) -> Self {
        Self { root: Prk::new_less_safe(HKDF_SHA256, &key.0), key: None, count: 0 }
    }

    fn advance(&mut self) -> (&LessSafeKey, Nonce) {
        if self.count.is_multiple_of(SEALS_PER_KEY) {
            self.key = None;
        }
        let count = self.count.to_le_bytes();
        let mut nonce = [0; NONCE_LEN];
        self.count += 1;
        nonce[..count.len()].copy_from_slice(&count);
        let key = self.key.get_or_insert_with(|| {
            LessSafeKey::new(UnboundKey::from(self.root.expand(&[&count], &AES_128_GCM).expect("a key is short")))
        });
        (key, Nonce::assume_unique_for_key(nonce))
    }

    /// Encrypts all but the last [`TAG`] bytes, and puts the tag there.
    fn seal(&mut self, bytes: &mut [u8]) {
        let (key, nonce) = self.advance();
        let (text, tag) = bytes.split_at_mut(bytes.len() - TAG);
        let made = key.seal_in_place_separate_tag(nonce, Aad::empty(), text).expect("a record is short");
        tag.copy_from_slice(made.as_ref());
    }

    /// `sealed` is longer than `plain` by a tag, here and below.
    fn seal_into(&mut self, plain: &[u8], sealed: &mut [u8]) {
        let (key, nonce) = self.advance();
        let (text, tag) = sealed.split_at_mut(plain.len());
        key.seal_out_of_place_scatter(nonce, Aad::empty(), plain, text, &[], tag).expect("a record is short");
    }

    fn open_into(&mut self, sealed: &[u8], plain: &mut [u8]) -> io::Result<()> {
        let (key, nonce) = self.advance();
        let (text, tag) = sealed.split_at(plain.len());
        if key.open_separate_gather(nonce, Aad::empty(), text, tag, plain).is_err() {
            plain.fill(0);
            return Err(forged());
        }
        Ok(())
    }

    fn open(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let (key, nonce) = self.advance();
        key.open_in_place(nonce, Aad::empty(), bytes).map(drop).map_err(|_| forged())
    }
}

fn forged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "bytes were changed, repeated or lost on the way; check the network")
}

fn lengthen(buffer: &mut Vec<u8>, len: usize) {
    if buffer.len() < len {
        buffer.resize(len, 0);
    }
}

pub(super) struct Sealer {
    cipher: Cipher,
    buffer: Vec<u8>,
    /// How much of the buffer holds records that have yet to go.
    used: usize,
}

impl Sealer {
    pub fn new(key: Key) -> Self {
        Self { cipher: Cipher::new(key), buffer: Vec::new(), used: 0 }
    }

    /// Holds nothing back for the next call.
    pub async fn write(&mut self, socket: &mut Socket, mut slices: &[IoSlice<'_>]) -> io::Result<()> {
        while let Some(first) = slices.first() {
            if first.len() >= LONG_SLICE {
                for part in first.chunks(RECORD) {
                    let body = self.begin_record(socket, part.len()).await?;
                    self.cipher.seal_into(part, &mut self.buffer[body]);
                }
                slices = &slices[1..];
                continue;
            }
            let mut count = 0;
            let mut len = 0;
            while count < slices.len() && slices[count].len() < LONG_SLICE && len + slices[count].len() <= RECORD {
                len += slices[count].len();
                count += 1;
            }
            if len > 0 {
                let body = self.begin_record(socket, len).await?;
                (&mut self.buffer[body.clone()]).write_vectored(&slices[..count]).map(drop)?;
                self.cipher.seal(&mut self.buffer[body]);
            }
            slices = &slices[count..];
        }
        self.flush(socket).await
    }

    /// Adds a header, and gives the place for the sealed bytes behind it.
    async fn begin_record(&mut self, socket: &mut Socket, len: usize) -> io::Result<Range<usize>> {
        // The slack lets a transfer's framing go out with its first and last bytes.
        if self.used + len > RECORD + READ_AHEAD {
            self.flush(socket).await?;
        }
        let header = self.used..self.used + HEADER;
        self.used = header.end + len + TAG;
        lengthen(&mut self.buffer, self.used);
        self.cipher.seal_into(&(len as u32).to_le_bytes(), &mut self.buffer[header.clone()]);
        Ok(header.end..self.used)
    }

    async fn flush(&mut self, socket: &mut Socket) -> io::Result<()> {
        match mem::take(&mut self.used) {
            0 => Ok(()),
            used => socket.write(&mut [IoSlice::new(&self.buffer[..used])]).await,
        }
    }

    /// A transfer has ended.
    pub fn shrink(&mut self) {
        if self.buffer.capacity() > IDLE_BUFFER {
            self.buffer = Vec::new();
        }
    }
}

pub(super) struct Opener {
    cipher: Cipher,
    buffer: Vec<u8>,
    /// What has been checked and not yet read.
    opened: Range<usize>,
    /// What has arrived behind that.
    sealed: Range<usize>,
}

impl Opener {
    pub fn new(key: Key) -> Self {
        Self { cipher: Cipher::new(key), buffer: Vec::new(), opened: 0..0, sealed: 0..0 }
    }

    /// Reads some bytes. After an error the connection must be dropped.
    pub async fn read(&mut self, socket: &mut Socket, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        if self.opened.is_empty() {
            let header = self.take(socket, HEADER).await?;
            let mut len = [0; _];
            self.cipher.open_into(&self.buffer[header], &mut len)?;
            let len = u32::from_le_bytes(len) as usize;
            if !(1..=RECORD).contains(&len) {
                return Err(forged());
            }
            let body = self.take(socket, len + TAG).await?;
            if let Some(target) = slices.first_mut().and_then(|first| first.get_mut(..len)) {
                return self.cipher.open_into(&self.buffer[body], target).map(|()| len);
            }
            self.cipher.open(&mut self.buffer[body.clone()])?;
            self.opened = body.start..body.start + len;
        }
        let len = (&self.buffer[self.opened.clone()]).read_vectored(slices)?;
        self.opened.start += len;
        Ok(len)
    }

    /// Waits for the next `len` sealed bytes, and gives their place in the buffer.
    async fn take(&mut self, socket: &mut Socket, len: usize) -> io::Result<Range<usize>> {
        if self.sealed.len() < len {
            self.buffer.copy_within(self.sealed.clone(), 0);
            (self.opened, self.sealed) = (0..0, 0..self.sealed.len());
            let end = READ_AHEAD.max(len + HEADER);
            lengthen(&mut self.buffer, end);
            while self.sealed.end < len {
                self.sealed.end += socket.read(&mut [IoSliceMut::new(&mut self.buffer[self.sealed.end..end])]).await?;
            }
        }
        self.sealed.start += len;
        Ok(self.sealed.start - len..self.sealed.start)
    }

    /// A transfer has ended.
    pub fn shrink(&mut self) {
        if self.buffer.capacity() > IDLE_BUFFER && self.opened.is_empty() {
            self.buffer = self.buffer[mem::take(&mut self.sealed)].to_vec();
            (self.opened, self.sealed) = (0..0, 0..self.buffer.len());
        }
    }
}

#[cfg(test)]
impl Key {
    /// For the other end of a connection.
    pub fn twin(&self) -> Self {
        Self(self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn equal_bytes_never_seal_alike_and_open_across_changes_of_key() {
        const SECRET: [u8; 32] = [7; _];
        let mut sealer = Cipher::new(Key(SECRET));
        let mut opener = Cipher::new(Key(SECRET));
        let mut seen = HashSet::new();
        let mut stuck = Cipher::new(Key(SECRET));
        let first_key = stuck.advance().0;
        for count in 0..2 * SEALS_PER_KEY + 2 {
            let mut bytes = [0; 16 + TAG];
            sealer.seal(&mut bytes);
            assert!(seen.insert(bytes));
            let nonce = Nonce::try_assume_unique_for_key(&u128::from(count).to_le_bytes()[..NONCE_LEN]).unwrap();
            assert_eq!(first_key.open_in_place(nonce, Aad::empty(), &mut bytes.clone()).is_ok(), count < SEALS_PER_KEY);
            opener.open(&mut bytes).unwrap();
            assert_eq!(bytes[..16], [0; 16]);
        }
    }
}
