//! What a party without the secret sends is refused, and frames do not depend on how their bytes arrive.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::net::loopback::{dribble, pair, pieces, run};

const SECRET: Secret = Secret([7; 32]);

/// A caller's channel and a listener's.
async fn channels() -> (Channel, Channel) {
    let [near, far] = pair().await;
    let accepted = tokio::spawn(Channel::accept(far, &SECRET));
    (Channel::call(near, &SECRET, b"").await.unwrap(), accepted.await.unwrap().unwrap().0)
}

/// What someone who watches the network sees of a caller's first message.
fn overheard() -> Vec<u8> {
    let mut message = REFUSAL;
    SECRET.builder().build_initiator().unwrap().write_message(&[], &mut message).unwrap();
    message.into()
}

/// Noise, perhaps behind such a message and behind a length that fits it.
fn junk() -> impl Strategy<Value = Vec<u8>> {
    let noise = prop_oneof![vec(any::<u8>(), 0..120), vec(prop_oneof![Just(0), Just(255)], 0..120)];
    (any::<[bool; 2]>(), noise).prop_map(|([replays, framed], noise)| {
        let length = Vec::from_iter((noise.len() as u16).to_le_bytes().into_iter().filter(|_| framed));
        [if replays { overheard() } else { Vec::new() }, length, noise].concat()
    })
}

fn frames() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let len = prop_oneof![12 => 0..40usize, 3 => 0..5000usize, 1 => FRAME - 1..=FRAME];
    vec((len, any::<u8>()).prop_map(|(len, byte)| vec![byte; len]), 1..6)
}

/// What a listener makes of these frames, if their bytes are changed on the way.
async fn received(frames: Vec<Vec<u8>>, pieces: Vec<usize>, change: impl FnOnce(&mut Vec<u8>)) -> Vec<Vec<u8>> {
    let (Channel { mut writer, .. }, Channel { mut reader, writer: _open }) = channels().await;
    let mut sealed = vec![0; frames.iter().map(|frame| 2 + frame.len() + TAG).sum()];
    let sent = tokio::spawn(async move {
        for frame in frames {
            writer.send(&frame).await.unwrap();
        }
        writer.socket
    });
    reader.socket.read_exact(&mut sealed).await.unwrap();
    change(&mut sealed);
    let _sender = tokio::spawn(dribble(sent.await.unwrap(), sealed, pieces));
    let mut frames = Vec::new();
    while let Ok(frame) = reader.receive().await {
        frames.push(frame);
    }
    frames
}

proptest! {
    #[test]
    fn no_stranger_is_believed_as_a_caller_or_as_a_listener(bytes in junk(), pieces in pieces(), calls: bool) {
        let believed = run(async {
            let [stranger, own] = pair().await;
            let _stranger = tokio::spawn(dribble(stranger, bytes, pieces));
            if calls { Channel::accept(own, &SECRET).await.is_ok() } else { Channel::call(own, &SECRET, b"").await.is_ok() }
        });
        prop_assert!(!believed);
    }

    #[test]
    fn any_split_gives_the_same_frames(frames in frames(), pieces in pieces()) {
        prop_assert!(run(received(frames.clone(), pieces, |_| ())) == frames);
    }

    #[test]
    fn a_changed_or_missing_byte_leaves_fewer_frames_and_no_wrong_one(
        frames in frames(), pieces in pieces(), place: Index, flip: u8,
    ) {
        let found = run(received(frames.clone(), pieces, |bytes| match (place.index(bytes.len()), flip) {
            (place, 0..64) => drop(bytes.remove(place)),
            (place, flip) => bytes[place] ^= flip,
        }));
        prop_assert!(found.len() < frames.len() && frames.starts_with(&found));
    }
}
