//! Tables that stay on the card for as long as their plans live, so that a launch uploads nothing.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::Result;
use rdt_core::tensor::{CopyPlans, ListIdentity};

use super::context::Context;
use super::driver::call;
use super::staging::{SMALL, Staging};
use super::table::{Job, Placed, Table};

/// Device memory for one table.
struct Room {
    context: Arc<Context>,
    address: u64,
    len: usize,
}

impl Drop for Room {
    fn drop(&mut self) {
        // SAFETY: the allocation is freed once, and a room is dropped only when no work uses it.
        self.context.free(|| unsafe { call!(cuMemFree_v2(self.address)) });
    }
}

/// The rooms that a device's streams have left. They are kept, because a free waits for the whole card.
#[derive(Default)]
pub(crate) struct SpareRooms(Mutex<Vec<Room>>);

/// What a stream has made of one plan's copy plans, or of some formulas.
pub(super) struct Resident {
    list: ListIdentity,
    room: Room,
    pub table: Placed,
    /// The positions of the copy plans that the table leaves to the driver.
    pub by_driver: Vec<usize>,
}

/// Those of one stream. Its order makes it safe to write a new table over an old one.
pub(super) struct Residents {
    context: Arc<Context>,
    spare: Arc<SpareRooms>,
    all: BTreeMap<usize, Resident>,
    /// Those of plans that have ended. This stream may still have work that reads them.
    vacant: Vec<Room>,
}

impl Residents {
    pub fn new(context: &Arc<Context>, spare: &Arc<SpareRooms>) -> Self {
        Self { context: context.clone(), spare: spare.clone(), all: BTreeMap::new(), vacant: Vec::new() }
    }

    /// The first time, it queues the upload. `bases` are the addresses that the offsets count from.
    pub fn get(
        &mut self,
        copy_plans: &CopyPlans,
        bases: (u64, u64),
        is_for_driver: impl Fn(&Job<'_>) -> bool,
        staging: &Staging,
    ) -> Result<&Resident> {
        let list = copy_plans.identity();
        let number = list.number();
        if !self.all.contains_key(&number) {
            let mut by_driver = Vec::new();
            let mut jobs = Vec::new();
            for (position, copy_plan) in copy_plans.iter().enumerate() {
                let job = Job::whole(copy_plan, bases.0, bases.1);
                if is_for_driver(&job) { by_driver.push(position) } else { jobs.push(job) }
            }
            let room = self.find_room(jobs.iter().map(Job::table_bytes).sum())?;
            let table = Table::pack(&mut jobs.into_iter().peekable(), room.address, room.len);
            self.keep(Resident { list, room, table: table.placed(), by_driver }, &table, staging)?;
        }
        Ok(&self.all[&number])
    }

    /// The same for any other table, which `write` makes in at most `bytes`.
    pub fn get_or_write(
        &mut self,
        list: ListIdentity,
        bytes: impl FnOnce() -> Result<usize>,
        write: impl FnOnce(&mut Table) -> Placed,
        staging: &Staging,
    ) -> Result<Placed> {
        let number = list.number();
        if !self.all.contains_key(&number) {
            let room = self.find_room(bytes()?)?;
            let mut table = Table::at(room.address);
            let placed = write(&mut table);
            assert!(table.image.len() <= room.len, "a table fits the room that it asked for");
            self.keep(Resident { list, room, table: placed, by_driver: Vec::new() }, &table, staging)?;
        }
        Ok(self.all[&number].table)
    }

    fn keep(&mut self, resident: Resident, table: &Table, staging: &Staging) -> Result<()> {
        if let Err(error) = upload(&table.image, resident.room.address, staging) {
            // That failure is the one to report.
            _ = staging.finish();
            self.spare.0.lock().push(resident.room);
            return Err(error);
        }
        self.all.insert(resident.list.number(), resident);
        Ok(())
    }

    fn find_room(&mut self, bytes: usize) -> Result<Room> {
        let len = bytes.next_power_of_two().max(SMALL / 16);
        self.vacant.extend(self.all.extract_if(.., |_, it| it.list.is_gone()).map(|(_, resident)| resident.room));
        if let Some(position) = self.vacant.iter().position(|room| room.len == len) {
            return Ok(self.vacant.swap_remove(position));
        }
        let mut spare = self.spare.0.lock();
        if let Some(position) = spare.iter().position(|room| room.len == len) {
            return Ok(spare.swap_remove(position));
        }
        drop(spare);
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAlloc_v2(&mut address, len)) }?;
        Ok(Room { context: self.context.clone(), address, len })
    }
}

/// The stream must have drained.
impl Drop for Residents {
    fn drop(&mut self) {
        let rooms = std::mem::take(&mut self.all).into_values().map(|resident| resident.room);
        self.spare.0.lock().extend(rooms.chain(self.vacant.drain(..)));
    }
}

fn upload(mut image: &[u8], mut address: u64, staging: &Staging) -> Result<()> {
    while !image.is_empty() {
        let len = staging.lend(image.len(), |buffer| {
            let len = buffer.len().min(image.len());
            buffer.upload(&image[..len], address).map(|()| len)
        })?;
        image = &image[len..];
        address += len as u64;
    }
    Ok(())
}
