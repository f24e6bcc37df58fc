//! Which way NCCL has taken to each peer, from its log.
//!
//! No line names its communicator, and several may connect at once. But a line says what kind of connection it is,
//! and between cards of one host which card it leads to.

use std::collections::{BTreeMap, BTreeSet};

use rdt_core::id::WorkerId;
use rdt_core::path::{Path, Way};

use super::log::{INFO, Log};
use crate::transports::ReportPath;

/// What NCCL takes a peer for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Distance {
    SameHost,
    /// It is on this host, but one of the two has been given a made-up one, and both have been told to use sockets.
    SharedCard,
    OtherHost,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Connection {
    path: Path,
    /// NVML's number for the peer's card, if it is on this host.
    card: Option<u64>,
}

/// What the log has said so far.
#[derive(Debug, Default)]
struct ParsedLog {
    lines: u64,
    own_card: Option<u64>,
    /// The name of each device, by whether it is a socket's and by its number.
    devices: BTreeMap<(bool, String), String>,
    /// Each with the last line that told of it.
    connections: BTreeMap<Connection, u64>,
}

pub(super) struct Paths {
    report: ReportPath,
    log: Option<Log>,
    parsed: ParsedLog,
}

impl Paths {
    pub fn new(report: ReportPath) -> Self {
        Self { report, log: Log::open(), parsed: ParsedLog::default() }
    }

    /// Takes in the log, and gives its length in lines.
    pub fn read(&mut self) -> u64 {
        if let Some(log) = &mut self.log {
            self.parsed.add(&log.take());
        }
        self.parsed.lines
    }

    /// NVML's number for this worker's card, once a communicator has been made.
    pub fn own_card(&mut self) -> Option<u64> {
        self.read();
        self.parsed.own_card
    }

    /// Reports the ways to a peer whose connecting began when the log had `since` lines, and has ended.
    pub fn report(&mut self, peer: WorkerId, distance: Distance, card: Option<u64>, since: u64) {
        self.read();
        for path in self.parsed.paths(distance, card, since) {
            (self.report)(peer, path);
        }
    }

    /// The same for a group. NCCL chooses each rank's neighbours, so the ways go under one member of this host, `near`,
    /// and one of another.
    pub fn report_group(&mut self, near: Option<WorkerId>, far: Option<WorkerId>, since: u64) {
        self.read();
        for (connection, _) in self.parsed.connections.iter().filter(|&(_, &line)| line > since) {
            if let Some(peer) = if connection.card.is_some() { near } else { far.or(near) } {
                (self.report)(peer, connection.path.clone());
            }
        }
    }
}

impl ParsedLog {
    fn add(&mut self, text: &str) {
        for line in text.lines() {
            self.lines += 1;
            let Some((_, message)) = line.split_once(INFO) else { continue };
            if let Some(connection) = self.connection(message) {
                self.connections.insert(connection, self.lines);
            } else if let Some((_, rest)) = message.split_once(" nvmlDev ") {
                self.own_card = rest.split(' ').next().and_then(|number| number.parse::<u32>().ok()).map(u64::from);
            } else if let Some((network, text)) = message.strip_prefix("NET/").and_then(|it| it.split_once(" : ")) {
                self.add_devices(is_sockets(network), text);
            }
        }
    }

    fn add_devices(&mut self, of_sockets: bool, text: &str) {
        let numbered =
            |word: &'_ str| Some(word.strip_prefix('[')?.split_once(']')?).map(|(a, b)| (a.to_owned(), b.to_owned()));
        if let Some(list) = text.strip_prefix("Using ") {
            // `[0]eth0:10.0.0.1<0>`, or `[0]mlx5_0:1/IB`.
            let end = if of_sockets { ':' } else { '/' };
            for (number, device) in list.split(' ').filter_map(numbered) {
                self.devices.insert((of_sockets, number), device.split(end).next().unwrap_or_default().into());
            }
        } else if let Some((number, rest)) = text.strip_prefix("Made virtual device ").and_then(numbered)
            && let Some(name) = rest.split(' ').find_map(|word| word.strip_prefix("name="))
        {
            self.devices.entry((of_sockets, number)).or_insert(name.into());
        }
    }

    /// From a line such as `Channel 00/1 : 0[0] -> 1[3] [send] via NET/IB/2/GDRDMA`.
    fn connection(&self, message: &str) -> Option<Connection> {
        let (ends, route) = message.strip_prefix("Channel ")?.split_once(" via ")?;
        let card = ends.split_once("-> ").and_then(|(_, to)| to.split(['[', ']']).nth(1)?.parse().ok());
        let mut parts = route.trim().split('/');
        let kind = parts.next()?;
        let variant = parts.next()?;
        let path = |way, method: &str| Path { way, interface: None, method: Some(method.into()) };
        let (path, card) = match kind {
            "P2P" => (path(Way::CardToCard, "peer-to-peer"), card.filter(|_| variant != "MNNVL")),
            "SHM" => (path(Way::ThroughHost, "shared memory"), card),
            _ => {
                let number = parts.next().and_then(|device| device.split('(').next()).unwrap_or_default();
                let interface = self.devices.get(&(is_sockets(variant), number.into())).cloned();
                let way = network_way(variant, parts.any(|part| part.starts_with("GDRDMA")));
                let method = if variant == "Socket" { "sockets".into() } else { format!("{kind}/{variant}") };
                (Path { interface, ..path(way, &method) }, None)
            }
        };
        Some(Connection { path, card })
    }

    fn paths(&self, distance: Distance, card: Option<u64>, since: u64) -> BTreeSet<Path> {
        let recent = Vec::from_iter(self.connections.iter().filter(|&(_, &line)| line > since).map(|(it, _)| it));
        let is_likely = |connection: &Connection| match distance {
            Distance::SameHost => connection.card.is_some() && (card.is_none() || connection.card == card),
            Distance::SharedCard => connection.path.way == Way::Sockets,
            Distance::OtherHost => connection.card.is_none() && connection.path.way != Way::Sockets,
        };
        let mut paths = BTreeSet::from_iter(recent.iter().filter(|it| is_likely(it)).map(|it| it.path.clone()));
        if paths.is_empty() {
            // The user's settings, or the lack of RDMA, have sent it over another network.
            paths.extend(recent.iter().filter(|it| it.card.is_none()).map(|it| it.path.clone()));
        }
        if paths.is_empty() {
            paths.insert(Path { method: Some("unknown path".into()), ..Way::Unknown.into() });
        }
        paths
    }
}

fn is_sockets(network: &str) -> bool {
    network.contains("Socket") || network.contains("TCP")
}

fn network_way(network: &str, is_gpu_direct: bool) -> Way {
    if is_sockets(network) {
        Way::Sockets
    } else if is_gpu_direct {
        Way::DirectRdma
    } else if network.starts_with("IB") || network.contains("Libfabric") {
        Way::StagedRdma
    } else {
        Way::Unknown
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Distance::*;
    use super::*;

    const DEVICES: [&str; 4] = [
        "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]; OOB eth0:10.0.0.1<0>",
        "NET/IB : Made virtual device [1] name=mlx5_1 speed=400000",
        "NET/IB : Made virtual device [2] name=mlx5_0+mlx5_1 speed=800000",
        "NET/Socket : Using [0]eth0:10.0.0.1<0>",
    ];

    fn parsed(messages: &[&str]) -> ParsedLog {
        let mut parsed = ParsedLog::default();
        for message in DEVICES.iter().chain(messages) {
            parsed.add(&format!("host:7:8 [0] NCCL INFO {message}\n"));
        }
        parsed
    }

    fn only(paths: BTreeSet<Path>) -> (Way, String) {
        let [path] = <[Path; 1]>::try_from(Vec::from_iter(paths)).unwrap();
        (path.way, path.interface.unwrap_or_default())
    }

    #[test]
    fn a_line_gives_the_way_and_the_device() {
        for (route, way, interface) in [
            ("NET/Socket/0/Shared", Way::Sockets, "eth0"),
            ("NET/IB/1(3)/GDRDMA", Way::DirectRdma, "mlx5_1:1"),
            ("NET/IBext_v8/2/GDRDMA(PCI)/Shared", Way::DirectRdma, "mlx5_0+mlx5_1"),
            ("NET/IB/0/Shared", Way::StagedRdma, "mlx5_0:1"),
            ("NET/AWS Libfabric/7/GDRDMA", Way::DirectRdma, ""),
            ("P2P/MNNVL", Way::CardToCard, ""),
        ] {
            let parsed = parsed(&[&format!("Channel 00/1 : 0[0] -> 1[0] [send] via {route}")]);
            assert_eq!(only(parsed.paths(OtherHost, None, 0)), (way, interface.into()));
        }
        let others = parsed(&["Channel 00/02 : 0 1", "GPU 0 / HCA 1 connected via C2C link"]);
        assert_eq!(only(others.paths(SameHost, None, 0)).0, Way::Unknown);
    }

    #[test]
    fn pairs_that_connect_at_once_each_get_their_own_lines() {
        let parsed = parsed(&[
            "ncclCommInitRankConfig comm 0x1 rank 0 nranks 2 cudaDev 0 nvmlDev 2 busId 1b000 - Init COMPLETE",
            "Channel 00/1 : 0[2] -> 1[3] via P2P/CUMEM/read",
            "Channel 01 : 0[2] -> 1[6] via SHM/direct/direct",
            "Channel 00/1 : 0[2] -> 1[3] [send] via NET/IB/1/GDRDMA",
            "Channel 00/1 : 1[2] -> 0[2] [receive] via NET/Socket/0",
        ]);
        assert_eq!(parsed.own_card, Some(2));
        let way = |distance, card| only(parsed.paths(distance, card, 0)).0;
        assert_eq!([way(SameHost, Some(3)), way(SameHost, Some(6))], [Way::CardToCard, Way::ThroughHost]);
        assert_eq!([way(OtherHost, None), way(SharedCard, None)], [Way::DirectRdma, Way::Sockets]);
        assert_eq!(only(parsed.paths(OtherHost, None, parsed.lines - 1)).0, Way::Sockets);
    }

    /// The words that the parser looks for, and others, in any order.
    const WORDS: &str = "(Channel | via |-> |NET/|P2P|SHM|IB|Socket|GDRDMA| : |Using |Made virtual device \
                         |name=| nvmlDev |[\\[\\]/(: ]|[0-9]{1,22}|\\PC){0,12}";

    proptest! {
        #[test]
        fn fuzz_any_log_gives_some_path_and_hides_no_later_connection(
            messages in prop::collection::vec(("(Channel .{0,9} via |NET/IB : Using |NET/IB : )?", WORDS), 0..8),
        ) {
            let messages = Vec::from_iter(messages.into_iter().map(|(start, rest)| start + &rest));
            let mut parsed = parsed(&Vec::from_iter(messages.iter().map(String::as_str)));
            for distance in [SameHost, SharedCard, OtherHost] {
                prop_assert!(!parsed.paths(distance, Some(3), 0).is_empty());
            }
            let since = parsed.lines;
            parsed.add("host:7:8 [0] NCCL INFO Channel 00/1 : 0[2] -> 1[3] via P2P/CUMEM\n");
            prop_assert_eq!(only(parsed.paths(SameHost, Some(3), since)).0, Way::CardToCard);
        }
    }
}
