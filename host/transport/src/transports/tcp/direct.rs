//! Host memory, which the kernel reads and writes where it lies.
//!
//! The slices of the pool that are made here rest on the bounds checked here, and on the worker's claims: until a
//! half ends, nothing writes its source or touches its target, and a target does not overlap itself.

#![allow(unsafe_code)]

use std::io::{IoSlice, IoSliceMut};
use std::{ptr, slice};

use rdt_core::{Result, refuse};

use super::body::{Body, Span};
use super::staged::{pack, unpack};
use super::wire::{Fault, Reader, Writer};

const BATCH: u64 = 1 << 20;
/// A shorter run costs the kernel more as a slice of its own than it costs to copy through a buffer.
const SHORTEST_RUN: u64 = 1 << 10;

enum Piece {
    Pool { address: usize, len: usize },
    Packed { len: usize },
}

/// One batch, whose short runs go through a buffer.
struct Batch {
    pieces: Vec<Piece>,
    packed: Vec<Span>,
}

fn batches(body: &Body) -> Result<impl Iterator<Item = Batch>> {
    let reach = body.gathers.iter().map(|gather| gather.reach().0).max().unwrap_or(0);
    let backed = body.device.backed();
    if reach > backed {
        refuse!(Device, "a transfer reaches byte {reach} of memory that has {backed}");
    }
    let start = body.device.address();
    Ok(body.batches(BATCH).map(move |batch| {
        let mut pieces = Vec::new();
        let mut packed = Vec::new();
        for span in batch {
            let gather = &body.gathers[span.gather];
            if gather.run >= SHORTEST_RUN {
                gather.for_each(span.range, |offset, _, len| {
                    pieces.push(Piece::Pool { address: (start + offset) as usize, len: len as usize });
                });
            } else {
                match pieces.last_mut() {
                    Some(Piece::Packed { len }) => *len += span.len(),
                    _ => pieces.push(Piece::Packed { len: span.len() }),
                }
                packed.push(span);
            }
        }
        Batch { pieces, packed }
    }))
}

pub(super) async fn send(writer: &mut Writer, body: &Body) -> Result<(), Fault> {
    let mut stream = body.device.stream()?;
    let mut buffer = Vec::new();
    for Batch { pieces, packed } in batches(body)? {
        pack(&mut *stream, body, &packed, &mut buffer)?;
        let mut rest = &buffer[..];
        let slices = Vec::from_iter(pieces.into_iter().map(|piece| {
            IoSlice::new(match piece {
                // SAFETY: the run is in the backed part of the pool, and the half lasts as long as `body`.
                Piece::Pool { address, len } => unsafe {
                    slice::from_raw_parts(ptr::with_exposed_provenance(address), len)
                },
                Piece::Packed { len } => rest.split_off(..len).expect("the buffer holds every packed piece"),
            })
        }));
        writer.write(&slices).await?;
    }
    Ok(())
}

pub(super) async fn receive(reader: &mut Reader, body: &Body) -> Result<(), Fault> {
    let mut stream = body.device.stream()?;
    let mut buffer = Vec::new();
    for Batch { pieces, packed } in batches(body)? {
        buffer.resize(packed.iter().map(Span::len).sum(), 0);
        let mut rest = &mut buffer[..];
        let mut slices = Vec::from_iter(pieces.into_iter().map(|piece| {
            IoSliceMut::new(match piece {
                // SAFETY: as for a send, and no two runs of a target share a byte.
                Piece::Pool { address, len } => unsafe {
                    slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), len)
                },
                Piece::Packed { len } => rest.split_off_mut(..len).expect("the buffer holds every packed piece"),
            })
        }));
        reader.read(&mut slices).await?;
        unpack(&mut *stream, body, &packed, &buffer)?;
    }
    Ok(())
}
