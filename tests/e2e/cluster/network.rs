//! Hosts in network namespaces of their own, joined by a bridge that leads nowhere else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::Pid;

/// Namespaces last as long as a process is in them. This one ends when its input does, and so with the test.
struct Holder(Child);

impl Holder {
    fn start(mut unshare: Command) -> Result<Self, String> {
        unshare.args(["sh", "-c", "echo && exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = Self(unshare.spawn().map_err(|error| format!("cannot run unshare: {error}"))?);
        match BufReader::new(holder.0.stdout.take().unwrap()).lines().next() {
            Some(_) => Ok(holder),
            None => Err("this user may not make network namespaces".into()),
        }
    }

    fn nsenter(&self) -> Vec<String> {
        let user = if is_root() { "" } else { "--user --preserve-credentials" };
        format!("nsenter --target {} --net --uts {user}", self.0.id()).split_whitespace().map(Into::into).collect()
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let words = self.nsenter();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(program);
        command
    }

    fn shell(&self, script: &str) -> Result<(), String> {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}");
        let output = self.command("sh").args(["-ec", &script]).output().map_err(|error| error.to_string())?;
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Host N is named `host-N`, and has the address `10.77.0.(N + 1)` on its `eth0`. All share the file system.
pub struct Network {
    hosts: Vec<Holder>,
    switch: Holder,
}

impl Network {
    /// The error says what this machine lacks.
    pub fn new(hosts: usize) -> Result<Self, String> {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--uts"]).args((!is_root()).then_some("--map-root-user"));
        let switch = Holder::start(unshare)?;
        switch.shell("ip link add switch type bridge && ip link set switch up")?;
        let host = |host| {
            let mut unshare = switch.command("unshare");
            unshare.args(["--net", "--uts"]);
            let holder = Holder::start(unshare)?;
            switch.shell(&format!(
                "ip link add port{host} type veth peer name eth0 netns {}\nip link set port{host} master switch up",
                holder.0.id()
            ))?;
            let address = Self::address(host);
            holder.shell(&format!(
                "hostname host-{host}\nip link set lo up\nip address add {address}/24 dev eth0\nip link set eth0 up"
            ))?;
            Ok(holder)
        };
        Ok(Self { hosts: (0..hosts).map(host).collect::<Result<_, String>>()?, switch })
    }

    pub fn address(host: usize) -> String {
        format!("10.77.0.{}", host + 1)
    }

    /// The words that run a command on a host, in the same process.
    pub fn nsenter(&self, host: usize) -> Vec<String> {
        self.hosts[host].nsenter()
    }

    pub fn command(&self, host: usize, program: impl AsRef<OsStr>) -> Command {
        self.hosts[host].command(program)
    }

    /// Limits each host's link, both ways, to a rate as `tc` spells it.
    #[allow(dead_code, reason = "only the benchmark limits links")]
    pub fn limit(&self, rate: &str) -> Result<(), String> {
        let limit = |device: &str| format!("tc qdisc add dev {device} root tbf rate {rate} burst 64kb latency 20ms");
        for (number, host) in self.hosts.iter().enumerate() {
            host.shell(&limit("eth0"))?;
            self.switch.shell(&limit(&format!("port{number}")))?;
        }
        Ok(())
    }

    /// Has a host drop all packets from and to these others.
    pub fn cut(&self, host: usize, from: &[usize]) {
        let others = Vec::from_iter(from.iter().map(|&other| Self::address(other))).join(", ");
        self.drop_packets(host, |_, far| format!("ip {far}addr {{ {others} }}"));
    }

    /// Has a host drop the large packets from another, as a wrong MTU does.
    pub fn narrow(&self, host: usize, from: usize) {
        let rule = format!("ip saddr {} meta length gt 1200 drop", Self::address(from));
        let table = format!("table ip cut {{ chain input {{ type filter hook input priority 0; {rule}; }}\n}}");
        self.hosts[host].shell(&format!("echo '{table}' | nft --file -")).unwrap();
    }

    /// The connections from a process on a host to another host, each as its own port and the far one.
    pub fn connections(&self, host: usize, process: Pid, to: usize) -> BTreeSet<[u16; 2]> {
        let listing = self.command(host, "ss").args(["-Htnp", "dst", &Self::address(to)]).output().unwrap();
        let port = |address: &str| address.rsplit(':').next().unwrap().parse().unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        let own = listing.lines().filter(|line| line.contains(&format!("pid={},", process.as_raw_pid())));
        own.map(|line| [3, 4].map(|column| port(line.split_whitespace().nth(column).unwrap()))).collect()
    }

    /// Has a host drop the packets of some of its [connections](Self::connections), and no others.
    pub fn forget(&self, host: usize, connections: impl Iterator<Item = [u16; 2]>) {
        let pairs = Vec::from_iter(connections.map(|[own, far]| format!("{own} . {far}"))).join(", ");
        self.drop_packets(host, |own, far| format!("tcp {own}port . tcp {far}port {{ {pairs} }}"));
    }

    /// `which` gets the first letters of nftables' words for this host's end of a packet and the far one.
    fn drop_packets(&self, host: usize, which: impl Fn(char, char) -> String) {
        let chain = |hook, rule| format!("chain {hook} {{ type filter hook {hook} priority 0; {rule} drop; }}");
        let input = chain("input", which('d', 's'));
        let output = chain("output", which('s', 'd'));
        self.hosts[host].shell(&format!("echo 'table ip cut {{\n{input}\n{output}\n}}' | nft --file -")).unwrap();
    }

    pub fn heal(&self, host: usize) {
        self.hosts[host].shell("nft delete table ip cut").unwrap();
    }
}
