//! Bytes as descriptions of where they came from, so that a terabyte costs no more than a word.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rdt_core::pattern::{self, Pattern};
use rdt_core::work::FileSpan;
use rdt_core::{Error, Kind, Result};

use super::computed::Computed;

/// How many bytes are made real at a time. A multiple of the checksum's word.
const CHUNK: u64 = 256 << 10;
/// What junk and stale memory read as.
const NOISE: Pattern = Pattern { seed: 0x6a75_6e6b_6a75_6e6b, offset: 0 };

/// An endless string of bytes.
#[derive(Clone, Debug)]
pub enum Source {
    Zeros,
    /// What a transfer leaves in its target until it has ended well.
    Junk,
    /// Memory that has been given back. No guest may ever see it.
    Stale,
    /// The pattern of this seed.
    Pattern(u64),
    Bytes(Arc<[u8]>),
    File(Arc<FileSpan>),
    Computed(Arc<Computed>),
}

impl Source {
    pub(super) fn write(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Zeros => out.fill(0),
            Self::Junk | Self::Stale => NOISE.write(offset, out),
            Self::Pattern(seed) => Pattern { seed: *seed, offset: 0 }.write(offset, out),
            Self::Bytes(bytes) => out.copy_from_slice(&bytes[offset as usize..][..out.len()]),
            Self::File(span) => File::open(OsStr::from_bytes(&span.path))
                .and_then(|file| file.read_exact_at(out, span.offset + offset))
                .map_err(|error| Kind::Io.error(error.to_string()).about(&span.shown))?,
            Self::Computed(computed) => computed.write(offset, out)?,
        }
        Ok(())
    }
}

/// A stretch of a source.
#[derive(Clone, Debug)]
pub struct Piece {
    pub source: Source,
    pub offset: u64,
    pub len: u64,
}

impl Piece {
    pub fn of(source: Source, len: u64) -> Self {
        Self { source, offset: 0, len }
    }

    pub fn cut(&self, skip: u64, len: u64) -> Self {
        let offset = if matches!(self.source, Source::Zeros) { 0 } else { self.offset + skip };
        Self { source: self.source.clone(), offset, len }
    }

    /// Whether `other` is known to hold the bytes that this one has from `skip` on.
    fn goes_on_as(&self, skip: u64, other: &Self) -> bool {
        let same_source = match (&self.source, &other.source) {
            (Source::Zeros, Source::Zeros) => return true,
            (Source::Junk, Source::Junk) | (Source::Stale, Source::Stale) => true,
            (Source::Pattern(one), Source::Pattern(other)) => one == other,
            (Source::Bytes(one), Source::Bytes(other)) => Arc::ptr_eq(one, other),
            (Source::File(one), Source::File(other)) => Arc::ptr_eq(one, other),
            (Source::Computed(one), Source::Computed(other)) => Arc::ptr_eq(one, other),
            _ => false,
        };
        same_source && self.offset + skip == other.offset
    }

    fn write(&self, out: &mut [u8]) -> Result<()> {
        self.source.write(self.offset, out)
    }
}

/// A string of bytes.
#[derive(Clone, Debug, Default)]
pub struct Content(pub Vec<Piece>);

/// Reads a content from front to back.
pub struct Cursor<'a> {
    pieces: &'a [Piece],
    skip: u64,
}

impl Cursor<'_> {
    /// The next piece, cut off at `most` bytes.
    fn peek(&self, most: u64) -> Option<Piece> {
        self.pieces.first().filter(|_| most > 0).map(|piece| piece.cut(self.skip, most.min(piece.len - self.skip)))
    }

    fn pass(&mut self, len: u64) {
        self.skip += len;
        if self.skip == self.pieces[0].len {
            self.pieces = &self.pieces[1..];
            self.skip = 0;
        }
    }

    /// The next `len` bytes, or as many as are left.
    pub fn take(&mut self, mut len: u64) -> impl Iterator<Item = Piece> {
        std::iter::from_fn(move || {
            let piece = self.peek(len)?;
            self.pass(piece.len);
            len -= piece.len;
            Some(piece)
        })
    }
}

impl FromIterator<Piece> for Content {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let mut content = Self::default();
        for piece in pieces {
            content.push(piece);
        }
        content
    }
}

impl Content {
    pub fn of(source: Source, len: u64) -> Self {
        Self::from_iter([Piece::of(source, len)])
    }

    pub fn pattern(pattern: Pattern, len: u64) -> Self {
        Self::from_iter([Piece { source: Source::Pattern(pattern.seed), offset: pattern.offset, len }])
    }

    pub fn bytes(bytes: Vec<u8>) -> Self {
        let len = bytes.len() as u64;
        Self::of(Source::Bytes(bytes.into()), len)
    }

    pub fn push(&mut self, piece: Piece) {
        match self.0.last_mut() {
            _ if piece.len == 0 => {}
            Some(last) if last.goes_on_as(last.len, &piece) => last.len += piece.len,
            _ => self.0.push(piece),
        }
    }

    pub fn size(&self) -> u64 {
        self.0.iter().map(|piece| piece.len).sum()
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { pieces: &self.0, skip: 0 }
    }

    /// The pieces that hold some of its bytes, each with the range of its source that does.
    pub(super) fn within(&self, range: Range<u64>) -> impl Iterator<Item = (&Piece, Range<u64>)> {
        let placed = self.0.iter().scan(0, |at, piece| Some((std::mem::replace(at, *at + piece.len), piece)));
        let reaching = placed.skip_while(move |(at, piece)| at + piece.len <= range.start);
        reaching.take_while(move |(at, _)| *at < range.end).map(move |(at, piece)| {
            (piece, piece.offset + range.start.saturating_sub(at)..piece.offset + piece.len.min(range.end - at))
        })
    }

    pub(super) fn read(&self, at: u64, mut out: &mut [u8]) -> Result<()> {
        for (piece, range) in self.within(at..at + out.len() as u64) {
            let part = out.split_off_mut(..(range.end - range.start) as usize).expect("there is room for all");
            piece.source.write(range.start, part)?;
        }
        Ok(())
    }

    pub fn is_stale(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece.source, Source::Stale))
    }

    /// Shows `look` each chunk of the real bytes, with its position.
    pub fn scan(&self, mut look: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let size = self.size();
        let mut cursor = self.cursor();
        let mut chunk = vec![0; size.min(CHUNK) as usize];
        for at in (0..size).step_by(CHUNK as usize) {
            let mut filled = 0;
            for piece in cursor.take(CHUNK) {
                piece.write(&mut chunk[filled..][..piece.len as usize])?;
                filled += piece.len as usize;
            }
            look(at, &chunk[..filled])?;
        }
        Ok(())
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size() as usize);
        self.scan(|_, chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// It costs per byte, so it asks `go_on` now and then.
    pub fn checksum(&self, go_on: impl Fn() -> Result<()>) -> Result<u64> {
        let mut sum = 0u64;
        self.scan(|at, chunk| {
            sum = sum.wrapping_add(pattern::checksum_part(at, chunk));
            go_on()
        })?;
        Ok(pattern::checksum(sum, self.size()))
    }

    pub fn equals(&self, other: &Self) -> Result<bool> {
        self.compare(other, |_, _, error| Err(error))
    }

    /// As [`Self::equals`], for two contents of which one was copied from the other. A copy keeps a file's description
    /// unless it makes the bytes real. So a file that cannot be read can only be the source of real bytes.
    pub fn is_copy_of(&self, source: &Self) -> bool {
        let is_real = |piece: &Piece| matches!(piece.source, Source::Bytes(_));
        self.compare(source, |one, other, _| Ok(is_real(one) || is_real(other))) == Ok(true)
    }

    /// Bytes are made real only where the descriptions differ, and then they nearly always differ at once.
    /// `unreadable` says whether two pieces are equal when one is of a file that cannot be read.
    fn compare(&self, other: &Self, unreadable: impl Fn(&Piece, &Piece, Error) -> Result<bool>) -> Result<bool> {
        let mut left = self.cursor();
        let mut right = other.cursor();
        let mut most = 64;
        loop {
            let (Some(one), Some(other)) = (left.peek(u64::MAX), right.peek(u64::MAX)) else {
                return Ok(left.pieces.is_empty() && right.pieces.is_empty());
            };
            let mut len = one.len.min(other.len);
            if !one.goes_on_as(0, &other) {
                len = len.min(most);
                most = CHUNK.min(2 * most);
                let mut ours = vec![0; len as usize];
                let mut theirs = vec![0; len as usize];
                let is_equal = match one.write(&mut ours).and(other.write(&mut theirs)) {
                    Ok(()) => ours == theirs,
                    Err(error) => unreadable(&one, &other, error)?,
                };
                if !is_equal {
                    return Ok(false);
                }
            }
            left.pass(len);
            right.pass(len);
        }
    }
}
