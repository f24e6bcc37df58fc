//! What to type in place of a refused flag. clap's own tips know nothing of workloads or of the simulator.

use clap::CommandFactory;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::Cli;
use crate::terminal::escape::sanitize;

const SIMULATED_DEVICE: &str = "the simulated transport decides the device: for GPUs, give --transport nccl in place \
                                of --device; for the CPU, leave --device out";

/// `command` is the first word of the command line.
pub fn add_tips(error: &mut clap::Error, command: &str) {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let refused = context(ContextKind::InvalidArg);
    let tips = match (error.kind(), command) {
        (ErrorKind::UnknownArgument, "run" | "explore") => {
            for_unknown_word(command, &sanitize(&refused), &context(ContextKind::SuggestedArg))
        }
        (ErrorKind::ArgumentConflict, _) => {
            let flags = format!("{refused} {}", context(ContextKind::PriorArg));
            if !(flags.contains("--sim") && flags.contains("--device")) {
                return;
            }
            vec![SIMULATED_DEVICE.into()]
        }
        _ => return,
    };
    error.remove(ContextKind::SuggestedArg);
    // It shows the refused flag, or the one that clap has guessed, as if that were required.
    error.remove(ContextKind::Usage);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips.into_iter().map(Into::into).collect()));
}

/// `similar` is the command's own flag that looks most like the word, or is empty.
fn for_unknown_word(command: &str, word: &str, similar: &str) -> Vec<String> {
    match (command, word) {
        ("explore", "--sim") => return vec!["explore always simulates; leave --sim out".into()],
        ("explore", "--device") => return vec![SIMULATED_DEVICE.into()],
        _ => {}
    }
    let after_dashes = format!(
        "if '{word}' is for the workload, put it last, after `--`: rdt-host {command} WORKLOAD [FLAGS] -- {word}"
    );
    let other = if command == "run" { "explore" } else { "run" };
    if has_flag(other, word) {
        vec![format!("'{word}' is a flag of `{other}`, and not of `{command}`"), after_dashes]
    } else if similar.is_empty() {
        vec![after_dashes]
    } else {
        vec![after_dashes, format!("if it is for rdt-host, the nearest flag is '{similar}'")]
    }
}

fn has_flag(command: &str, word: &str) -> bool {
    let Some(name) = word.strip_prefix("--") else { return false };
    let cli = Cli::command();
    let command = cli.find_subcommand(command).expect("it is one of the commands");
    command.get_arguments().any(|flag| flag.get_long() == Some(name))
}
