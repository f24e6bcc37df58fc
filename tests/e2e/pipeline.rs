//! The `pipeline` workload.

use crate::host::{Device, Host};

#[test]
fn every_activation_and_gradient_arrives() {
    for device in Device::BOTH {
        let arguments = "--stages 3 --microbatches 5 --steps 2 --bytes 5000 --compute 10us";
        let report = Host::run("pipeline").on(device).arguments(arguments).passes().report;
        // Added up by a separate implementation of the pattern and the checksum.
        assert_eq!(report["results"]["checksum"], "0af4ac31056bb27c");
        assert_eq!(report["transfers"]["completed"], 2 * 2 * 5 * 2);
        assert_eq!(report["transfers"]["bytes"], 2 * 2 * 5 * 2 * 5000);
        assert_eq!(report["metrics"]["step"]["count"], 2);
    }
}

#[test]
fn transfers_hide_behind_compute() {
    // In virtual time, a transfer and a forward pass take 100 ms each.
    let run = Host::run("pipeline").flags("--sim --link 1us,0.01GB/s");
    let report =
        run.arguments("--stages 4 --microbatches 16 --bytes 1000000 --compute 100ms --steps 1").passes().report;
    let step = report["metrics"]["step"]["p50"].as_f64().unwrap();
    let expected = 0.3 * (16.0 + 3.0) + 0.1 * 6.0;
    assert!((step / expected - 1.0).abs() < 0.02, "{step} against {expected}");
}

#[test]
fn it_passes_under_any_schedule_with_fewer_microbatches_than_stages() {
    for microbatches in ["1", "3"] {
        let explore = Host::explore("pipeline").flags("--runs 50").arguments("--steps 2 --bytes 64 --microbatches");
        assert_eq!(explore.argument(microbatches).passes().report["runs"], 50);
    }
}
