//! Whatever shape, strides and offset a guest gives, the view is refused or lies where they say, inside its buffer.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{CopyPlan, Dtype, Layout};

const START: u64 = 256;
const BYTES: u64 = 4096;

/// Most are below `usual`, and the others are at the edges of 64-bit arithmetic.
fn number(usual: u64) -> impl Strategy<Value = u64> {
    prop_oneof![12 => 0..usual, 1 => (0..64u32).prop_map(|power| 1u64 << power), 1 => Just(u64::MAX)]
}

proptest! {
    #[test]
    fn a_strided_view_stays_in_its_buffer_and_has_no_byte_twice(
        dtype in select(vec!["U8", "F16", "F32", "F4"]),
        axes in vec((number(5), number(60)), 0..4),
        offset in number(BYTES + 8),
    ) {
        let dtype: Dtype = dtype.parse().unwrap();
        let buffer = Layout::contiguous(Dtype::U8, &[BYTES]).unwrap().moved(START);
        let (shape, strides): (Vec<u64>, Vec<u64>) = axes.iter().copied().unzip();
        let Ok(view) = buffer.strided(dtype, &shape, &strides, offset) else { return Ok(()) };
        prop_assert_eq!(&view.shape()[..], &shape[..]);
        if shape.contains(&0) {
            return Ok(());
        }

        let size = dtype.size() as u64;
        let mut elements = vec![START + offset];
        for (len, stride) in axes {
            elements = elements.iter().flat_map(|start| (0..len).map(move |at| start + at * stride * size)).collect();
        }
        let expected = Vec::from_iter(elements.into_iter().flat_map(|start| start..start + size));
        let mut visited = Vec::<u64>::new();
        CopyPlan::gather(&view).for_each(0..view.bytes(), |from, _, len| visited.extend(from..from + len));
        prop_assert!(visited.iter().all(|byte| (START..START + BYTES).contains(byte)));
        prop_assert_eq!(BTreeSet::from_iter(&visited).len(), visited.len());
        prop_assert_eq!(visited, expected);
    }
}
