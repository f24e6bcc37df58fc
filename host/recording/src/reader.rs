//! A recording's entries, one at a time, as far as they are whole.

use std::fmt;
use std::io::Read;

use rdt_core::{Result, refuse};

use crate::container::{Frame, FrameReader, unreadable};
use crate::entry::{self, Entry, Tag};

/// A component's limit, and a little more for an entry's other fields.
pub const LONGEST_ENTRY: usize = (1 << 30) + (1 << 20);
/// From this tag up, a later release may add entries that a replay can do without.
const FIRST_OPTIONAL: u8 = 128;

/// Why there is no further entry, with the position of the frame in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    CutOff(u64),
    Damaged(u64),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CutOff(position) => write!(f, "cut off after byte {position}"),
            Self::Damaged(position) => write!(f, "damaged after byte {position}"),
        }
    }
}

pub struct Reader<R> {
    frames: FrameReader<R>,
    bytes: Vec<u8>,
    consumed: usize,
}

impl<R: Read> Reader<R> {
    /// Errors do not name the file.
    pub fn new(file: R) -> Result<Self> {
        Ok(Self { frames: FrameReader::new(file)?, bytes: Vec::new(), consumed: 0 })
    }

    /// It must not be asked again after a stop.
    pub fn entry(&mut self) -> Result<Result<Entry<'_>, Stop>> {
        let len = loop {
            let rest = &self.bytes[self.consumed..];
            match rest.first_chunk().map(entry::length) {
                Some(len) if len > LONGEST_ENTRY => refuse!(BadInput, "the recording has an entry of {len} bytes"),
                Some(len) if len <= rest.len() && rest[0] >= FIRST_OPTIONAL && Tag::of(rest[0]).is_none() => {
                    self.consumed += len;
                    continue;
                }
                Some(len) if len <= rest.len() => break len,
                _ => {}
            }
            match self.frames.next().map_err(unreadable)? {
                Frame::Whole(more) => {
                    self.bytes.drain(..std::mem::take(&mut self.consumed));
                    self.bytes.shrink_to(2 * (self.bytes.len() + more.len()));
                    self.bytes.extend(more);
                }
                Frame::CutOff => return Ok(Err(Stop::CutOff(self.frames.position))),
                Frame::Damaged => return Ok(Err(Stop::Damaged(self.frames.position))),
            }
        };
        self.consumed += len;
        let whole = &self.bytes[self.consumed - len..self.consumed];
        match Entry::of(whole) {
            Some(entry) => Ok(Ok(entry)),
            None => refuse!(BadInput, "the recording is malformed: its format has no entry of kind {}", whole[0]),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sha2::{Digest, Sha256};

    use super::*;
    use crate::container::{FRAME, FrameWriter};
    use crate::entry::push;

    /// The bodies that can be read, and whether the file was refused or damaged.
    fn read(file: &[u8]) -> (Vec<Vec<u8>>, bool) {
        let (Ok(mut reader), mut bodies) = (Reader::new(file), Vec::new()) else { return (Vec::new(), true) };
        loop {
            match reader.entry().unwrap() {
                Ok(entry) => bodies.push(entry.body.to_vec()),
                Err(stop) => return (bodies, stop != Stop::CutOff(file.len() as u64)),
            }
        }
    }

    fn written(bodies: &[Vec<u8>], frame: usize) -> Vec<u8> {
        let mut file = Vec::new();
        let mut bytes = Vec::new();
        for body in bodies {
            push(&mut bytes, Tag::Answer, |it| it.bytes().extend(body));
        }
        let mut writer = FrameWriter::new(&mut file).unwrap();
        for chunk in bytes.chunks(frame) {
            writer.write(chunk).unwrap();
        }
        file
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]
        #[test]
        fn a_cut_or_a_flip_at_any_byte_leaves_fewer_entries_and_no_wrong_one(
            bodies in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 1..8),
            frame in 8..120usize,
            flip in 1..=255u8,
        ) {
            let file = written(&bodies, frame);
            prop_assert_eq!(read(&file), (bodies.clone(), false));
            for at in 0..file.len() {
                let mut flipped = file.clone();
                flipped[at] ^= flip;
                let (after_cut, _) = read(&file[..at]);
                let (after_flip, noticed) = read(&flipped);
                prop_assert!(noticed);
                for found in [after_cut, after_flip] {
                    prop_assert!(found.len() < bodies.len() && bodies.starts_with(&found));
                }
            }
        }
    }

    #[test]
    fn an_unknown_entry_is_passed_over_only_if_it_is_optional() {
        let first_after = |tag: u8| {
            let mut file = Vec::new();
            let entries = [[tag, 1, 0, 0, 0, 9], [Tag::Answer as u8, 1, 0, 0, 0, 7]];
            FrameWriter::new(&mut file).unwrap().write(entries.as_flattened()).unwrap();
            Reader::new(&file[..]).unwrap().entry().ok().map(|entry| entry.unwrap().body.to_vec())
        };
        assert_eq!([127, Tag::Memory as u8, 255].map(first_after), [None, Some(vec![9]), Some(vec![7])]);
    }

    #[test]
    fn many_small_frames_compress_as_one() {
        let bodies = vec![Sha256::digest("a").into_iter().chain(Sha256::digest("b")).collect(); 200];
        let file = written(&bodies, 3 * 69);
        assert!(file.len() < 200 * 69 / 5, "{}", file.len());
        assert_eq!(read(&file), (bodies, false));
    }

    #[test]
    fn an_entry_may_span_frames_that_do_not_compress() {
        let noise = (0..3 * FRAME as u32 / 32).flat_map(|at| Sha256::digest(at.to_le_bytes())).collect();
        let bodies = [vec![1], noise, vec![2]];
        assert_eq!(read(&written(&bodies, usize::MAX)), (bodies.to_vec(), false));
    }
}
