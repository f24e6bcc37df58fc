//! Flows against closed forms, and against a sharing that is exact at every moment.

use proptest::prelude::*;

use super::*;

const RATE: f64 = 50.0;
const GB: f64 = 1e9;
/// The time of one GB on a link of its own.
const ALONE: f64 = GB / RATE;

/// Its start, sender, receiver and bytes.
type Start = (u64, usize, usize, f64);

/// With an outgoing and an incoming port for each worker.
fn network_of(workers: usize) -> Network<usize> {
    let mut network = Network::new();
    for _ in 0..2 * workers {
        network.add_port(RATE);
    }
    network
}

fn ports(from: usize, to: usize) -> [PortId; 2] {
    [PortId(2 * from), PortId(2 * to + 1)]
}

/// Notes the ends of flows by their numbers.
fn run_until(network: &mut Network<usize>, until: u64, ends: &mut [f64]) {
    while network.next_time() < until {
        let now = network.next_time();
        for number in network.advance(now) {
            ends[number] = now as f64;
        }
    }
}

fn run(network: &mut Network<usize>, bookings: &[Start]) -> Vec<f64> {
    let mut ends = vec![f64::NAN; bookings.len()];
    let mut in_order = Vec::from_iter(bookings.iter().enumerate());
    in_order.sort_by_key(|(_, booking)| booking.0);
    for (number, &(start, from, to, bytes)) in in_order {
        run_until(network, start, &mut ends);
        network.add(start, ports(from, to), bytes, number);
    }
    run_until(network, NEVER, &mut ends);
    ends
}

fn ends(bookings: &[Start]) -> Vec<f64> {
    run(&mut network_of(8), bookings)
}

#[track_caller]
fn assert_near(got: &[f64], wanted: &[f64]) {
    assert_eq!(got.len(), wanted.len());
    assert!(got.iter().zip(wanted).all(|(got, wanted)| (got / wanted - 1.0).abs() < 0.02), "{got:?}, not {wanted:?}");
}

/// Raises all rates together until a port is full, at every start and end.
fn exact_ends(bookings: &[Start]) -> Vec<f64> {
    let ports_of = |flow: usize| [2 * bookings[flow].1, 2 * bookings[flow].2 + 1];
    let mut left = Vec::from_iter(bookings.iter().map(|booking| booking.3));
    let mut ends = vec![f64::NAN; left.len()];
    let mut now = 0.0;
    while ends.iter().any(|end| end.is_nan()) {
        let moving = Vec::from_iter((0..left.len()).filter(|&it| ends[it].is_nan() && bookings[it].0 as f64 <= now));
        let mut rates = vec![0.0; left.len()];
        let mut spare = [RATE; 16];
        let mut rising = moving.clone();
        while !rising.is_empty() {
            let users = |port: usize| rising.iter().filter(|&&flow| ports_of(flow).contains(&port)).count() as f64;
            let used = rising.iter().flat_map(|&flow| ports_of(flow));
            let rise = used.map(|port| spare[port] / users(port)).fold(f64::INFINITY, f64::min);
            for &flow in &rising {
                rates[flow] += rise;
                for port in ports_of(flow) {
                    spare[port] -= rise;
                }
            }
            rising.retain(|&flow| ports_of(flow).iter().all(|&port| spare[port] > 1e-9));
        }
        let starts = bookings.iter().map(|booking| booking.0 as f64).filter(|&start| start > now);
        let next =
            moving.iter().map(|&flow| now + left[flow] / rates[flow]).chain(starts).fold(f64::INFINITY, f64::min);
        for flow in moving {
            left[flow] -= rates[flow] * (next - now);
            if left[flow] < 1.0 {
                ends[flow] = next;
            }
        }
        now = next;
    }
    ends
}

#[test]
fn a_flow_alone_has_the_whole_rate() {
    assert_eq!(ends(&[(7, 0, 1, GB), (0, 1, 0, GB)]), [7.0 + ALONE, ALONE]);
}

#[test]
fn two_flows_halve_a_link_until_the_shorter_ends() {
    assert_near(&ends(&[(0, 0, 1, 3.0 * GB), (0, 0, 2, GB)]), &[4.0 * ALONE, 2.0 * ALONE]);
    assert_near(&ends(&[(0, 0, 1, 2.0 * GB), (ALONE as u64, 0, 2, 2.0 * GB)]), &[3.0 * ALONE, 4.0 * ALONE]);
}

#[test]
fn a_flow_gets_what_another_cannot_use() {
    // Four share the link into 2, so the other flow from 0 has three quarters of that link.
    let bookings = [(0, 0, 1, 0.75 * GB), (0, 0, 2, GB), (0, 3, 2, GB), (0, 4, 2, GB), (0, 5, 2, GB)];
    assert_near(&ends(&bookings), &[ALONE, 4.0 * ALONE, 4.0 * ALONE, 4.0 * ALONE, 4.0 * ALONE]);
}

#[test]
fn a_short_flow_is_not_held_up_by_a_long_one() {
    assert_near(&[ends(&[(0, 0, 1, 1000.0 * GB), (5, 0, 2, 1e6)])[1]], &[2e6 / RATE]);
}

#[test]
fn a_flow_that_is_removed_leaves_its_share_to_the_others() {
    let mut network = network_of(3);
    let [_, removed] = [1, 2].map(|to| network.add(0, ports(0, to), GB, to - 1));
    let mut ends = [f64::NAN];
    run_until(&mut network, ALONE as u64, &mut ends);
    assert_eq!(network.remove(ALONE as u64, removed), 1);
    run_until(&mut network, NEVER, &mut ends);
    assert_near(&ends, &[1.5 * ALONE]);
    assert_near(&[network.busy_time(PortId(0)) as f64], &[1.5 * ALONE]);
}

#[test]
fn an_all_to_all_is_shared_out_far_less_often_than_its_flows_start_and_end() {
    let pairs = (0..64 * 64).filter(|pair| pair / 64 != pair % 64);
    let bookings = Vec::from_iter(pairs.map(|pair| (pair as u64 * 100, pair / 64, pair % 64, GB)));
    let mut network = network_of(64);
    assert_near(&run(&mut network, &bookings), &vec![63.0 * ALONE; bookings.len()]);
    assert!(network.sharing.count < 200, "{}", network.sharing.count);
}

proptest! {
    #[test]
    fn patterns_match_their_closed_forms_in_any_order_of_booking(order in Just(Vec::from_iter(0..64)).prop_shuffle()) {
        type Pattern = fn(usize, usize) -> bool;
        let incast: Pattern = |from, to| to == 0 && from != 0;
        let all_to_all: Pattern = |from, to| from != to;
        let ring: Pattern = |from, to| to == (from + 1) % 8;
        for (pattern, transfers) in [(incast, 7.0), (all_to_all, 7.0), (ring, 1.0)] {
            let pairs = order.iter().map(|pair| (pair / 8, pair % 8)).filter(|&(from, to)| pattern(from, to));
            let bookings = Vec::from_iter((0..).zip(pairs).map(|(start, (from, to))| (start, from, to, GB)));
            assert_near(&ends(&bookings), &vec![transfers * ALONE; bookings.len()]);
        }
    }

    #[test]
    fn any_flows_end_near_their_exact_times(
        bookings in prop::collection::vec((0..100_000_000u64, 0..8usize, 0..8usize, 1e7..3e9), 1..40)
    ) {
        let last = |ends: Vec<f64>| ends.into_iter().fold(0.0, f64::max);
        assert_near(&[last(ends(&bookings))], &[last(exact_ends(&bookings))]);
    }
}
