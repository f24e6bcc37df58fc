//! Telling cards apart.

use rdt_core::Kind;

use super::stand_in::{child, is_child, on_stand_in, run};
use super::{MIB, assert_refused, window_on};
use crate::devices::Device;
use crate::devices::cuda::{Cuda, cards, ordinal_of};

fn uuid(card: u32) -> String {
    format!("GPU-7374616e-642d-696e-2063-6172642000{card:02x}")
}

#[test]
fn a_uuid_finds_its_card_among_those_that_are_visible() {
    if !is_child() {
        run(child(&[("CARDS", "4")]).env("CUDA_VISIBLE_DEVICES", format!("3,{},9,0", uuid(1))));
        return;
    }
    assert_eq!([3, 1].map(|card| ordinal_of(&uuid(card))), [Ok(0), Ok(1)]);
    assert_refused(ordinal_of(&uuid(0)), Kind::NoDevice);
    assert_eq!(Cuda::open(0, MIB).unwrap().card(), Some(&*uuid(3)));
}

#[test]
fn a_card_lists_those_whose_slabs_it_cannot_map() {
    on_stand_in(&[("CARDS", "3"), ("NO_PEER_ACCESS", "2")], || {
        let listed = Vec::from_iter(cards().unwrap().into_iter().map(|card| card.no_peer_access));
        assert_eq!(listed, [vec![uuid(2)], vec![uuid(2)], vec![uuid(0), uuid(1)]]);
        let [source, peer, isolated] = [0, 1, 2].map(|card| Cuda::open(card, MIB).unwrap());
        source.grow(2 * MIB).unwrap();
        window_on(&source, &peer, MIB).unwrap();
        assert_refused(window_on(&source, &isolated, MIB), Kind::Device);
    });
}

#[test]
fn a_card_whose_compute_mode_keeps_a_process_out_says_so() {
    on_stand_in(&[("CARDS", "2"), ("PROHIBITED", "1")], || {
        Cuda::open(0, MIB).unwrap();
        assert!(Cuda::open(1, MIB).err().unwrap().message().contains("compute mode"));
    });
}
