//! Recordings whose entries are changed and then packed again, so that their checksums hold and `replay` reads on.

use std::collections::BTreeSet;
use std::fs::{self, File};

use fastrand::Rng;
use minicbor::data::Token;
use rdt_recording::{Reader, Writer};
use serde_json::{Value, json};

use crate::confinement::hostile;
use crate::fuzz_calls::cases;
use crate::host::{Device, Ended, Host};
use crate::recordings::Recording;

const START: u8 = 1;
const END: u8 = 3;
/// Each is a group of tags that one part of `replay` reads. The component is Wasmtime's to read.
const TARGETS: [&[u8]; 7] = [&[START], &[END], &[END], &[4, 5, 6, 7], &[16, 17, 18, 19, 20, 21], TIMELINE, TIMELINE];
const TIMELINE: &[u8] = &[32, 33, 34, 128, 129, 130, 131, 132];

/// A tag and a body.
type Entry = (u8, Vec<u8>);

fn entries_of(host: Host) -> Vec<Entry> {
    let recording = Recording::new();
    recording.of(host).finish();
    let mut reader = Reader::new(File::open(&recording.path).unwrap()).unwrap();
    std::iter::from_fn(|| reader.entry().unwrap().ok().map(|entry| (entry.tag as u8, entry.body.into()))).collect()
}

/// Requires an end in time and in bounded memory, with a document, no panic, and a timeline that is JSON.
fn replay(entries: &[Entry]) -> Ended {
    let recording = Recording::new();
    let mut bytes = Vec::new();
    for (tag, body) in entries {
        bytes.extend([*tag].iter().chain(&(body.len() as u32).to_le_bytes()).chain(body));
    }
    Writer::start(Some(File::create(&recording.path).unwrap()), None, None, &bytes).unwrap();
    let host = recording.replay().timeout("60s").within(recording.folder.path()).flags("--trace trace --report page");
    let ended = host.behind(&["prlimit", "--data=1000000000", "--cpu=100", "--core=0"]).finish();
    assert!(matches!(ended.status.code(), Some(0..=4)) && ended.report["error"]["kind"] != "deadline");
    // A guest may panic at a changed answer, and says so without a thread.
    assert!(!ended.stderr.lines().any(|line| line.starts_with("thread ") && line.contains("panicked")));
    if let Ok(trace) = fs::read(recording.folder.path().join("trace")) {
        assert!(serde_json::from_slice::<Value>(&trace).unwrap()["traceEvents"].is_array());
    }
    ended
}

fn one_of<T: Clone>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())].clone()
}

fn number(random: &mut Rng, old: u64) -> u64 {
    let near = one_of(random, &[old, old, 0, 0, 17, 4096, 1 << 16, 1 << 32, 1 << 53, 1 << 63]);
    near.wrapping_add_signed(random.i64(-2..=2))
}

fn text(random: &mut Rng) -> String {
    let words = ["", "calls", "manual stream", "sends to", "passed", "failed", "s", "nccl", "\x1b\0<\"", "\u{1f600}"];
    one_of(random, &words).repeat(one_of(random, &[1, 1, 1, 3000]))
}

/// Mostly to another value of its type, so that the entry is still understood.
fn change_cbor(random: &mut Rng, body: &[u8]) -> Vec<u8> {
    let mut decoder = minicbor::Decoder::new(body);
    let word = text(random);
    let mut tokens = Vec::from_iter(decoder.tokens().map_while(Result::ok));
    let places = Vec::from_iter((0..tokens.len()).filter(|&place| !matches!(tokens[place], Token::Array(_))));
    let Some(mut place) = random.choice(places) else { return vec![random.u8(..)] };
    let mut number = |old| Token::U64(number(random, old));
    let mut new = match tokens[place] {
        Token::U8(old) => number(old.into()),
        Token::U16(old) => number(old.into()),
        Token::U32(old) => number(old.into()),
        Token::U64(old) => number(old),
        Token::Bool(old) => Token::Bool(!old),
        Token::String(_) => Token::String(&word),
        Token::Bytes(_) => Token::Bytes(word.as_bytes()),
        _ => number(0),
    };
    if random.u8(..24) == 0 {
        let odd = [Token::Null, Token::Array(u64::MAX), Token::Array(1 << 28), Token::BeginArray, Token::F64(f64::NAN)];
        (place, new) = (random.usize(..tokens.len()), one_of(random, &odd));
    }
    tokens[place] = new;
    let mut encoder = minicbor::Encoder::new(Vec::new());
    encoder.tokens(&tokens).unwrap();
    encoder.into_writer()
}

fn change_json(random: &mut Rng, value: &mut Value) {
    let mut inner: Vec<&mut Value> = match value {
        _ if random.u8(..24) == 0 => return *value = one_of(random, &[json!(null), json!([]), json!({}), json!(-1)]),
        Value::Object(members) => members.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        Value::Number(old) if old.is_f64() => {
            return *value = one_of(random, &[0.0, -0.0, -1.0, 5e-324, 1e-300, 1e19, f64::MAX, f64::MIN]).into();
        }
        Value::Number(old) => return *value = number(random, old.as_u64().unwrap_or(0)).into(),
        Value::Bool(old) => return *old = !*old,
        Value::String(old) => return *old = text(random),
        Value::Null => return *value = one_of(random, &[json!(number(&mut random.clone(), 0)), json!([0, 0.0])]),
    };
    // Where there is more to change, a change is likelier.
    let weight = |value: &Value| if value.is_object() { 8 } else { 1 };
    let places = Vec::from_iter((0..inner.len()).flat_map(|place| vec![place; weight(inner[place])]));
    if let Some(place) = random.choice(places) {
        change_json(random, inner[place]);
    }
}

fn change(random: &mut Rng, entries: &mut Vec<Entry>, tags: &[u8]) {
    let tag = one_of(random, tags);
    let places = Vec::from_iter((0..entries.len()).filter(|&place| entries[place].0 == tag));
    // Past the component, and before the end.
    let elsewhere = random.usize(2..entries.len() - 1);
    let Some(place) = random.choice(places) else { return };
    let body = &mut entries[place].1;
    match random.u8(..64) {
        0 => body.truncate(random.usize(..=body.len())),
        1 => entries[place].0 = one_of(random, &[0, 3, 5, 7, 16, 18, 21, 33, 34, 127, 129, 131, 132, 255]),
        _ if tag == START || tag == END => {
            let mut value = serde_json::from_slice(body).unwrap_or_default();
            change_json(random, &mut value);
            *body = value.to_string().into();
        }
        2..6 => drop(entries.remove(place)),
        6..10 => entries.insert(elsewhere, entries[place].clone()),
        10..14 => entries.swap(place, elsewhere),
        _ => *body = change_cbor(random, body),
    }
}

/// Each case has its own seed, which a failing test shows.
fn fuzz(original: Host, usual_cases: u64) {
    let entries = entries_of(original);
    let mut codes = BTreeSet::new();
    assert!(replay(&entries).report["replay"]["steps"].is_u64());
    for seed in 0..cases(usual_cases) {
        let mut random = Rng::with_seed(seed);
        let mut changed = entries.clone();
        let tags = one_of(&mut random, &TARGETS);
        for _ in 0..random.u8(1..if tags == TIMELINE { 16 } else { 4 }) {
            change(&mut random, &mut changed, tags);
        }
        eprintln!("case {seed}");
        codes.insert(replay(&changed).status.code());
    }
    assert!(codes.len() >= 3, "the cases ended only as {codes:?}");
}

#[test]
fn no_change_to_a_live_recording_breaks_its_replay() {
    fuzz(Host::run("ping-pong").on(Device::Cpu).arguments("--rounds 3"), 50);
}

#[test]
fn no_change_to_a_recording_with_a_finding_and_a_story_breaks_its_replay() {
    fuzz(hostile("babble finding").flags("--sim --schedule plain"), 50);
}

#[test]
fn no_change_to_a_recording_with_faults_breaks_its_replay() {
    fuzz(Host::run("chaos").flags("--sim --faults all --nodes 2 --link ethernet --seed 3").arguments("--steps 12"), 30);
}

#[test]
fn a_recording_that_is_refused_halfway_leaves_no_half_timeline() {
    let mut entries = entries_of(hostile("cycle").flags("--sim"));
    entries.insert(entries.len() - 1, (127, Vec::new()));
    replay(&entries).exited(2, "error").saying("no entry of kind 127");
}
