//! Transfers do not depend on how their bytes arrive, and no bytes make their reader panic or wait for good.

use std::io::{self, IoSlice, IoSliceMut};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use rdt_core::{Error, Kind};
use tokio::io::AsyncReadExt;

use super::records::Key;
use super::wire::{Header, Reader, Writer};
use crate::net::loopback::{dribble, pair, pieces, run};

/// A receiver reads no more of a transfer than this, and drops the rest.
const TAKEN: u64 = 6000;

#[derive(Clone, Debug, PartialEq)]
struct Case {
    id: u64,
    bytes: Vec<u8>,
    failure: Option<Error>,
}

fn transfers() -> impl Strategy<Value = Vec<Case>> {
    let len = prop_oneof![8 => 0..40usize, 4 => 4050..4120usize, 1 => 0..80_000usize];
    let transfer = (any::<u64>(), len, prop::option::weighted(0.2, "\\PC{0,40}")).prop_map(|(id, len, failure)| {
        let byte = |at: usize| if failure.is_some() { 0 } else { (at % 251) as u8 ^ id as u8 };
        Case { id, bytes: (0..len).map(byte).collect(), failure: failure.map(|it| Kind::Device.error(it)) }
    });
    vec(transfer, 1..6)
}

async fn encoded(transfers: Vec<Case>, key: Option<Key>) -> Vec<u8> {
    let [near, mut far] = pair().await;
    let mut bytes = Vec::new();
    // An orderly end, so that no byte is lost.
    rustix::net::sockopt::set_socket_linger(&near, None).unwrap();
    tokio::spawn(async move {
        let mut writer = Writer::new(near, key);
        for Case { id, bytes, failure } in transfers {
            writer.begin(Header { transfer: id, bytes: bytes.len() as u64 });
            if failure.is_none() && !bytes.is_empty() {
                writer.write(&[IoSlice::new(&bytes)]).await.unwrap();
            }
            writer.finish(failure.as_ref()).await.unwrap();
        }
    });
    far.read_to_end(&mut bytes).await.map(|_| bytes).unwrap()
}

async fn next(reader: &mut Reader, cut: Index) -> io::Result<Case> {
    let header = reader.begin().await?;
    let mut bytes = vec![0; header.bytes.min(TAKEN) as usize];
    let cut = cut.index(bytes.len() + 1);
    let (front, back) = bytes.split_at_mut(cut);
    reader.read(&mut [IoSliceMut::new(front), IoSliceMut::new(back)]).await?;
    Ok(Case { id: header.transfer, bytes, failure: reader.finish().await?.err() })
}

async fn decoded(bytes: Vec<u8>, pieces: Vec<usize>, cut: Index, key: Option<Key>) -> Vec<Case> {
    let [near, far] = pair().await;
    let _sender = tokio::spawn(dribble(near, bytes, pieces));
    let mut reader = Reader::new(far, key);
    let mut transfers = vec![];
    while let Ok(transfer) = next(&mut reader, cut).await {
        transfers.push(transfer);
    }
    transfers
}

proptest! {
    #[test]
    fn any_split_gives_the_same_transfers(mut transfers in transfers(), pieces in pieces(), cut: Index, encrypted: bool) {
        let key = encrypted.then(Key::random);
        let bytes = run(encoded(transfers.clone(), key.as_ref().map(Key::twin)));
        let found = run(decoded(bytes, pieces, cut, key));
        transfers.iter_mut().for_each(|transfer| transfer.bytes.truncate(TAKEN as usize));
        prop_assert!(found == transfers);
    }

    #[test]
    fn a_changed_bit_under_encryption_leaves_only_the_transfers_before_it(
        mut transfers in transfers(), place: Index, bit in 0..8u8, pieces in pieces(), cut: Index,
    ) {
        let key = Key::random();
        let mut bytes = run(encoded(transfers.clone(), Some(key.twin())));
        let place = place.index(bytes.len());
        bytes[place] ^= 1 << bit;
        let found = run(decoded(bytes, pieces, cut, Some(key)));
        transfers.iter_mut().for_each(|transfer| transfer.bytes.truncate(TAKEN as usize));
        prop_assert!(found.len() < transfers.len() && transfers.starts_with(&found));
    }

    #[test]
    fn damaged_bytes_mean_the_same_in_any_split(
        transfers in transfers(), changes in vec(any::<(Index, bool, u8)>(), 1..6), pieces in pieces(), cut: Index,
    ) {
        let [whole, split] = run(async {
            let mut bytes = encoded(transfers, None).await;
            for (place, early, byte) in changes {
                let place = place.index(bytes.len().min(if early { 64 } else { usize::MAX }));
                bytes[place] = byte;
            }
            [decoded(bytes.clone(), Vec::new(), cut, None).await, decoded(bytes, pieces, cut, None).await]
        });
        prop_assert!(whole == split);
    }
}
