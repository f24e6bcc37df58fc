//! A table by id, for the things that come and go with each operation.

use alloc::vec::Vec;
use core::hash::Hash;
use core::ops::Index;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use rustc_hash::FxBuildHasher;
use slab::Slab;

/// The values lie in a slab, so none is ever moved and a new one takes the place that is still in the cache. It can be
/// listed only by key, so nothing can depend on the order of the hashes.
#[derive(Debug)]
pub(crate) struct IdMap<K, V> {
    places: HashMap<K, u32, FxBuildHasher>,
    values: Slab<V>,
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        Self { places: HashMap::default(), values: Slab::new() }
    }
}

impl<K: Copy + Ord + Hash, V> IdMap<K, V> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.places.contains_key(key)
    }

    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        Some(&self.values[*self.places.get(key)? as usize])
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        Some(&mut self.values[*self.places.get(key)? as usize])
    }

    #[inline]
    pub fn insert(&mut self, key: K, value: V) {
        match self.places.entry(key) {
            Entry::Occupied(place) => self.values[*place.get() as usize] = value,
            Entry::Vacant(place) => _ = place.insert(self.values.insert(value) as u32),
        }
    }

    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        let place = *self.places.entry(key).or_insert_with(|| self.values.insert(V::default()) as u32);
        &mut self.values[place as usize]
    }

    #[inline]
    pub fn remove(&mut self, key: &K) -> Option<V> {
        Some(self.values.remove(self.places.remove(key)? as usize))
    }

    /// In the order of the keys. This sorts them, so it is for rare events.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let mut places = Vec::from_iter(&self.places);
        places.sort_unstable();
        places.into_iter().map(|(key, &place)| (key, &self.values[place as usize]))
    }

    pub fn ids(&self) -> Vec<K> {
        self.iter().map(|(&key, _)| key).collect()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

impl<K: Copy + Ord + Hash, V> Index<&K> for IdMap<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the table has the id")
    }
}
