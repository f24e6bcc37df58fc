//! What the driver says when its arguments do not parse.

use crate::{Error, Result};

/// Those of `rdt-host run` and `explore`. No release removes one.
const HOST_FLAGS: &str = "--coordinator --corpus --device --fail-fast --faults --fence-timeout --guest-time --input \
    --interface --job --join-timeout --json --limit --link --max-steps --memory --module --native --nics --node-link \
    --nodes --nproc --output --plaintext --python --rank --record --report --runs --schedule --secret-file --seed \
    --sim --spare --stall-timeout --story --timeout --trace --transport --transport-plugin --workers";

/// Ends `main` with what clap had to say: an error, or the help that was asked for.
pub fn answer_parser(text: &str, is_error: bool) -> Result<()> {
    if !is_error {
        println!("{}", text.trim_end());
        return Ok(());
    }
    let message = text.strip_prefix("error: ").unwrap_or(text).trim_end();
    // clap would suggest the workload's flag that is spelled most like it.
    if let Some(flag) = misplaced_flag(message) {
        let advice = "it is a flag of rdt-host, so put it before the `--`";
        return Err(Error::usage(format!("unexpected argument '{flag}' for the workload; {advice}")));
    }
    Err(Error::usage(message))
}

fn misplaced_flag(message: &str) -> Option<&str> {
    let (word, _) = message.strip_prefix("unexpected argument '")?.split_once('\'')?;
    HOST_FLAGS.split(' ').find(|flag| *flag == word)
}
