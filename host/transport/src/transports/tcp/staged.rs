//! A GPU's memory, which passes through two buffers: the device works on one while the socket has the other.

use std::io::{IoSlice, IoSliceMut};
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::Result;
use tokio::task::JoinHandle;

use super::body::{Body, Span};
use super::wire::{Fault, Reader, Writer};
use crate::devices::Stream;

const CHUNK: u64 = 1 << 20;

/// The device's idle streams. There are as many as have ever staged at once.
pub(super) type Streams = Mutex<Vec<Box<dyn Stream>>>;

type Step = fn(&mut dyn Stream, &Body, &[Span], &mut Vec<u8>) -> Result<()>;

/// Makes `buffer` the bytes of the spans.
pub(super) fn pack(stream: &mut dyn Stream, body: &Body, spans: &[Span], buffer: &mut Vec<u8>) -> Result<()> {
    buffer.resize(spans.iter().map(Span::len).sum(), 0);
    let mut rest = &mut buffer[..];
    spans.iter().try_for_each(|span| {
        let into = rest.split_off_mut(..span.len()).expect("the buffer holds every stretch");
        stream.read(&body.gathers[span.gather], span.range.start, into)
    })
}

pub(super) fn unpack(stream: &mut dyn Stream, body: &Body, spans: &[Span], mut buffer: &[u8]) -> Result<()> {
    spans.iter().try_for_each(|span| {
        let from = buffer.split_off(..span.len()).expect("the buffer holds every stretch");
        stream.write(&body.gathers[span.gather], span.range.start, from)
    })
}

/// A step on a thread that may block. It gives its buffer back once the device has finished.
struct Job(JoinHandle<Result<Vec<u8>>>);

impl Job {
    fn start(step: Step, streams: &Arc<Streams>, body: &Arc<Body>, batch: Vec<Span>, mut buffer: Vec<u8>) -> Self {
        let streams = streams.clone();
        let body = body.clone();
        Self(tokio::task::spawn_blocking(move || {
            let idle = streams.lock().pop();
            let mut stream = idle.map_or_else(|| body.device.stream(), Ok)?;
            let outcome = step(&mut *stream, &body, &batch, &mut buffer).and(stream.drain());
            streams.lock().push(stream);
            outcome.map(|()| buffer)
        }))
    }

    async fn buffer(self) -> Result<Vec<u8>> {
        self.0.await.expect("staging does not panic")
    }
}

pub(super) async fn send(writer: &mut Writer, body: &Arc<Body>, streams: &Arc<Streams>) -> Result<(), Fault> {
    let mut batches = body.batches(CHUNK);
    let mut start = |buffer| batches.next().map(|batch| Job::start(pack, streams, body, batch, buffer));
    let mut next = start(Vec::new());
    let mut spare = Vec::new();
    while let Some(job) = next {
        let full = job.buffer().await?;
        next = start(spare);
        writer.write(&[IoSlice::new(&full)]).await?;
        spare = full;
    }
    Ok(())
}

pub(super) async fn receive(reader: &mut Reader, body: &Arc<Body>, streams: &Arc<Streams>) -> Result<(), Fault> {
    let step: Step = |stream, body, batch, buffer| unpack(stream, body, batch, buffer);
    let mut last = None::<Job>;
    let mut buffer = Vec::new();
    for batch in body.batches(CHUNK) {
        buffer.resize(batch.iter().map(Span::len).sum(), 0);
        reader.read(&mut [IoSliceMut::new(&mut buffer)]).await?;
        let spare = match last {
            Some(job) => job.buffer().await?,
            None => Vec::new(),
        };
        last = Some(Job::start(step, streams, body, batch, std::mem::replace(&mut buffer, spare)));
    }
    if let Some(job) = last {
        job.buffer().await?;
    }
    Ok(())
}
