//! A network as a user of a launcher has it: hosts with one home folder, on which a job must leave nothing.

use std::env;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use super::network::Network;
use crate::host::{BINARY, Host};
use crate::needs::lacking;
use crate::processes::Process;

pub struct Site {
    pub network: Network,
    pub hosts: usize,
    /// Each host's network namespace, as `/proc` names it.
    namespaces: Vec<PathBuf>,
    folder: TempDir,
}

impl Site {
    /// It needs namespaces, and these programs.
    pub fn new(hosts: usize, programs: &[&str]) -> Self {
        let exists = |program: &str| env::split_paths(&search_path()).any(|folder| folder.join(program).exists());
        if let Some(program) = programs.iter().find(|program| !exists(program)) {
            lacking(&format!("{program} is not installed"));
        }
        let network = Network::new(hosts).unwrap_or_else(|cause| lacking(&cause));
        let namespace = |host| {
            let output = network.command(host, "readlink").arg("/proc/self/ns/net").output().unwrap();
            let namespace = PathBuf::from(String::from_utf8(output.stdout).unwrap().trim());
            // Whatever is in it will be killed.
            assert!(output.status.success() && namespace != fs::read_link("/proc/self/ns/net").unwrap());
            namespace
        };
        let site =
            Self { namespaces: (0..hosts).map(namespace).collect(), network, hosts, folder: TempDir::new().unwrap() };
        for name in ["home", "tmp"] {
            fs::create_dir(site.path(name)).unwrap();
        }
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The words that run a command on a host. It sees nothing of a launcher that may have started the tests.
    pub fn login(&self, host: usize) -> Vec<String> {
        let foreign = |name: &String| {
            ["SLURM", "SBATCH", "SALLOC", "OMPI", "PMI", "MPI_", "I_MPI"].iter().any(|it| name.starts_with(it))
        };
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(foreign);
        let mut words = self.network.nsenter(host);
        words.extend(["env".into(), format!("--chdir={}", self.folder.path().display())]);
        words.extend(names.map(|name| format!("--unset={name}")));
        words.push(format!("PATH={}", search_path()));
        let paths = [("HOME", "home"), ("TMPDIR", "tmp"), ("SLURM_CONF", "slurm.conf")];
        words.extend(paths.map(|(name, path)| format!("{name}={}", self.path(path).display())));
        words
    }

    /// Writes a program that stands in for ssh. It runs inside the network, and so in its user namespace already.
    pub fn agent(&self) -> PathBuf {
        let nsenter = |host| {
            let words = Vec::from_iter(self.network.nsenter(host).into_iter().filter(|word| word != "--user"));
            format!("{}) shift; exec {} sh -c \"$*\";;\n", Network::address(host), words.join(" "))
        };
        let agent = self.path("agent");
        let branches = String::from_iter((0..self.hosts).map(nsenter));
        fs::write(&agent, format!("#!/bin/sh\ncase $1 in\n{branches}esac\nexit 255\n")).unwrap();
        fs::set_permissions(&agent, fs::Permissions::from_mode(0o755)).unwrap();
        agent
    }

    /// Has a command typed on the first host, behind these words.
    pub fn launch(&self, launcher: &str, command: Host) -> Host {
        command.behind(&[self.login(0), launcher.split_whitespace().map(Into::into).collect()].concat())
    }

    /// The files by which nodes find each other.
    pub fn address_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("home/.rdt-host/jobs")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// The nodes and workers on a host.
    pub fn ours(&self, host: usize) -> Vec<Process> {
        // The link's text gains a suffix if the binary is built again meanwhile.
        let binary = Path::new(BINARY).canonicalize().unwrap().display().to_string();
        let is_ours = |process: &Process| link(process.pid, "exe").display().to_string().starts_with(&binary);
        self.processes(host).into_iter().filter(is_ours).collect()
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let processes = Vec::from_iter((0..self.hosts).flat_map(|host| self.ours(host)));
        assert!(processes.is_empty(), "the job has left {processes:?}");
        assert_eq!(self.address_files(), [] as [PathBuf; 0]);
    }

    fn processes(&self, host: usize) -> Vec<Process> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
        pids.filter(|&pid| link(pid, "ns/net") == self.namespaces[host]).filter_map(Process::living).collect()
    }
}

/// A launcher that is killed, as when a test fails, leaves its ranks running.
impl Drop for Site {
    fn drop(&mut self) {
        let processes = Vec::from_iter((0..self.hosts).flat_map(|host| self.processes(host)));
        for process in &processes {
            process.signal(Signal::KILL);
        }
        processes.iter().for_each(Process::goes_away);
    }
}

/// Empty for a process that has gone.
fn link(pid: Pid, name: &str) -> PathBuf {
    fs::read_link(format!("/proc/{}/{name}", pid.as_raw_nonzero())).unwrap_or_default()
}

fn search_path() -> String {
    let binaries = Path::new(BINARY).parent().unwrap().display();
    format!("{binaries}:{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}
