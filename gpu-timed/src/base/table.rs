//! Storage that only grows, and that any thread reads without a lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::caps::MAX_ROWS;

const CHUNK: usize = 64;
const CHUNKS: usize = MAX_ROWS / CHUNK + 1;
/// About twice the most items, which keeps searches short.
const SLOTS: usize = 2 * MAX_ROWS;

/// An array with room for a little over [`MAX_ROWS`] items, allocated in chunks as they are used.
pub(crate) struct Sparse<T>([OnceLock<Box<[T; CHUNK]>>; CHUNKS]);

impl<T: Default> Sparse<T> {
    pub const fn new() -> Self {
        Self([const { OnceLock::new() }; CHUNKS])
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        Some(&self.0.get(index / CHUNK)?.get()?[index % CHUNK])
    }

    #[inline(always)]
    pub fn get_or_default(&self, index: usize) -> &T {
        let chunk = || Box::new(std::array::from_fn(|_| T::default()));
        &self.0[index / CHUNK].get_or_init(chunk)[index % CHUNK]
    }
}

/// A hash set whose items are numbered from zero in the order in which they were added.
pub(crate) struct Table<T> {
    /// An item's number plus one, at or after the slot of its hash. Zero is an empty slot.
    slots: Box<[AtomicU16; SLOTS]>,
    items: Sparse<OnceLock<T>>,
    len: AtomicUsize,
    capacity: usize,
    adding: Mutex<()>,
}

impl<T> Table<T> {
    pub fn new(capacity: usize) -> Self {
        assert!(capacity <= CHUNK * CHUNKS);
        let slots = std::iter::repeat_with(AtomicU16::default).take(SLOTS);
        Self {
            slots: (Box::from_iter(slots).try_into()).expect("it has that many"),
            items: Sparse::new(),
            len: AtomicUsize::new(0),
            capacity,
            adding: Mutex::new(()),
        }
    }

    pub fn len(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    pub fn is_full(&self) -> bool {
        self.len() == self.capacity
    }

    #[inline]
    pub fn get(&self, number: u16) -> Option<&T> {
        self.items.get(number.into())?.get()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len() as u16).filter_map(|number| self.get(number))
    }

    pub fn find(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<(u16, &T)> {
        self.search(hash, is_it).ok()
    }

    /// Finds an item, or adds the one that `make` gives if there is room.
    pub fn intern(
        &self,
        hash: u64,
        is_it: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Option<T>,
    ) -> Option<(u16, &T)> {
        // Read before the search, which then has seen every item that there will ever be.
        let was_full = self.is_full();
        match self.search(hash, &is_it) {
            Ok(found) => return Some(found),
            Err(_) if was_full => return None,
            Err(_) => {}
        }
        let _adding = self.adding.lock();
        let empty = match self.search(hash, is_it) {
            Ok(found) => return Some(found),
            Err(_) if self.is_full() => return None,
            Err(empty) => empty,
        };
        let (number, item) = (self.len(), make()?);
        let item = self.items.get_or_default(number).get_or_init(|| item);
        empty.store(number as u16 + 1, Ordering::Release);
        self.len.store(number + 1, Ordering::Release);
        Some((number as u16, item))
    }

    /// The item and its number, or the empty slot where it belongs.
    fn search(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Result<(u16, &T), &AtomicU16> {
        let mut at = (hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOTS.ilog2())) as usize;
        loop {
            let slot = &self.slots[at % SLOTS];
            let number = slot.load(Ordering::Acquire).checked_sub(1).ok_or(slot)?;
            match self.get(number) {
                Some(item) if is_it(item) => return Ok((number, item)),
                _ => at += 1,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Table;

    #[test]
    fn threads_agree_on_each_number_and_none_is_given_past_the_capacity() {
        let table = Table::new(300);
        // Few hashes, so that most items collide.
        let number = |item: u64| Some(table.intern(item % 7, |it| *it == item, || Some(item))?.0);
        std::thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| (0..300).for_each(|it| assert_eq!(number(it), Some(it as u16))));
            }
        });
        assert_eq!((number(300), number(299)), (None, Some(299)));
        assert!(table.iter().copied().eq(0..300));
    }
}
