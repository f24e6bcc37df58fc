//! Real MPICH on the hosts of a site.

use super::network::Network;
use super::site::Site;

/// Intel MPI's has this name too.
const MPIEXEC: &str = "mpiexec.hydra";

/// A site, and the words that start ranks on its hosts.
pub fn site(hosts: usize) -> (Site, String) {
    let site = Site::new(hosts, &[MPIEXEC]);
    let agent = site.agent();
    let own = Network::address(0);
    let hosts = Vec::from_iter((0..hosts).map(Network::address)).join(",");
    let mpiexec = format!("{MPIEXEC} -launcher rsh -launcher-exec {} -localhost {own} -hosts {hosts}", agent.display());
    (site, mpiexec)
}
