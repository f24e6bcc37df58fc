//! The flags of nccl-tests that `bench` has no use of its own for. A pasted command line gets an answer for each.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use rdt_core::{Result, refuse};

#[derive(Clone, Copy, Debug)]
enum Answer {
    /// The figures are still those that were asked for, so the command goes on.
    Note(&'static str),
    /// They would be taken for something that they are not.
    Refusal(&'static str),
}

#[derive(Debug)]
struct Flag {
    short: char,
    long: &'static str,
    /// The value that asks for nothing, if there is one.
    off: Option<&'static str>,
    answer: Answer,
}

const fn flag(short: char, long: &'static str, off: Option<&'static str>, answer: Answer) -> Flag {
    Flag { short, long, off, answer }
}

const OFF: Option<&str> = Some("0");
const ONE_SIDED: Answer = Answer::Refusal("for one-sided transfers, use --operation write or --operation read");
const NCCL_DECIDES: Answer = Answer::Note("NCCL keeps its own settings, which its environment variables change");

#[rustfmt::skip]
static FLAGS: [Flag; 17] = [
    flag('p', "parallel_init", OFF, Answer::Note("workers always start in parallel")),
    flag('y', "stream_null", OFF, Answer::Note("for one transfer at a time, use --depth 1")),
    flag('a', "average", Some("1"), Answer::Note("`time` is the span over all workers; see also p50 and p99")),
    flag('C', "report_cputime", OFF, Answer::Note("every time is taken on the CPU")),
    flag('S', "report_timestamps", OFF, Answer::Note("the table is printed at the end; --json has elapsed_s")),
    flag('R', "local_register", OFF, Answer::Note("the transport decides that; choose it with --transport")),
    flag('M', "memory_report", OFF, Answer::Note("--json has memory.peak_bytes")),
    flag('I', "per_iter_timing", OFF, Answer::Note("the table always has p50 and p99, and --json has more")),
    flag('K', "per_iter_skip", OFF, Answer::Note("for more untimed iterations, use -w")),
    flag('U', "tuning", OFF, Answer::Note("with --transport nccl, --json has the paths that NCCL took")),
    flag('x', "cta_policy", OFF, NCCL_DECIDES),
    flag('V', "device_cta_count", None, NCCL_DECIDES),
    flag('G', "cudagraph", OFF, Answer::Refusal("there are no CUDA graphs; to start transfers together, use -m")),
    flag('u', "unalign", OFF, Answer::Refusal("for transfers that are not aligned, use --segment with an odd size")),
    flag('D', "device_implementation", OFF, ONE_SIDED),
    flag('H', "host_rma_implementation", None, ONE_SIDED),
    flag('J', "output_file", None, Answer::Refusal("use --json, and send standard output to the file")),
];

/// Those that were given and ask for something, with their values.
#[derive(Clone, Debug)]
pub struct Unused(Vec<(&'static Flag, String)>);

impl Unused {
    /// A line for each that has no effect.
    pub fn notes(&self) -> Result<Vec<String>> {
        let note = |(Flag { short, long, answer, .. }, value): &(&Flag, String)| match answer {
            Answer::Note(why) => Ok(format!("-{short} {value} (--{long}) has no effect: {why}")),
            Answer::Refusal(remedy) => refuse!(Usage, "leave out nccl-tests' -{short} {value} (--{long}): {remedy}"),
        };
        self.0.iter().map(note).collect()
    }
}

impl FromArgMatches for Unused {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FLAGS.iter().filter_map(|flag| Some((flag, matches.get_one::<String>(flag.long)?.clone())));
        Ok(Self(given.filter(|(flag, value)| flag.off != Some(value)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for Unused {
    fn augment_args(command: Command) -> Command {
        let hidden = |flag: &Flag| Arg::new(flag.long).short(flag.short).long(flag.long).hide(true);
        command.args(FLAGS.iter().map(|flag| hidden(flag).allow_negative_numbers(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
