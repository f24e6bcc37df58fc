//! Running the programs that rdt-host is compared with.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::Result;
use crate::artifacts::ROOT;

/// `mpirun` listens on a real interface if there is any, whatever it is told, and Ray probes the metadata addresses of
/// clouds. So they get a network that has loopback alone.
pub fn on_loopback(program: &Path) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["-rn", "sh", "-c", r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#, "sh"])
        .arg(program);
    command
}

/// Why this machine cannot keep a program on loopback, if it cannot.
pub fn obstacle(program: &str) -> Option<String> {
    let refused = output(&mut on_loopback(Path::new("true"))).is_err();
    refused.then(|| format!("keeping {program} on loopback needs `ip`, and `unshare -rn` to be allowed"))
}

/// Runs a command in the repository's root.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.current_dir(&*ROOT).stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let (program, said) = (command.get_program().display(), String::from_utf8_lossy(&output.stderr));
        return Err(format!("{program} ended with {}: {}", output.status, said.trim_end()).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
