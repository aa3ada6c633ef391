use std::ops::{Index, IndexMut};

use slab::Slab;

const PAGE: usize = 64;

/// Values that keep their places, and lie in memory in the order in which they came.
///
/// A slab would put each into the last gap. Records leave in another order than they came, so neighbours in time would
/// soon be scattered, and each would cost a cache miss.
pub(super) struct Arena<T> {
    pages: Slab<Page<T>>,
    /// The page that has room, if one has.
    filling: Option<usize>,
    len: usize,
}

struct Page<T> {
    values: Vec<Option<T>>,
    live: usize,
}

/// Stands for a record while it is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RecordId(u32);

impl RecordId {
    #[inline]
    fn new(page: usize, place: usize) -> Self {
        Self((page * PAGE + place) as u32)
    }

    #[inline]
    fn parts(self) -> (usize, usize) {
        (self.0 as usize / PAGE, self.0 as usize % PAGE)
    }
}

const HELD: &str = "an id is used only while its record is held";

impl<T> Arena<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn insert(&mut self, value: T) -> RecordId {
        let new = || self.pages.insert(Page { values: Vec::with_capacity(PAGE), live: 0 });
        let number = *self.filling.get_or_insert_with(new);
        let page = &mut self.pages[number];
        page.values.push(Some(value));
        (page.live, self.len) = (page.live + 1, self.len + 1);
        self.filling.take_if(|_| page.values.len() == PAGE);
        RecordId::new(number, page.values.len() - 1)
    }

    #[inline]
    pub(super) fn remove(&mut self, id: RecordId) -> T {
        let (number, place) = id.parts();
        let page = &mut self.pages[number];
        let value = page.values[place].take().expect(HELD);
        (page.live, self.len) = (page.live - 1, self.len - 1);
        if page.live == 0 && self.filling != Some(number) {
            self.pages.remove(number);
        }
        value
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = RecordId> {
        self.pages.iter().flat_map(|(number, page)| {
            let places = page.values.iter().enumerate().filter(|(_, value)| value.is_some());
            places.map(move |(place, _)| RecordId::new(number, place))
        })
    }
}

impl<T> Index<RecordId> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: RecordId) -> &T {
        let (number, place) = id.parts();
        self.pages[number].values[place].as_ref().expect(HELD)
    }
}

impl<T> IndexMut<RecordId> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, id: RecordId) -> &mut T {
        let (number, place) = id.parts();
        self.pages[number].values[place].as_mut().expect(HELD)
    }
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { pages: Slab::new(), filling: None, len: 0 }
    }
}
