//! Queues whose halves are their own numbers. The simulator runs the same code under faults.

use super::*;

fn queue(side: Side, halves: u32) -> Queue<u32> {
    let mut queue = Queue::new(WorkerId::new(1), side);
    for half in 0..halves {
        queue.post(half);
    }
    queue
}

fn actions(queue: &mut Queue<u32>) -> Vec<Action<u32>> {
    core::iter::from_fn(|| queue.poll_action()).collect()
}

fn connect(sender: &mut Queue<u32>, receiver: &mut Queue<u32>) {
    let Some(Action::Connect { passed, .. }) = receiver.poll_action() else { panic!("the receiver does not call") };
    receiver.handle_connected(sender.handle_call(passed));
}

fn cut_off(half: u32) -> Action<u32> {
    Action::Fail(half, Kind::Device.error("it was cut off from worker 1 before it could end"))
}

fn refusal() -> Error {
    Kind::Device.error("no port")
}

#[test]
fn halves_wait_for_a_connection_and_then_move_one_at_a_time() {
    let [mut sender, mut receiver] = [queue(Side::Send, 2), queue(Side::Receive, 2)];
    assert_eq!(actions(&mut sender), []);
    connect(&mut sender, &mut receiver);
    for end in [&mut sender, &mut receiver] {
        assert_eq!(actions(end), [Action::Move(0)]);
        end.handle_moved();
        assert_eq!(actions(end), [Action::Move(1)]);
    }
}

#[test]
fn what_was_sent_into_a_broken_connection_fails_at_the_receiver_even_if_it_is_posted_later() {
    let [mut sender, mut receiver] = [queue(Side::Send, 4), queue(Side::Receive, 2)];
    connect(&mut sender, &mut receiver);
    for half in 0..3 {
        assert_eq!(actions(&mut sender), [Action::Move(half)]);
        sender.handle_moved();
    }
    assert_eq!(actions(&mut receiver), [Action::Move(0)]);
    receiver.handle_break();
    connect(&mut sender, &mut receiver);
    assert_eq!(actions(&mut receiver), [cut_off(1)]);
    receiver.post(2);
    receiver.post(3);
    assert_eq!(actions(&mut receiver), [cut_off(2), Action::Move(3)]);
    assert_eq!(actions(&mut sender), [Action::Move(3)]);
}

#[test]
fn a_receiver_that_cannot_connect_fails_its_queue_and_still_tells_the_sender() {
    let [mut sender, mut receiver] = [queue(Side::Send, 2), queue(Side::Receive, 1)];
    for _ in 0..=MOST_REDIALS {
        assert_eq!(actions(&mut receiver), [Action::Connect { passed: 0, pauses: false }]);
        receiver.handle_dropped_call(refusal());
    }
    assert_eq!(actions(&mut receiver), [Action::Fail(0, refusal()), Action::Connect { passed: 1, pauses: true }]);
    assert_eq!(sender.handle_call(1), 1);
    assert_eq!(actions(&mut sender), [cut_off(0), Action::Move(1)]);
}

#[test]
fn failures_that_last_fail_the_run_unless_the_peer_seems_gone() {
    for (error, expected) in [(refusal(), Some(MOST_FAILURES)), (lost(WorkerId::new(1)), None)] {
        let mut receiver = queue(Side::Receive, 0);
        let mut fatal = None;
        for failure in 0..2 * MOST_FAILURES {
            receiver.handle_connect_failure(error.clone());
            if actions(&mut receiver).contains(&Action::FailRun(error.clone())) {
                fatal = Some(failure);
            }
        }
        assert_eq!(fatal, expected);
    }
}

#[test]
fn a_lost_peer_fails_queued_and_later_halves_even_if_its_call_comes_late() {
    let mut sender = queue(Side::Send, 1);
    sender.handle_peer_loss();
    sender.handle_call(0);
    sender.post(1);
    assert_eq!(actions(&mut sender), [0, 1].map(|half| Action::Fail(half, lost(WorkerId::new(1)))));
}
