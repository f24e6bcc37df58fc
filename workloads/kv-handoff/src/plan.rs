//! Which engines serve each request, and in which pages. It follows from the trace's order alone, so no result depends
//! on timing.

use lru::LruCache;

use crate::pages::Placed;
use crate::trace::Request;

/// A prefill engine has pages for this many of its largest hand-off, so that it works ahead of the fetches.
const AHEAD: u64 = 2;

pub struct Plan {
    /// One for each request.
    pub handoffs: Vec<Handoff>,
    pub prefill_pages: Vec<u64>,
    pub decode_pages: Vec<u64>,
}

pub struct Handoff {
    pub prefill: usize,
    pub decode: usize,
    /// The request's blocks, in the decode engine's pages.
    pub all: Vec<Placed>,
    /// Those of them that have to be sent.
    pub missing: Vec<Placed>,
}

impl Plan {
    /// The rooms are how many blocks an engine can hold. No request has more distinct ones.
    pub fn new(requests: &[Request], prefills: usize, decodes: usize, prefill_room: u64, decode_room: u64) -> Self {
        let cache = |_| Cache { pages: LruCache::unbounded(), room: decode_room, served: 0 };
        let mut caches = Vec::from_iter((0..decodes).map(cache));
        let mut prefill_pages = vec![0; prefills];
        let mut handoffs = Vec::with_capacity(requests.len());
        for (position, Request { blocks, .. }) in requests.iter().enumerate() {
            let prefill = position % prefills;
            let decode = choose(&caches, blocks);
            let (all, missing) = caches[decode].admit(blocks);
            prefill_pages[prefill] = (AHEAD * missing.len() as u64).clamp(prefill_pages[prefill], prefill_room);
            handoffs.push(Handoff { prefill, decode, all, missing });
        }
        let decode_pages = caches.iter().map(|cache| cache.pages.len() as u64).collect();
        Self { handoffs, prefill_pages, decode_pages }
    }
}

/// The decode engine that lacks the fewest blocks, and of those the least used. One that has served over twice as many
/// requests as another is passed over, or a prefix that all share would send them all to one.
fn choose(caches: &[Cache], blocks: &[u64]) -> usize {
    let least = caches.iter().map(|cache| cache.served).min().unwrap_or(0);
    let open = caches.iter().enumerate().filter(|(_, cache)| cache.served <= 2 * least);
    let lacking = |cache: &Cache| blocks.iter().filter(|id| !cache.pages.contains(id)).count();
    open.min_by_key(|(_, cache)| (lacking(cache), cache.served)).map_or(0, |(rank, _)| rank)
}

/// What a decode engine holds.
struct Cache {
    /// The page of each block.
    pages: LruCache<u64, u64>,
    room: u64,
    served: u64,
}

impl Cache {
    /// Gives a page to each block, and returns all of them and those that were missing.
    fn admit(&mut self, blocks: &[u64]) -> (Vec<Placed>, Vec<Placed>) {
        self.served += 1;
        // So that the request evicts none of its own.
        for id in blocks {
            self.pages.promote(id);
        }
        let mut missing = Vec::new();
        let mut all = Vec::with_capacity(blocks.len());
        for &id in blocks {
            if let Some(&page) = self.pages.peek(&id) {
                all.push(Placed(id, page));
                continue;
            }
            let page = self.free_page();
            self.pages.put(id, page);
            missing.push(Placed(id, page));
            all.push(Placed(id, page));
        }
        // A prefix is of more use than what follows it, so it is evicted later.
        for id in blocks.iter().rev() {
            self.pages.promote(id);
        }
        (all, missing)
    }

    fn free_page(&mut self) -> u64 {
        match self.pages.len() as u64 {
            used if used < self.room => used,
            _ => self.pages.pop_lru().expect("a cache that takes a block has room for one").1,
        }
    }
}
