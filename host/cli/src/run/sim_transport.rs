//! The simulated transport that `--transport` names.

use rdt_core::{Kind, Result, refuse};
use rdt_sim::{TRANSPORTS, Transport};

use crate::arguments::Simulator;
use crate::cluster::check_crosses;

pub fn transport_named(name: Option<&str>) -> Result<Option<&'static Transport>> {
    let find = |name| {
        Transport::named(name).ok_or_else(|| {
            let known = Vec::from_iter(TRANSPORTS.iter().map(|transport| transport.name)).join(", ");
            Kind::Usage.error(format!("the simulator has no transport {name:?}; it has {known}"))
        })
    };
    name.map(find).transpose()
}

/// Also refuses what does not suit this number of nodes.
pub fn transport_for(name: Option<&str>, nodes: u32, simulator: &Simulator) -> Result<Option<&'static Transport>> {
    if let Some(fault) = simulator.faults.named.iter().find(|fault| fault.needs_nodes() && nodes == 1) {
        refuse!(Usage, "the fault {} needs --nodes 2 or more", fault.name());
    }
    simulator.network.check(nodes)?;
    let transport = transport_named(name)?;
    if let Some(transport) = transport
        && nodes > 1
    {
        check_crosses(transport.name, transport.crossing)?;
    }
    Ok(transport)
}
