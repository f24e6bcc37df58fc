//! Element types.

use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, refuse};

/// The safetensors name and the width in bits of each dtype.
const TABLE: [(&str, u64); 22] = [
    ("U8", 8),
    ("BOOL", 8),
    ("I8", 8),
    ("U16", 16),
    ("I16", 16),
    ("U32", 32),
    ("I32", 32),
    ("U64", 64),
    ("I64", 64),
    ("F16", 16),
    ("BF16", 16),
    ("F32", 32),
    ("F64", 64),
    ("C64", 64),
    ("F4", 4),
    ("F6_E2M3", 6),
    ("F6_E3M2", 6),
    ("F8_E4M3", 8),
    ("F8_E5M2", 8),
    ("F8_E8M0", 8),
    ("F8_E4M3FNUZ", 8),
    ("F8_E5M2FNUZ", 8),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dtype(u8);

impl Dtype {
    pub const U8: Self = Self(0);
    pub const BOOL: Self = Self(1);
    pub const I8: Self = Self(2);
    pub const U16: Self = Self(3);
    pub const I16: Self = Self(4);
    pub const U32: Self = Self(5);
    pub const I32: Self = Self(6);
    pub const U64: Self = Self(7);
    pub const I64: Self = Self(8);
    pub const F16: Self = Self(9);
    pub const BF16: Self = Self(10);
    pub const F32: Self = Self(11);
    pub const F64: Self = Self(12);
    pub const F8_E4M3: Self = Self(17);
    pub const F8_E5M2: Self = Self(18);

    /// For messages.
    pub const CASTABLE: &str = "F64, F32, F16, BF16, F8_E4M3 and F8_E5M2";

    pub fn name(self) -> &'static str {
        TABLE[usize::from(self.0)].0
    }

    #[inline]
    pub fn bits(self) -> u64 {
        TABLE[usize::from(self.0)].1
    }

    /// In bytes, for a dtype of whole bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.bits() as usize / 8
    }

    /// Its row in the table. The GPU's kernels have the same numbers.
    pub fn number(self) -> u8 {
        self.0
    }

    /// `BOOL` counts as one.
    pub fn is_integer(self) -> bool {
        self <= Self::I64
    }

    #[inline]
    pub fn can_cast(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64 | Self::F8_E4M3 | Self::F8_E5M2)
    }

    /// The dtype in which a reduction keeps its sums.
    #[inline]
    pub fn accumulator(self) -> Self {
        if self.can_cast() && self != Self::F64 { Self::F32 } else { self }
    }
}

impl FromStr for Dtype {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let Some(position) = TABLE.iter().position(|row| row.0 == name) else {
            let known: Vec<_> = TABLE.iter().map(|row| row.0).collect();
            refuse!(Invalid, "there is no dtype {name:?}; the dtypes are {}", known.join(", "));
        };
        Ok(Self(position as u8))
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
