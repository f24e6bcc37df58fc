//! One card as a [`Device`].

use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::error::Size;
use rdt_core::{Result, refuse};

use super::context::Context;
use super::kernels::Kernels;
use super::pinned::Registered;
use super::queue::Queue;
use super::resident::SpareRooms;
use super::space::AddressSpace;
use super::staging::BufferCache;
use super::stream::CudaStream;
use crate::devices::{Device, Pinned, Slab, Stream, Window};
use crate::os::mapping::Mapping;

pub(crate) struct Cuda {
    pub(crate) shared: Arc<Shared>,
    /// Zeroes new slabs. Its lock keeps growth in order, and nothing else takes it.
    growth: Mutex<Queue>,
}

/// What the streams of a device use, and keep alive.
pub(crate) struct Shared {
    pub context: Arc<Context>,
    pub pool: AddressSpace,
    pub kernels: Arc<Kernels>,
    pub buffers: Arc<BufferCache>,
    pub spare_rooms: Arc<SpareRooms>,
}

impl Cuda {
    /// Makes a context on this card alone, and reserves a pool of `capacity` bytes, rounded up to whole slabs.
    pub(crate) fn open(ordinal: u32, capacity: u64) -> Result<Self> {
        let context = Context::open(ordinal)?;
        let pool = AddressSpace::reserve(&context, capacity)?;
        let growth = Queue::new(&context)?;
        let kernels = Arc::new(Kernels::load(&context, &growth)?);
        let buffers = Arc::new(BufferCache::new(&context));
        Ok(Self {
            shared: Arc::new(Shared { context, pool, kernels, buffers, spare_rooms: Arc::default() }),
            growth: Mutex::new(growth),
        })
    }
}

impl Device for Cuda {
    fn capacity(&self) -> u64 {
        self.shared.pool.capacity
    }

    fn address(&self) -> u64 {
        self.shared.pool.base
    }

    fn backed(&self) -> u64 {
        self.shared.pool.mapped()
    }

    fn grow(&self, to: u64) -> Result<()> {
        if to > self.capacity() {
            refuse!(OutOfMemory, "a cuda pool of {} cannot grow to {}", Size(self.capacity()), Size(to));
        }
        let queue = self.growth.lock();
        let len = to.saturating_sub(self.shared.pool.mapped());
        if len == 0 {
            return Ok(());
        }
        self.shared.context.enter()?;
        let grown = self.shared.pool.back(len, |slab| queue.zero(slab, len).and(queue.finish()));
        grown.map_err(|error| error.about(format_args!("growing the cuda pool to {}", Size(to))))
    }

    fn export(&self, offset: u64) -> Result<Slab> {
        self.shared.context.enter()?;
        self.shared.pool.export(offset)
    }

    fn window(&self, capacity: u64) -> Result<Arc<dyn Window>> {
        self.shared.context.enter()?;
        Ok(Arc::new(AddressSpace::reserve(&self.shared.context, capacity)?))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        self.shared.context.enter()?;
        Ok(Box::new(CudaStream::new(self.shared.clone())?))
    }

    fn pin(&self, mapping: Arc<Mapping>) -> Result<Arc<dyn Pinned>> {
        self.shared.context.enter()?;
        Ok(Arc::new(Registered::new(&self.shared.context, mapping)?))
    }

    fn sibling(&self, capacity: u64) -> Result<Arc<dyn Device>> {
        let Shared { context, kernels, buffers, spare_rooms, .. } = &*self.shared;
        context.enter()?;
        let pool = AddressSpace::reserve(context, capacity)?;
        let shared = Shared {
            context: context.clone(),
            pool,
            kernels: kernels.clone(),
            buffers: buffers.clone(),
            spare_rooms: spare_rooms.clone(),
        };
        Ok(Arc::new(Self { shared: Arc::new(shared), growth: Mutex::new(Queue::new(context)?) }))
    }

    fn card(&self) -> Option<&str> {
        Some(&self.shared.context.uuid)
    }

    fn enter(&self) -> Result<()> {
        Ok(self.shared.context.enter()?)
    }
}
