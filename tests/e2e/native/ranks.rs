//! `--nproc`: each call of torch.distributed, and each way for a job to end. `tests/ranks/api` has the programs.

use std::process::Command;

use crate::artifacts::ROOT;

#[test]
fn the_drivers_work_grows_in_proportion_to_the_ranks() {
    let ran = Command::new("python3").arg("-B").arg(ROOT.join("tests/ranks/driver.py")).output().unwrap();
    assert!(ran.status.success(), "{}{}", String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
}

mod needs_torch {
    use crate::artifacts::ROOT;
    use crate::cluster::job::Job;
    use crate::host::{Backend, Device, Ended, Host};
    use crate::native::needs_torch::with_torch;
    use crate::projects::written;

    const LIVE: Backend = Backend::Live(Device::Cpu);
    const SIMULATED: Backend = Backend::Simulated("shm");

    fn calls(host: fn(std::path::PathBuf) -> Host, backend: &str) -> Host {
        with_torch(host(ROOT.join("tests/ranks/api/calls.py"))).arguments(backend)
    }

    fn ending(words: &str) -> Host {
        with_torch(Host::run(ROOT.join("tests/ranks/api/endings.py"))).flags("--nproc 4").arguments(words)
    }

    /// The message must have these texts in this order.
    fn fails(host: Host, kind: &str, texts: &[&str]) {
        let ended = host.finish().exited(1, "failed").of_kind(kind);
        let message = ended.report["error"]["message"].as_str().unwrap();
        let mut rest = message;
        for text in texts {
            rest = rest.split_once(text).unwrap_or_else(|| panic!("no {text:?} in its place in: {message}")).1;
        }
    }

    fn count(ended: &Ended, text: &str) -> usize {
        ended.stderr.matches(text).count()
    }

    #[test]
    fn every_form_of_every_call_gives_the_right_values() {
        for (backend, place) in [("gloo", LIVE), ("nccl", LIVE), ("gloo", Backend::Simulated("tcp"))] {
            let ended = calls(Host::run, backend).flags("--nproc 3").at(place).passes();
            assert_eq!(count(&ended, "checks passed"), 3);
        }
    }

    #[test]
    fn they_do_so_in_other_schedules_under_nccls_rules() {
        calls(Host::explore, "nccl").flags("--nproc 3 --runs 6 --faults reorder").passes();
    }

    #[test]
    fn they_do_so_on_two_nodes() {
        let ended = Job::on_loopback(2).run(|_| calls(Host::run, "nccl").flags("--nproc 2").on(Device::Cpu));
        assert_eq!(count(&ended.passed(), "checks passed"), 4);
    }

    #[test]
    fn the_compiler_leaves_the_hosts_group_alone() {
        ending("compiles nccl").at(SIMULATED).passes();
    }

    #[test]
    fn a_rank_has_the_card_that_its_local_rank_names() {
        ending("finds-its-card nccl").on(Device::Cuda(3)).stand_in("CARDS", "4").passes();
    }

    #[test]
    fn a_live_mismatch_names_the_odd_rank_first_whichever_way_the_bytes_go() {
        let sizes =
            ["rank 2: all_reduce(F32[5000], op=sum) at endings.py:", "ranks 0-1, 3: all_reduce(F32[2], op=sum)"];
        fails(ending("odd-size gloo"), "mismatch", &sizes);
        fails(ending("odd-dtype gloo"), "mismatch", &["rank 2: all_reduce(F16[5000], op=sum)", "ranks 0-1, 3:"]);
        fails(ending("odd-op gloo"), "mismatch", &["rank 2: all_reduce(F32[2], op=max)", "ranks 0-1, 3:"]);
        fails(ending("odd-bitwise-op gloo"), "mismatch", &["rank 2: all_reduce(I32[5000], op=band)"]);
        fails(ending("polls-a-mismatch gloo"), "mismatch", &["rank 0: all_reduce(F32[2], op=sum)"]);
        fails(ending("odd-splits gloo"), "mismatch", &["rank 1 sends 2 elements to rank 0, which expects 1"]);
    }

    #[test]
    fn a_live_hang_is_reported_though_other_ranks_run_on() {
        fails(ending("cycle gloo"), "deadlock", &["0 -> 1 -> 2 -> 3 -> 0", "rank 0: waiting for send(F32[2], to 1)"]);
        fails(ending("cycle-beside-a-busy-rank gloo"), "deadlock", &["0 -> 1 -> 0", "ranks 2-3: still running"]);
        fails(ending("cycle-beside-an-idle-thread gloo"), "deadlock", &["0 -> 1 -> 2 -> 3 -> 0"]);
        fails(ending("never-joins gloo"), "deadlock", &["rank 1: exited", "ranks 0, 2-3: waiting for new_group"]);
        let out_of_step = ["ranks 0, 2-3, which have exited", "collective 1 had joined different lines: rank 1:"];
        fails(ending("out-of-step gloo"), "deadlock", &out_of_step);
    }

    #[test]
    fn nccls_rules_hold_only_in_the_simulator_and_not_for_gloo() {
        for program in ["unbatched", "crossed-groups"] {
            fails(ending(&format!("{program} nccl")).at(SIMULATED), "deadlock", &["queued behind it", "NCCL's rules"]);
            ending(&format!("{program} gloo")).at(SIMULATED).passes();
            ending(&format!("{program} nccl")).passes();
        }
    }

    #[test]
    fn a_write_under_a_call_is_found_live_and_through_numpy() {
        fails(ending("written gloo"), "race", &["rank 0 writes a F32[5000]", "the call: broadcast"]);
        fails(ending("written-unseen gloo").at(SIMULATED), "race", &["the write: some line before endings.py:"]);
        assert_eq!(ending("unwaited-before-a-barrier gloo").passes().each("warnings", "kind")[0], "unwaited");
        fails(ending("unwaited gloo"), "unwaited", &["all_reduce(F32[5000], op=sum) at endings.py:"]);
    }

    #[test]
    fn a_ranks_failure_ends_the_job_at_once_and_is_its_error() {
        fails(ending("raises gloo"), "failed", &["KeyError: 'no such layer' (endings.py:"]);
        fails(ending("needs-a-gpu nccl").at(SIMULATED), "failed", &["this rank sees no GPU"]);
        fails(ending("exits gloo"), "failed", &["exited with status 3 at endings.py:"]);
        fails(ending("crashes gloo"), "trap", &["SIGSEGV", "in crashes"]);
    }

    #[test]
    fn a_rank_ends_as_an_interpreter_would() {
        assert_eq!(count(&ending("ends-late gloo").passes(), "at exit 8"), 4);
        assert_eq!(count(&ending("forks gloo").passes(), "only a rank's own process"), 8);
        assert_eq!(ending("leaves-at-once gloo").passes().each("warnings", "kind"), [""; 0]);
    }

    #[test]
    fn slow_ranks_and_threads_are_no_hang() {
        for program in ["slow-rank", "calls-on-a-thread", "completes-unasked", "waits-in-a-callback"] {
            ending(&format!("{program} gloo")).passes();
        }
        for program in ["called-later-by-a-thread", "sends-while-asleep"] {
            ending(&format!("{program} nccl")).at(SIMULATED).passes();
        }
        assert_eq!(count(&ending("times-out nccl").at(SIMULATED).passes(), "Timed out after 1s"), 3);
    }

    #[test]
    fn the_others_hear_of_a_rank_that_a_fault_has_killed() {
        let explore = with_torch(Host::explore(ROOT.join("tests/ranks/api/endings.py")));
        let ended = explore.flags("--nproc 3 --faults death --runs 12").arguments("survives nccl").passes();
        assert!(ended.report["exploration"]["faults"]["death"].as_u64().unwrap() > 0);
    }

    #[test]
    fn a_rank_that_is_late_past_a_timeout_gets_an_error_and_no_blame() {
        assert_eq!(count(&ending("copes-with-a-late-rank gloo").passes(), "gave up"), 4);
        let explore = with_torch(Host::explore(ROOT.join("tests/ranks/api/endings.py")));
        explore.flags("--nproc 3 --faults delay --runs 20").arguments("survives nccl").passes();
    }

    #[test]
    fn a_collective_that_fails_at_one_rank_fails_at_the_others() {
        for place in [LIVE, SIMULATED] {
            assert_eq!(count(&ending("fails-alone gloo").at(place).passes(), "gave up"), 4);
        }
    }

    #[test]
    fn a_live_job_that_loses_a_worker_lets_the_others_finish_and_then_fails() {
        for program in ["loses-a-worker", "polls-for-a-lost-rank"] {
            let ended = ending(&format!("{program} gloo")).finish().exited(1, "failed").of_kind("peer-lost");
            assert_eq!(count(&ended.saying("the job has lost rank 1"), "saving a checkpoint"), 3);
        }
    }

    #[test]
    fn a_python_without_torch_and_a_script_without_a_group_are_told_so() {
        let folder = written(&[("idle.py", ""), ("none/torch.py", "raise ImportError('not here')")]);
        let run = || with_torch(Host::run("idle.py")).within(folder.path()).flags("--nproc 2");
        assert_eq!(run().passes().each("warnings", "kind"), ["no-process-group"]);
        run().env("PYTHONPATH", folder.path().join("none")).finish().exited(2, "error").saying("--nproc needs torch");
    }
}
