//! What some tests need of the machine. A test that lacks its need fails, and never passes without having run.
//!
//! Such a test has `needs_NAME` in its path. `tests/needs` probes each name, and `tests/run` skips the tests of
//! those that are lacking.

/// Fails a test for what this machine lacks.
#[track_caller]
pub fn lacking(cause: &str) -> ! {
    panic!(
        "this test cannot run here: {cause}. `tests/run` skips it if `tests/needs` has a probe that its name matches"
    )
}
