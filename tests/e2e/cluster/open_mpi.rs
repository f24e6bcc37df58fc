//! Real Open MPI on the hosts of a site.

use super::network::Network;
use super::site::Site;

/// Debian's name for it, since `mpirun` may be another MPI's.
const MPIRUN: &str = "mpirun.openmpi";

/// A site, and the words that start ranks on its hosts.
pub fn site(hosts: usize) -> (Site, String) {
    let site = Site::new(hosts, &[MPIRUN]);
    let agent = site.agent();
    let slots = Vec::from_iter((0..hosts).map(|host| format!("{}:2", Network::address(host)))).join(",");
    let mpirun =
        format!("{MPIRUN} --allow-run-as-root --mca plm_rsh_agent {} --host {slots} --bind-to none", agent.display());
    (site, mpirun)
}
