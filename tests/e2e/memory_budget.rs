//! The workers of a machine share one budget of host memory, which is that of their control group.

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::{Device, Host};
use crate::needs::lacking;

const LIMIT: u64 = 600 << 20;

/// A group with a limit below this process's own, and one with none inside it, as Slurm makes for a job and its task.
struct Job(PathBuf);

impl Job {
    fn new() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |controller| memberships.lines().find_map(|line| Some(line.split_once(controller)?.1));
        let (parent, limit) = match own(":memory:") {
            Some(path) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
            None => (format!("/sys/fs/cgroup{}", own("0::")?), "memory.max"),
        };
        let job = Self(Path::new(&parent).join(format!("rdt-test-{}", std::process::id())));
        fs::create_dir_all(job.0.join("task")).ok()?;
        fs::write(job.0.join(limit), LIMIT.to_string()).ok().map(|()| job)
    }

    fn around(&self, host: Host) -> Host {
        let processes = self.0.join("task/cgroup.procs");
        host.behind(&["sh", "-c", r#"echo $$ > "$0" && exec "$@""#, processes.to_str().unwrap()])
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("task")).and_then(|()| fs::remove_dir(&self.0));
    }
}

mod needs_cgroups {
    use super::*;

    #[test]
    fn workers_that_together_outgrow_their_control_group_get_out_of_memory_and_live_on() {
        let Some(job) = Job::new() else { lacking("no control group with a memory limit can be made") };
        // The guest is compiled outside the group.
        Host::guest("list").passes();
        let ended = job.around(Host::guest("hoard").on(Device::Cpu)).passes();
        let results = &ended.report["results"];
        assert!((LIMIT / 2..LIMIT / 10 * 9).contains(&results["bytes"].as_u64().unwrap()));
        for refusal in results["refusals"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()) {
            assert!(
                refusal.starts_with("out-of-memory")
                    && refusal.contains("control group")
                    && refusal.contains("600 MiB")
            );
        }
        assert_eq!(results["replaced"], serde_json::json!([true, true, true, true]));
        assert_eq!(ended.report["warnings"], serde_json::json!([]));
    }
}
