//! Bytes as descriptions of where they came from, so that a terabyte costs no more than a word.

use std::ffi::OsStr;
use std::fs::File;
use std::mem::discriminant;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rdt_core::pattern::{self, Pattern};
use rdt_core::tensor::CopyPlan;
use rdt_core::work::FileSpan;
use rdt_core::{Error, Kind, Result};
use smallvec::SmallVec;

use super::MOST_RUNS;
use super::computed::Computed;
use super::rows::{Cell, Row, Rows, Run};
use super::zip::{Rule, Zip};

/// How many bytes are made real at a time. A multiple of the checksum's word.
const CHUNK: u64 = 256 << 10;
/// What junk and stale memory read as.
const JUNK_BYTE: u8 = 0xa5;

/// A string of bytes, which is long enough for each piece of it.
#[derive(Clone, Debug)]
pub enum Source {
    Zeros,
    /// What a transfer leaves in its target until it has ended well.
    Junk,
    /// Memory that has been given back. No guest may ever see it.
    Stale,
    /// What lies between the runs of a view. No pool holds it.
    Gap,
    Pattern {
        seed: u64,
        mask: u64,
    },
    Bytes(Arc<[u8]>),
    File(Arc<FileSpan>),
    Computed(Arc<Computed>),
    /// It is a [`Cell::Rows`].
    Rows(Arc<Cell>),
}

impl Source {
    /// Whether all its bytes are one. The offset of a piece of it is always 0.
    pub(super) fn is_uniform(&self) -> bool {
        matches!(self, Self::Zeros | Self::Junk | Self::Stale | Self::Gap)
    }

    pub(super) fn write(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Zeros => out.fill(0),
            Self::Junk | Self::Stale | Self::Gap => out.fill(JUNK_BYTE),
            &Self::Pattern { seed, mask } => Pattern { seed, offset, mask }.write(0, out),
            Self::Bytes(bytes) => out.copy_from_slice(&bytes[offset as usize..][..out.len()]),
            Self::File(span) => File::open(OsStr::from_bytes(&span.path))
                .and_then(|file| file.read_exact_at(out, span.offset + offset))
                .map_err(|error| Kind::Io.error(error.to_string()).about(&span.shown))?,
            Self::Computed(computed) => computed.write(offset, out)?,
            Self::Rows(cell) => {
                let mut rest = out;
                cell.visit(offset..offset + rest.len() as u64, &mut SmallVec::new(), &mut |source, range| {
                    let part = rest.split_off_mut(..(range.end - range.start) as usize);
                    source.write(range.start, part.expect("there is room for all"))
                })?;
            }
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
        let offset = if self.source.is_uniform() { 0 } else { self.offset + skip };
        Self { source: self.source.clone(), offset, len }
    }

    /// Whether `other` is known to hold the bytes that this one has from `skip` on.
    pub(super) fn goes_on_as(&self, skip: u64, other: &Self) -> bool {
        let same_source = match (&self.source, &other.source) {
            (one, other) if one.is_uniform() => return discriminant(one) == discriminant(other),
            (Source::Pattern { seed, mask }, Source::Pattern { seed: other, mask: its }) => {
                (seed, mask) == (other, its)
            }
            (Source::Rows(one), Source::Rows(other)) => Arc::ptr_eq(one, other),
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
    pub(super) fn peek(&self, most: u64) -> Option<Piece> {
        self.pieces.first().filter(|_| most > 0).map(|piece| piece.cut(self.skip, most.min(piece.len - self.skip)))
    }

    pub(super) fn pass(&mut self, len: u64) {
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

    /// The pattern at the positions that a copy plan leads to.
    pub fn pattern(Pattern { seed, offset, mask }: Pattern, copy_plan: &CopyPlan) -> Self {
        let positions = copy_plan.reversed().source();
        let piece = Piece {
            source: Source::Pattern { seed, mask },
            offset: offset + positions.from.offset,
            len: positions.run,
        };
        let axes = positions.axes.iter().rev().filter(|axis| axis.len > 1);
        let mut cell = Cell::Run(Run { piece, steps: axes.clone().map(|axis| axis.from).collect() });
        for axis in axes {
            cell = Cell::Rows(Rows { count: axis.len, row: Row::from_iter([cell]) });
        }
        Row::from_iter([cell]).into_content()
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

    pub fn append(&mut self, other: Self) {
        for piece in other.0 {
            self.push(piece);
        }
    }

    pub fn size(&self) -> u64 {
        self.0.iter().map(|piece| piece.len).sum()
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { pieces: &self.0, skip: 0 }
    }

    /// Shows `visit` the source and the range of each run in some of its bytes, in order. No such source has rows.
    pub(super) fn visit<'a>(
        &'a self,
        range: Range<u64>,
        mut visit: impl FnMut(&'a Source, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        for piece in &self.0 {
            if at >= range.end {
                break;
            }
            if at + piece.len > range.start {
                let part = piece.offset + range.start.saturating_sub(at)..piece.offset + piece.len.min(range.end - at);
                match &piece.source {
                    Source::Rows(cell) => cell.visit(part, &mut SmallVec::new(), &mut visit)?,
                    source => visit(source, part)?,
                }
            }
            at += piece.len;
        }
        Ok(())
    }

    pub(super) fn read(&self, at: u64, mut out: &mut [u8]) -> Result<()> {
        self.visit(at..at + out.len() as u64, |source, range| {
            let part = out.split_off_mut(..(range.end - range.start) as usize).expect("there is room for all");
            source.write(range.start, part)
        })
    }

    /// Shows `look` each source that has some of its bytes. No such source has rows.
    pub(super) fn each_source(&self, mut look: impl FnMut(&Source)) {
        for piece in &self.0 {
            let Source::Rows(cell) = &piece.source else {
                look(&piece.source);
                continue;
            };
            let mut own = Row::default();
            cell.slice(piece.offset..piece.offset + piece.len, &mut own);
            own.each_source(&mut look);
        }
    }

    pub fn is_stale(&self) -> bool {
        let mut is_stale = false;
        self.each_source(|source| is_stale |= matches!(source, Source::Stale));
        is_stale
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
        self.compare(other, &|_, _, error| Err(error))
    }

    /// As [`Self::equals`], for two contents of which one was copied from the other. A copy keeps a file's description
    /// unless it makes the bytes real. So a file that cannot be read can only be the source of real bytes.
    pub fn is_copy_of(&self, source: &Self) -> bool {
        let is_real = |piece: &Piece| matches!(piece.source, Source::Bytes(_));
        self.compare(source, &move |one, other, _| Ok(is_real(one) || is_real(other))) == Ok(true)
    }

    /// Bytes are made real only where the descriptions differ, and then they nearly always differ at once.
    fn compare(&self, other: &Self, unreadable: &Unreadable) -> Result<bool> {
        let mut left = self.cursor();
        let mut right = other.cursor();
        loop {
            let (Some(one), Some(other)) = (left.peek(u64::MAX), right.peek(u64::MAX)) else {
                return Ok(left.pieces.is_empty() && right.pieces.is_empty());
            };
            let len = one.len.min(other.len);
            if !one.goes_on_as(0, &other) && !are_equal(one.cut(0, len), other.cut(0, len), unreadable)? {
                return Ok(false);
            }
            left.pass(len);
            right.pass(len);
        }
    }
}

/// Says whether two pieces are equal when one is of a file that cannot be read.
type Unreadable = dyn Fn(&Piece, &Piece, Error) -> Result<bool>;

/// The two have one length.
fn are_equal(one: Piece, other: Piece, unreadable: &Unreadable) -> Result<bool> {
    if ![&one, &other].iter().any(|piece| matches!(piece.source, Source::Rows(_))) {
        return have_equal_bytes(&one, &other, unreadable);
    }
    let verdicts =
        Zip::within(MOST_RUNS).contents(Rule::Compare, &Content(vec![one.clone()]), &Content(vec![other.clone()]))?;
    let mut at = 0;
    let mut is_equal = true;
    let visited = verdicts.visit(0..one.len, |verdict, range| {
        let len = range.end - range.start;
        if matches!(verdict, Source::Junk) && !have_equal_bytes(&one.cut(at, len), &other.cut(at, len), unreadable)? {
            is_equal = false;
            return Err(Kind::Mismatch.error("the rest need not be looked at"));
        }
        at += len;
        Ok(())
    });
    if is_equal { visited.map(|()| true) } else { Ok(false) }
}

fn have_equal_bytes(one: &Piece, other: &Piece, unreadable: &Unreadable) -> Result<bool> {
    let mut at = 0;
    while at < one.len {
        let len = (one.len - at).min(at.clamp(64, CHUNK));
        let mut ours = vec![0; len as usize];
        let mut theirs = vec![0; len as usize];
        match one.cut(at, len).write(&mut ours).and(other.cut(at, len).write(&mut theirs)) {
            Ok(()) if ours != theirs => return Ok(false),
            Ok(()) => at += len,
            Err(error) => return unreadable(one, other, error),
        }
    }
    Ok(true)
}
