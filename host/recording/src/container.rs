//! The file around the entries: a signature and a version, then compressed frames with chained checksums.

use std::io::{self, Read, Write};

use rdt_core::{Kind, Result, refuse};
use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};
use zstd::stream::write::Encoder;

/// As in PNG, the last bytes show whether a transfer has changed line endings.
pub const SIGNATURE: &[u8; 12] = b"\x89RDT-REC\r\n\x1a\n";
const VERSION: u32 = 1;
/// The most entries' bytes in a frame. An entry may go on in the next.
pub(crate) const FRAME: usize = 1 << 20;
/// What that can be once it is compressed.
const PACKED_FRAME: usize = FRAME + FRAME / 128;
const LEVEL: i32 = 1;
/// How far back the compression may look, as a power of two.
const WINDOW: u32 = 23;

fn checksum(previous: u32, packed: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(previous);
    crc.update(&(packed.len() as u32).to_le_bytes());
    crc.update(packed);
    crc.finalize()
}

pub(crate) struct FrameWriter<W> {
    file: W,
    /// One stream for all frames, since those of a slow run are too small to compress by themselves.
    compressor: Encoder<'static, Vec<u8>>,
    checksum: u32,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(mut file: W) -> io::Result<Self> {
        file.write_all(&[&SIGNATURE[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self { file, compressor: Encoder::new(Vec::new(), LEVEL)?, checksum: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for frame in bytes.chunks(FRAME) {
            self.compressor.write_all(frame)?;
            self.compressor.flush()?;
            let packed = std::mem::take(self.compressor.get_mut());
            self.checksum = checksum(self.checksum, &packed);
            let head = [packed.len() as u32, self.checksum].map(u32::to_le_bytes);
            self.file.write_all(&[head.as_flattened(), &packed].concat())?;
        }
        Ok(())
    }
}

pub(crate) struct FrameReader<R> {
    file: R,
    decompressor: Decoder<'static>,
    checksum: u32,
    /// Where the next frame starts.
    pub position: u64,
}

pub(crate) enum Frame {
    Whole(Vec<u8>),
    CutOff,
    Damaged,
}

fn up_to(file: impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len);
    file.take(len as u64).read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn unreadable(error: io::Error) -> rdt_core::Error {
    Kind::BadInput.error(error.to_string())
}

impl<R: Read> FrameReader<R> {
    pub fn new(mut file: R) -> Result<Self> {
        let head = up_to(&mut file, SIGNATURE.len() + 4).map_err(unreadable)?;
        let version = match (head.split_first_chunk(), &head[..]) {
            (Some((SIGNATURE, &[a, b, c, d])), _) => u32::from_le_bytes([a, b, c, d]),
            (_, []) => refuse!(BadInput, "this file is empty, so it is not a recording"),
            _ if head.iter().zip(SIGNATURE).all(|(found, wanted)| found == wanted) => {
                refuse!(BadInput, "this recording is cut off within its first bytes")
            }
            _ if head.starts_with(&SIGNATURE[..8]) => {
                refuse!(BadInput, "this recording is damaged, as if its line endings were changed; copy it as binary")
            }
            _ if head.starts_with(b"version https://") => {
                refuse!(BadInput, "this is a Git LFS pointer and not the recording; run `git lfs pull`")
            }
            (_, [0, b'a', b's', b'm', ..]) => refuse!(BadInput, "this is a workload and not a recording; use `run`"),
            _ => refuse!(BadInput, "this file is not a recording; `run --record FILE` makes one"),
        };
        match version {
            VERSION => {}
            0 => refuse!(BadInput, "this recording is damaged: there is no format 0"),
            _ => refuse!(
                BadInput,
                "this recording has format {version}, and this rdt-host reads up to {VERSION}; upgrade rdt-host"
            ),
        }
        let mut decompressor = Decoder::new().map_err(unreadable)?;
        decompressor.set_parameter(DParameter::WindowLogMax(WINDOW)).map_err(unreadable)?;
        Ok(Self { file, decompressor, checksum: 0, position: head.len() as u64 })
    }

    pub fn next(&mut self) -> io::Result<Frame> {
        let head = up_to(&mut self.file, 8)?;
        let &[len, sum] = head.as_chunks().0 else { return Ok(Frame::CutOff) };
        let len = u32::from_le_bytes(len) as usize;
        let sum = u32::from_le_bytes(sum);
        if len > PACKED_FRAME {
            return Ok(Frame::Damaged);
        }
        let packed = up_to(&mut self.file, len)?;
        if packed.len() < len {
            return Ok(Frame::CutOff);
        }
        if checksum(self.checksum, &packed) != sum {
            return Ok(Frame::Damaged);
        }
        let Some(bytes) = self.unpack(&packed) else { return Ok(Frame::Damaged) };
        self.checksum = sum;
        self.position += (head.len() + len) as u64;
        Ok(Frame::Whole(bytes))
    }

    fn unpack(&mut self, packed: &[u8]) -> Option<Vec<u8>> {
        let mut input = InBuffer::around(packed);
        let mut bytes = Vec::with_capacity(FRAME + 1);
        let mut output = OutBuffer::around(&mut bytes);
        while input.pos() < packed.len() && output.pos() <= FRAME {
            self.decompressor.run(&mut input, &mut output).ok()?;
        }
        (bytes.len() <= FRAME).then_some(bytes)
    }
}
