//! Copies between a pool and shared host memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rdt_core::Kind;
use rdt_core::tensor::CopyPlan;

use super::model::{Model, array, seeded, span};
use super::stand_in::on_any_driver;
use super::{MIB, assert_refused, poll};
use crate::devices::cuda::Cuda;
use crate::devices::{Device, Pinned};
use crate::os::mapping::{Mapping, memory_file};

fn pinned(device: &Cuda, len: u64) -> (File, Arc<dyn Pinned>) {
    let file = File::from(memory_file("test", len).unwrap());
    let mapping = Mapping::new(&file, len as usize, true).unwrap();
    (file, device.pin(Arc::new(mapping)).unwrap())
}

#[test]
fn runs_and_views_go_to_the_host_and_back_and_keep_it_pinned_meanwhile() {
    on_any_driver(|| {
        let mut model = Model::new(&[2 * MIB, 4 * MIB]);
        model.fill(&span(0, 4 * MIB), seeded(1));
        let listed = array(7, &[9, 100]).take(&[4, 0, 8]).unwrap();
        let mut copy_plans = vec![CopyPlan::contiguous(MIB + MIB / 2, MIB, MIB), CopyPlan::gather(&listed)];
        copy_plans.extend((1..9).map(|n| CopyPlan::contiguous(n * 1001, n * 512, 300)));
        let mut expected = vec![0; 2 * MIB as usize];
        for copy_plan in &copy_plans {
            expected[copy_plan.to.offset as usize..][..copy_plan.bytes() as usize]
                .copy_from_slice(&model.logical(copy_plan));
        }

        let (file, host) = pinned(&model.device, 2 * MIB);
        model.stream.download(&host, &copy_plans).unwrap();
        copy_plans.iter().for_each(|copy_plan| {
            let gather = CopyPlan { to: span(0, 0).to, ..copy_plan.clone() };
            model.stream.zero(&gather).unwrap();
        });
        model.stream.upload(&host, &Vec::from_iter(copy_plans.iter().map(CopyPlan::reversed))).unwrap();
        let weak = Arc::downgrade(&{ host });
        assert!(weak.upgrade().is_some());
        poll(&mut *model.stream).unwrap();
        assert!(weak.upgrade().is_none());

        let mut found = vec![0xee; expected.len()];
        file.read_exact_at(&mut found, 0).unwrap();
        assert!(found == expected);
        model.check_pool(0, 4 * MIB);
    });
}

#[test]
fn copies_past_either_end_or_with_another_devices_memory_are_refused() {
    on_any_driver(|| {
        let mut model = Model::new(&[2 * MIB]);
        let other = Cuda::open(0, MIB).unwrap();
        let (_, host) = pinned(&model.device, MIB);
        let (_, foreign) = pinned(&other, MIB);
        for past in [CopyPlan::contiguous(2 * MIB, 0, 1), CopyPlan::contiguous(0, MIB, 1)] {
            assert_refused(model.stream.upload(&host, &[past.reversed()]), Kind::OutOfBounds);
            assert_refused(model.stream.download(&host, &[past]), Kind::OutOfBounds);
        }
        assert_refused(model.stream.download(&foreign, &[span(0, 1)]), Kind::Invalid);
    });
}
