//! Bad calls of torch.distributed, and ranks whose programs differ. `tests/ranks/api/fuzz.py` draws them.

mod needs_torch {
    use crate::artifacts::ROOT;
    use crate::fuzz_calls::cases;
    use crate::host::Host;
    use crate::native::LIVE_AND_SIMULATED;
    use crate::native::needs_torch::with_torch;

    const ROUNDS: u64 = 25;
    const FINDINGS: [&str; 4] = ["mismatch", "deadlock", "race", "unwaited"];

    #[test]
    fn fuzz_a_bad_call_ends_in_an_exception_or_a_finding() {
        let mut rounds = 0;
        for (seed, backend) in (0..cases(2)).zip(LIVE_AND_SIMULATED.into_iter().cycle()) {
            let run = with_torch(Host::run(ROOT.join("tests/ranks/api/fuzz.py"))).flags("--nproc 3").at(backend);
            let ended = run.arguments(&format!("{seed} {ROUNDS}")).finish();
            let is_finding = ended.report["error"]["kind"].as_str().is_some_and(|kind| FINDINGS.contains(&kind));
            assert!(ended.status.success() || is_finding, "seed {seed}: {}", ended.stderr);
            assert!(!ended.stderr.contains("panicked"), "seed {seed}: {}", ended.stderr);
            rounds += ended.stderr.matches(" begins").count() as u64;
        }
        // A finding ends its job, and a fuzzer whose jobs all ended early would try little.
        assert!(2 * rounds >= cases(2) * ROUNDS, "only {rounds} rounds began");
    }
}
