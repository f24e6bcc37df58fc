//! A run as the ways in which it differs from the undisturbed one. This is what shrinking takes apart.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

macro_rules! choices {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// A kind of decision. The value 0 always means that nothing unusual happens.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Choice {
            $($(#[$doc])* $variant,)*
        }

        impl Choice {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

choices! {
    /// A worker is killed. Its last messages, one fewer than the value, are lost.
    Death "death",
    /// A worker stops for this many nanoseconds.
    Freeze "freeze",
    /// Anything is held up for long.
    Delay "delay",
    /// A link is held up, so that others overtake it.
    Reorder "reorder",
    /// An aborted transfer goes on for this long, writes its bytes and reports success.
    LateBytes "late-bytes",
    FailedAllocation "failed-allocation",
    FailedFree "failed-free",
    /// Each pool has this many bytes.
    TinyPools "tiny-pools",
    TinyQueues "tiny-queues",
    /// A send or a receive ends this many nanoseconds late, behind later ones of its pair.
    OutOfOrder "out-of-order",
    /// A transfer fails while both its ends live. The value chooses among its transport's ways to fail.
    FailedTransfer "failed-transfer",
    /// Each device runs its blocking sends, receives and launches one at a time.
    FullDevice "full-device",
    /// A node dies, with all its workers.
    NodeLoss "node-loss",
    /// A node is cut off from the others for this many nanoseconds.
    Partition "partition",
    /// Anything comes a little later, as it may on any machine.
    Late "late",
    /// The run's transport is two-sided or, where the plain one is, one-sided.
    TwoSided "two-sided",
    /// An NCCL communicator is evicted after it has been idle for this long.
    Eviction "eviction",
    /// Guests give way after this much fuel.
    Fuel "fuel",
    /// Workers say after this long that they are idle.
    IdleTimeout "lull",
}

impl Choice {
    /// Those that `--faults` can name. The rest only vary the schedule.
    pub const FAULTS: &[Self] = Self::ALL.split_at(Self::Late as usize).0;

    pub fn needs_nodes(self) -> bool {
        matches!(self, Self::NodeLoss | Self::Partition)
    }

    pub fn is_fault(self) -> bool {
        self < Self::Late
    }
}

/// Where a decision falls: a hash of what it is about, and of how many came before it there.
pub(crate) type Site = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule(pub(crate) BTreeMap<(Choice, Site), u64>);

impl Schedule {
    pub fn deviations(&self) -> usize {
        self.0.len()
    }
}

/// One word for a shell. Like a seed, it means the same run within one release only.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.0.iter().map(|((choice, site), value)| format!("{}@{site:x}={value}", choice.name()));
        f.write_str(&if self.0.is_empty() { "plain".into() } else { Vec::from_iter(words).join(",") })
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |word: &str| {
            let (name, rest) = word.split_once('@')?;
            let (site, value) = rest.split_once('=')?;
            let choice = *Choice::ALL.iter().find(|choice| choice.name() == name)?;
            Some(((choice, u64::from_str_radix(site, 16).ok()?), value.parse().ok()?))
        };
        let refusal = |word| format!("{word:?} is not part of a schedule; copy one from the output of `explore`");
        let words = text.split(',').filter(|_| text != "plain");
        words.map(|word| parse(word).ok_or_else(|| refusal(word))).collect::<Result<_, _>>().map(Self)
    }
}
