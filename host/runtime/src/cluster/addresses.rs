//! Where a node listens, and by which addresses its workers reach the other nodes.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rdt_core::{Result, refuse};
use rdt_transport::network::Network;
use rdt_transport::secure::Secret;

use super::gateway::Gateway;
use super::listener::Listener;
use super::protocol::RunSetup;
use super::{ClusterConfig, failed};

/// How one node is joined to the rest.
pub(super) struct NodeAddresses {
    /// Where it listens.
    pub bind: IpAddr,
    /// Its own address, and node 0's, on the connection between them.
    pub ends: [IpAddr; 2],
    pub secret: Secret,
}

impl NodeAddresses {
    /// Opens the node's gateway.
    pub fn connect(&self, setup: &RunSetup, listener: &Listener, cluster: &ClusterConfig) -> Result<Network> {
        let [own, leader] = self.ends;
        let resolved = |address: &SocketAddr| {
            if address.ip().is_unspecified() { (leader, address.port()).into() } else { *address }
        };
        let listeners = Vec::from_iter(setup.listeners.iter().map(resolved));
        let hosts = Vec::from_iter(listeners.iter().map(SocketAddr::ip));
        // A node on node 0's machine may have come by loopback, while others are elsewhere.
        let all = interfaces()?;
        let leads_out = |(_, address): &&(String, IpAddr)| match own.is_loopback() {
            true => address.is_loopback() == hosts.iter().all(IpAddr::is_loopback),
            false => *address == if self.bind.is_unspecified() { own } else { self.bind },
        };
        let interface = all.iter().find(leads_out).map_or_else(|| "lo".into(), |interface| interface.0.clone());
        Gateway::open(listener, setup.run, cluster.rank, listeners, self.secret, cluster.timeouts)
            .map_err(failed("open a socket"))?;
        let fabric = setup.hardware.fabric.clone();
        Ok(Network {
            run: setup.run,
            node: cluster.rank,
            fabric,
            hosts,
            bind: self.bind,
            interface,
            fence_timeout: cluster.timeouts.fence,
            plaintext: cluster.plaintext,
        })
    }
}

/// This machine's interfaces that are up, with their addresses: those of IPv4 first, and loopback last.
pub(super) fn interfaces() -> Result<Vec<(String, IpAddr)>> {
    let mut all = if_addrs::get_if_addrs().map_err(failed("list the network interfaces"))?;
    all.retain(|it| it.ip().is_ipv4() || !it.is_link_local());
    all.sort_by_key(|it| (it.is_loopback(), !it.is_oper_up(), it.ip().is_ipv6(), it.index));
    Ok(all.into_iter().map(|it| (it.name.clone(), it.ip())).collect())
}

/// Where a node listens. `loopback` is node 0's address, if that is only on loopback.
pub(super) fn own_address(cluster: &ClusterConfig, loopback: Option<IpAddr>) -> Result<IpAddr> {
    let Some(name) = &cluster.interface else {
        let alone = cluster.one_machine && matches!(cluster.rendezvous, super::Rendezvous::Shared(_));
        return Ok(loopback.or(alone.then_some(Ipv4Addr::LOCALHOST.into())).unwrap_or(Ipv6Addr::UNSPECIFIED.into()));
    };
    let all = interfaces()?;
    match all.iter().find(|interface| interface.0 == *name) {
        Some(&(_, address)) => Ok(address),
        None => {
            let known = Vec::from_iter(BTreeSet::from_iter(all.iter().map(|it| it.0.as_str())));
            refuse!(Usage, "this machine has no --interface {name:?} with an address; it has {}", known.join(", "))
        }
    }
}
