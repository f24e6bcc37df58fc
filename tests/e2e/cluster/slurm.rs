//! Real Slurm on the hosts of a site, with its configuration and state in the site's folder.

use std::fs;
use std::process::{Child, Command, Stdio};

use super::network::{Network, is_root};
use super::site::Site;
use crate::host::{Host, eventually};
use crate::needs::lacking;

pub struct Slurm {
    daemons: Vec<Child>,
    pub site: Site,
}

impl Slurm {
    /// Returns once every host takes jobs.
    pub fn start(hosts: usize) -> Self {
        if !is_root() {
            lacking("slurmd needs root");
        }
        let site = Site::new(hosts, &["slurmctld", "slurmd", "srun"]);
        configure(&site);
        let mut slurm = Self { daemons: Vec::new(), site };
        // A slurmd that finds no controller waits a second before it tries again.
        slurm.start_daemon(0, "slurmctld");
        slurm.wait_until("slurmctld", |slurm| !slurm.ask("ss --listening --tcp --no-header").is_empty());
        for host in 0..hosts {
            slurm.start_daemon(host, "slurmd");
        }
        slurm.wait_until("idle hosts", |slurm| slurm.ask("sinfo --noheader --format=%T:%D") == format!("idle:{hosts}"));
        slurm
    }

    /// The daemon and all that it starts are in a PID namespace, which ends when its input does, and so with the test.
    fn start_daemon(&mut self, host: usize, daemon: &str) {
        let log = fs::File::options().create(true).append(true).open(self.site.path("slurm.log")).unwrap();
        let mut command = self.command(host, "unshare --pid --fork --kill-child --mount-proc bash -c");
        command.arg(format!("{daemon} -D & cat <&0 & wait -n"));
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        self.daemons.push(command.spawn().unwrap());
    }

    fn wait_until(&mut self, what: &str, has_happened: impl Fn(&Self) -> bool) {
        eventually(what, || {
            assert!(self.daemons.iter_mut().all(|daemon| daemon.try_wait().unwrap().is_none()), "a daemon has ended");
            has_happened(self)
        });
    }

    fn command(&self, host: usize, words: &str) -> Command {
        let login = self.site.login(host);
        let mut command = Command::new(&login[0]);
        command.args(&login[1..]).args(words.split_whitespace());
        command
    }

    /// What a command prints on the first host.
    #[track_caller]
    pub fn ask(&self, words: &str) -> String {
        let output = self.command(0, words).output().unwrap();
        assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// The id of the only job that has not ended.
    pub fn job(&self) -> String {
        self.ask("squeue --noheader --format=%i")
    }

    /// Submits a script with its arguments, requires it to pass, and returns what it has printed.
    pub fn batch(&self, options: &str, script: Host) -> String {
        let sbatch = format!("sbatch --parsable --output=stdout --error=stderr {options}");
        let submitted = self.site.launch(&sbatch, script.without_json()).finish();
        assert!(submitted.status.success());
        // `sbatch --wait` looks only every few seconds.
        eventually("the end of the job", || self.job().is_empty());
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| fs::read_to_string(self.site.path(name)).unwrap());
        eprintln!("{stderr}{stdout}");
        let state = self.ask(&format!("squeue --noheader --states=all --format=%T --jobs={}", submitted.stdout));
        assert_eq!(state, "COMPLETED");
        stdout
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        // Waiting closes the input first.
        for daemon in &mut self.daemons {
            _ = daemon.wait();
        }
        // The test runner shows this if the test fails.
        eprintln!("{}", fs::read_to_string(self.site.path("slurm.log")).unwrap_or_default());
    }
}

fn configure(site: &Site) {
    let folder = site.path("").display().to_string();
    let controller = Network::address(0);
    let node = |host| format!("NodeName=host-{host} NodeAddr={} CPUs=4 Gres=gpu:2\n", Network::address(host));
    let nodes = String::from_iter((0..site.hosts).map(node));
    let settings = format!(
        "ClusterName=lab
        SlurmctldHost=host-0({controller})
        AuthType=auth/none
        CredType=cred/none
        SlurmUser=root
        StateSaveLocation={folder}state
        SlurmdSpoolDir={folder}spool-%n
        SlurmctldPidFile={folder}slurmctld.pid
        SlurmdPidFile={folder}%n.pid
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        MailProg=/bin/true
        GresTypes=gpu
        SelectType=select/cons_tres
        SlurmdParameters=config_overrides
        SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
        {nodes}
        PartitionName=all Nodes=ALL Default=YES\n"
    );
    fs::write(site.path("slurm.conf"), settings).unwrap();
    // To Slurm a GPU is any device file.
    fs::write(site.path("gres.conf"), "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n").unwrap();
}
