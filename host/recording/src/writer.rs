//! The thread that writes a run's entries down as they come, so that the run itself only copies them.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::container::{FRAME, FrameWriter};
use crate::digest::Transcripts;
use crate::entry::entries;
use crate::overview::Overview;
use crate::perfetto::Perfetto;

/// An entry is in the file at most this long after it was added.
const DELAY: Duration = Duration::from_millis(20);
/// The run waits for the disk while this much is unwritten, so memory stays flat.
const MOST_UNWRITTEN: usize = 2 * FRAME;

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    closed: bool,
}

pub struct Writer {
    shared: Arc<(Mutex<Buffer>, Condvar)>,
    thread: Option<JoinHandle<Written>>,
}

/// What has become of the entries. After an error, a file gets no more.
pub struct Written {
    pub transcripts: Transcripts,
    pub overview: Option<Overview>,
    recording: Option<io::Result<FrameWriter<File>>>,
    trace: Option<Perfetto>,
}

impl Written {
    fn add(&mut self, bytes: &[u8]) {
        if let Some(Ok(frames)) = &mut self.recording
            && let Err(error) = frames.write(bytes)
        {
            self.recording = Some(Err(error));
        }
        for entry in entries(bytes) {
            self.transcripts.add(entry);
            if let Some(trace) = &mut self.trace {
                trace.add(entry).expect("this release wrote the entry");
            }
            if let Some(overview) = &mut self.overview {
                overview.add(entry).expect("this release wrote the entry");
            }
        }
    }

    /// Adds the last entries. Gives the outcomes for the recording and for the trace.
    pub fn close(mut self, last: &[u8]) -> [io::Result<()>; 2] {
        self.add(last);
        [self.recording.transpose().map(drop), self.trace.map_or(Ok(()), Perfetto::close)]
    }
}

impl Writer {
    /// The `first` entries are in the recording when this returns.
    pub fn start(
        recording: Option<File>,
        trace: Option<Perfetto>,
        overview: Option<Overview>,
        first: &[u8],
    ) -> io::Result<Self> {
        let mut frames = recording.map(FrameWriter::new).transpose()?;
        if let Some(frames) = &mut frames {
            frames.write(first)?;
        }
        let mut written = Written { transcripts: Transcripts::default(), overview, recording: frames.map(Ok), trace };
        let shared = Arc::<(Mutex<Buffer>, Condvar)>::default();
        let theirs = shared.clone();
        let write = move || {
            let (buffer, changed) = &*theirs;
            let mut bytes = Vec::new();
            loop {
                let mut buffer = buffer.lock();
                changed.wait_while_for(&mut buffer, |buffer| !buffer.closed && buffer.bytes.len() < FRAME, DELAY);
                std::mem::swap(&mut buffer.bytes, &mut bytes);
                let closed = buffer.closed;
                drop(buffer);
                changed.notify_all();
                written.add(&bytes);
                if closed {
                    return written;
                }
                bytes.clear();
                bytes.shrink_to(MOST_UNWRITTEN);
            }
        };
        Ok(Self { shared, thread: Some(std::thread::Builder::new().name("recorder".into()).spawn(write)?) })
    }

    /// Takes whole entries.
    pub fn add(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let (buffer, changed) = &*self.shared;
        let mut buffer = buffer.lock();
        changed.wait_while(&mut buffer, |buffer| buffer.bytes.len() >= MOST_UNWRITTEN);
        write(&mut buffer.bytes);
        if buffer.bytes.len() >= FRAME {
            changed.notify_all();
        }
    }

    pub fn finish(mut self) -> Written {
        self.join().expect("only this and a drop end the thread")
    }

    fn join(&mut self) -> Option<Written> {
        self.shared.0.lock().closed = true;
        self.shared.1.notify_all();
        Some(self.thread.take()?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(written) = self.join() {
            let _ = written.close(&[]);
        }
    }
}
