//! The fill pattern and the checksum. Both are permanent formats, specified in `docs/formats.md`.
//!
//! Both treat a tensor's logical bytes as little-endian 64-bit words, and both can be computed for any part
//! without the rest, so devices split them freely.

const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// The SplitMix64 finalizer of `word`, moved by its position.
#[inline]
pub(crate) fn mix(word: u64, index: u64) -> u64 {
    let mut z = word.wrapping_add(index.wrapping_add(1).wrapping_mul(GAMMA));
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// The endless byte string of a seed, from an offset on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub seed: u64,
    pub offset: u64,
}

impl Pattern {
    /// Word `i` of the whole string is `mix(key, i)`. Scrambling keeps nearby seeds apart.
    pub fn key(self) -> u64 {
        mix(self.seed, 0)
    }

    /// Writes the bytes from position `at` on. `offset + at + out.len()` must fit 64 bits.
    pub fn write(self, at: u64, out: &mut [u8]) {
        let key = self.key();
        let start = self.offset + at;
        let skip = (start % 8) as usize;
        let (head, rest) = out.split_at_mut(((8 - skip) % 8).min(out.len()));
        head.copy_from_slice(&mix(key, start / 8).to_le_bytes()[skip..][..head.len()]);

        let first = start.div_ceil(8);
        let (words, tail) = rest.as_chunks_mut::<8>();
        for (word, index) in words.iter_mut().zip(first..) {
            *word = mix(key, index).to_le_bytes();
        }
        tail.copy_from_slice(&mix(key, first + words.len() as u64).to_le_bytes()[..tail.len()]);
    }
}

/// What `bytes`, which stand at position `at`, add to a checksum. `at` is a multiple of 8.
/// A last word that is not whole is padded with zeros.
pub fn checksum_part(at: u64, bytes: &[u8]) -> u64 {
    let first = at / 8;
    let (words, tail) = bytes.as_chunks::<8>();
    let mut sum = 0u64;
    for (word, index) in words.iter().zip(first..) {
        sum = sum.wrapping_add(mix(u64::from_le_bytes(*word), index));
    }
    if !tail.is_empty() {
        let mut word = [0; 8];
        word[..tail.len()].copy_from_slice(tail);
        sum = sum.wrapping_add(mix(u64::from_le_bytes(word), first + words.len() as u64));
    }
    sum
}

/// The checksum of `len` bytes whose parts add up to `sum`. The length tells padding from real zeros.
pub fn checksum(sum: u64, len: u64) -> u64 {
    sum.wrapping_add(mix(len, u64::MAX))
}
