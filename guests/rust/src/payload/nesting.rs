//! A bound on how deep a value is nested. Serde has none for writing, and would run out of stack.

use std::io;

use ciborium_ll::Header;

use super::pull;

/// How many arrays and maps may lie around an item.
pub(super) const DEEPEST: usize = 256;

/// Appends one CBOR item to a payload, and fails soon after it goes too deep.
///
/// Each level takes a byte, so it need only look each time that `DEEPEST` more are there. Most items are shorter.
pub(super) struct Bounded<'a> {
    payload: &'a mut Vec<u8>,
    scanned: usize,
    /// How many items each open array or map has yet to begin, or `None` if a break ends it.
    open: Vec<Option<usize>>,
}

impl<'a> Bounded<'a> {
    pub(super) fn new(payload: &'a mut Vec<u8>) -> Self {
        Self { scanned: payload.len(), payload, open: Vec::new() }
    }

    /// Looks at the bytes that were too few for a look of their own, if they could go too deep.
    pub(super) fn finish(mut self) -> io::Result<()> {
        if self.open.len() + self.unscanned() > DEEPEST { self.scan() } else { Ok(()) }
    }

    fn unscanned(&self) -> usize {
        self.payload.len() - self.scanned
    }

    fn scan(&mut self) -> io::Result<()> {
        let mut rest = &self.payload[self.scanned..];
        while let Some((header, _)) = pull(&mut rest) {
            match (header, self.open.last_mut()) {
                (Header::Tag(_), _) => continue,
                (Header::Break, _) => drop(self.open.pop()),
                (_, Some(Some(left))) => *left -= 1,
                _ => {}
            }
            match header {
                Header::Array(items) => self.open.push(items),
                Header::Map(pairs) => self.open.push(pairs.map(|pairs| pairs.saturating_mul(2))),
                _ => {}
            }
            if self.open.len() > DEEPEST {
                return Err(io::Error::other(format!("it is nested more than {DEEPEST} deep")));
            }
            while self.open.pop_if(|left| *left == Some(0)).is_some() {}
        }
        self.scanned = self.payload.len() - rest.len();
        Ok(())
    }
}

impl io::Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.payload.extend_from_slice(bytes);
        if self.unscanned() > DEEPEST { self.scan() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
