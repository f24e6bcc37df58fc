//! Whatever an object holds arrives.

use rdt::{Dtype, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::expect::{JUNK, fails, holds, mentions, patterned, patterned_bytes};
use crate::peer::Role::B;
use crate::peer::contents;

/// Each floor is one array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tower(Vec<Tower>);

impl Tower {
    fn new(floors: usize) -> Self {
        (1..floors).fold(Self(Vec::new()), |below, _| Self(vec![below]))
    }
}

#[derive(Default)]
struct Echo;

#[rdt::actor]
impl Echo {
    pub fn echo(&self, object: (String, Vec<Tensor>)) -> (String, Vec<Tensor>) {
        object
    }

    pub fn towers(&self, towers: Vec<Tower>) -> Vec<Tower> {
        towers
    }
}

pub fn an_object_with_only_a_payload_arrives() -> Result<()> {
    let x = rdt::put(&("only words".to_owned(), Vec::new()))?;
    let (text, tensors) = Echo::spawn()?.echo(x)?.get()?;
    assert_eq!((text.as_str(), tensors.len()), ("only words", 0));
    Ok(())
}

pub fn tensors_arrive_beside_a_payload_of_a_megabyte() -> Result<()> {
    let sent: String = (0..1 << 17).map(|number| format!("{number:8}")).collect();
    let x = rdt::put(&(sent.clone(), vec![patterned(1)?, patterned(2)?]))?;
    let (text, tensors) = Echo::spawn_with(B.options())?.echo(x)?.get()?;
    assert!(text == sent, "the payload changed");
    holds(&tensors[0], 1);
    holds(&tensors[1], 2);
    Ok(())
}

pub fn a_nested_value_arrives_unless_it_is_too_deep() -> Result<()> {
    let echo = Echo::spawn()?;
    let towers = Vec::from([1, 100, 255, 2, 255].map(Tower::new));
    assert_eq!(echo.towers(&towers)?.get()?, towers);
    for floors in [256, 100_000] {
        let mut towers = vec![Tower::new(200), Tower::new(floors)];
        mentions(&fails("invalid", echo.towers(&towers)), "nested more than 256 deep");
        // A drop would recurse through every floor.
        while let Some(Tower(below)) = towers.pop() {
            towers.extend(below);
        }
    }
    Ok(())
}

pub fn empty_and_scalar_tensors_arrive() -> Result<()> {
    let b = B.spawn()?;
    let scalar = Tensor::from_slice(&[2.5f64])?.reshape(&[])?;
    let empty =
        vec![Tensor::zeros(Dtype::F32, &[0])?, Tensor::zeros(Dtype::I8, &[3, 0, 2])?, patterned(1)?.slice(0, 7..7)?];
    let mut expected =
        vec![(Dtype::F32, vec![0], vec![]), (Dtype::I8, vec![3, 0, 2], vec![]), (Dtype::U8, vec![0], vec![])];
    assert_eq!(b.describe(rdt::put(&empty)?)?.get()?, expected);

    expected.push((Dtype::F64, vec![], 2.5f64.to_le_bytes().into()));
    assert_eq!(b.describe(rdt::put(&[empty, vec![scalar]].concat())?)?.get()?, expected);
    Ok(())
}

/// A whole number of elements of every dtype.
const PIECE: u64 = 120;

/// Views of one buffer, of every dtype in turn, with `gap` bytes between them. Each starts at an odd offset.
fn every_dtype(buffer: &Tensor, gap: u64) -> Result<Vec<Tensor>> {
    let view = |(number, &dtype)| {
        let start = 1 + number * (PIECE + gap);
        buffer.slice(0, start..start + PIECE)?.reinterpret(dtype)
    };
    (0..).zip(Dtype::ALL).map(view).collect()
}

#[derive(Default)]
struct Assortment;

#[rdt::actor]
impl Assortment {
    pub fn make(&self) -> Result<Vec<Tensor>> {
        every_dtype(&patterned_bytes(1, 4096)?, 2)
    }
}

pub fn every_dtype_arrives_from_and_at_odd_offsets() -> Result<()> {
    let x = Assortment::spawn()?.make()?;
    let targets = every_dtype(&patterned_bytes(JUNK, 4096)?, 6)?;
    x.fetch_into(&targets)?.wait()?;
    let expected = every_dtype(&patterned_bytes(1, 4096)?, 2)?;
    for arrived in [x.get()?, targets] {
        assert_eq!(arrived.len(), Dtype::ALL.len());
        for (arrived, expected) in arrived.iter().zip(&expected) {
            assert_eq!(contents(arrived)?, contents(expected)?);
        }
    }
    Ok(())
}

pub fn views_of_dtypes_under_a_byte_move_only_in_whole_bytes() -> Result<()> {
    let bytes = Tensor::from_slice(&Vec::from_iter(0..12u8))?.reshape(&[2, 6])?;
    let (nibbles, sixes) = (bytes.reinterpret(Dtype::F4)?, bytes.reinterpret(Dtype::F6E2M3)?);
    fails("invalid", Tensor::zeros(Dtype::F4, &[3]));
    fails("invalid", nibbles.slice(1, 1..3));
    fails("invalid", nibbles.permute(&[1, 0]));
    fails("invalid", sixes.slice(1, 0..2));

    let arrived = B.spawn()?.describe(vec![nibbles.slice(1, 2..6)?, sixes.slice(1, 4..8)?])?.get()?;
    assert_eq!(arrived[0], (Dtype::F4, vec![2, 4], vec![1, 2, 7, 8]));
    assert_eq!(arrived[1], (Dtype::F6E2M3, vec![2, 4], vec![3, 4, 5, 9, 10, 11]));
    Ok(())
}

pub fn tensors_passed_as_arguments_travel_as_copies() -> Result<()> {
    let b = B.spawn()?;
    let tensor = patterned(1)?;
    b.check_and_overwrite(&tensor, 1)?.get()?;
    holds(&tensor, 1);
    assert_eq!(b.check_all(vec![tensor.clone(), tensor.slice(0, 0..9)?], 1)?.get()?, 2);
    tensor.freed()?.wait()?;
    tensor.fill(2, 0)
}
