//! Two ends, and each step taken by hand. The simulator runs the same code under faults.

use super::*;

fn actions(end: &mut Protocol) -> Vec<Action> {
    core::iter::from_fn(|| end.poll_action()).collect()
}

fn ended(count: u64, outcome: Outcome) -> Action {
    Action::End { count, outcome }
}

fn abort(cause: &str) -> Action {
    Action::Abort { epoch: 1, cause: cause.into() }
}

fn tell(from: &Protocol, to: &mut Protocol) {
    to.handle_peer_status(&from.status().answering(to.status().fired));
}

fn exchange(a: &mut Protocol, b: &mut Protocol) {
    for _ in 0..2 {
        tell(a, b);
        tell(b, a);
    }
}

fn post(end: &mut Protocol) {
    end.post();
    end.admit();
}

fn launch(end: &mut Protocol) {
    assert!(end.can_launch());
    end.begin();
    end.handle_launched();
}

/// Both ends have posted `count` halves, and launched the first.
fn pair(is_remote: bool, count: u64) -> [Protocol; 2] {
    let [mut a, mut b] = [is_remote; 2].map(Protocol::new);
    for _ in 0..count {
        post(&mut a);
        post(&mut b);
    }
    exchange(&mut a, &mut b);
    launch(&mut a);
    launch(&mut b);
    [a, b]
}

#[test]
fn a_half_is_launched_only_when_the_peer_has_its_own() {
    let [mut a, mut b] = [false; 2].map(Protocol::new);
    post(&mut a);
    b.post();
    exchange(&mut a, &mut b);
    assert!(!a.can_launch());
    b.admit();
    exchange(&mut a, &mut b);
    assert!(a.can_launch() && b.can_launch());
}

#[test]
fn a_transfer_succeeds_only_when_both_events_have_fired() {
    let [mut a, mut b] = pair(false, 1);
    a.handle_fired(1);
    exchange(&mut a, &mut b);
    assert_eq!(actions(&mut a), []);
    b.handle_fired(1);
    exchange(&mut a, &mut b);
    for end in [&mut a, &mut b] {
        assert_eq!(actions(end), [ended(1, Outcome::Succeeded)]);
        assert!(!end.needs_polling());
    }
}

#[test]
fn an_old_status_from_another_host_does_not_hide_an_abort() {
    let [mut a, mut b] = pair(true, 1);
    a.handle_fired(1);
    tell(&b, &mut a);
    let old = a.status().answering(0);
    assert_eq!(old.finished, 1);
    a.handle_error("broken".into());
    b.handle_fired(1);
    b.handle_peer_status(&old);
    assert_eq!(actions(&mut b), []);
    tell(&a, &mut b);
    assert_eq!(actions(&mut b), [abort("")]);
}

#[test]
fn an_error_fails_what_either_end_had_begun_once_both_have_stopped() {
    let [mut a, mut b] = pair(false, 3);
    launch(&mut b);
    a.handle_error("broken".into());
    a.handle_stopped();
    exchange(&mut a, &mut b);
    assert_eq!([actions(&mut a), actions(&mut b)], [[abort("broken")], [abort("")]]);
    b.handle_stopped();
    exchange(&mut a, &mut b);
    for end in [&mut a, &mut b] {
        assert_eq!(actions(end), [ended(2, Outcome::Aborted { epoch: 1 })]);
        assert!(end.can_launch() && end.launched() == 2 && end.epoch() == 2);
    }
}

#[test]
fn an_eviction_fails_no_transfer_that_is_posted_meanwhile() {
    let [mut a, mut b] = pair(false, 1);
    a.evict();
    assert_eq!(actions(&mut a), []);
    a.handle_fired(1);
    b.handle_fired(1);
    exchange(&mut a, &mut b);
    let idle = a.status();
    a.evict();
    post(&mut a);
    post(&mut b);
    tell(&b, &mut a);
    assert_eq!(a.status().posted, idle.posted);
    tell(&a, &mut b);
    a.handle_stopped();
    b.handle_stopped();
    exchange(&mut a, &mut b);
    assert_eq!(actions(&mut a), [ended(1, Outcome::Succeeded), abort(""), Action::NotifyEviction { epoch: 1 }]);
    assert_eq!(actions(&mut b), [ended(1, Outcome::Succeeded), abort("")]);
    assert!(a.can_launch() && b.can_launch());
}

#[test]
fn the_halves_of_a_lost_peer_end_only_when_their_kernels_have_stopped() {
    let [mut a, _] = pair(false, 2);
    a.handle_peer_loss();
    assert_eq!(actions(&mut a), [abort("")]);
    a.handle_stopped();
    a.post();
    assert_eq!(actions(&mut a), [ended(2, Outcome::PeerLost), ended(1, Outcome::PeerLost)]);
    assert!(a.is_over());
}
