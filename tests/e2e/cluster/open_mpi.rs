//! Real Open MPI on the hosts of a site.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::lab::Lab;
use super::site::Site;

/// Debian's name for it, since `mpirun` may be another MPI's.
const MPIRUN: &str = "mpirun.openmpi";

/// A site, and the words that start ranks on its hosts.
pub fn or_skip(hosts: usize) -> Option<(Site, String)> {
    let site = Site::or_skip(hosts, &[MPIRUN])?;
    // The agent stands in for ssh. It runs inside the lab, and so in its user namespace already.
    let entrance = |host| {
        let words = Vec::from_iter(site.lab.entrance(host).into_iter().filter(|word| word != "--user"));
        format!("{}) shift; exec {} sh -c \"$*\";;\n", Lab::address(host), words.join(" "))
    };
    let (agent, entrances) = (site.path("agent"), String::from_iter((0..hosts).map(entrance)));
    fs::write(&agent, format!("#!/bin/sh\ncase $1 in\n{entrances}esac\nexit 255\n")).unwrap();
    fs::set_permissions(&agent, fs::Permissions::from_mode(0o755)).unwrap();
    let slots = Vec::from_iter((0..hosts).map(|host| format!("{}:2", Lab::address(host)))).join(",");
    let mpirun =
        format!("{MPIRUN} --allow-run-as-root --mca plm_rsh_agent {} --host {slots} --bind-to none", agent.display());
    Some((site, mpirun))
}
