//! Lists of field names that many records share.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

/// Layouts are never freed, so that a record can point at one without counting. Past these limits, records carry
/// their own names.
const MOST_LAYOUTS: usize = 1 << 14;
const MOST_NAMES: usize = 1 << 16;
const LONGEST_NAME: usize = 256;

/// A layout's number in a list is one byte, and a task's list is written with each of its commits.
const MOST_LISTED: usize = 256;
const MOST_LISTED_NAMES: usize = 2048;

static NUMBERED: [OnceLock<&Layout>; MOST_LAYOUTS] = [const { OnceLock::new() }; _];
static KNOWN: Mutex<(BTreeMap<&[SmolStr], &Layout>, usize)> = Mutex::new((BTreeMap::new(), 0));

/// Field names in order. The process has one layout for each such list.
#[derive(Debug)]
pub struct Layout {
    number: u32,
    digest: u64,
    names: Box<[SmolStr]>,
    labels: Box<[Box<[u8]>]>,
}

impl Layout {
    /// Tells it from the others in this process. It is never 0.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The layout that has this number.
    #[inline]
    pub fn numbered(number: u32) -> Option<&'static Self> {
        NUMBERED.get(number as usize)?.get().copied()
    }

    /// The layout of these names, if one has been made.
    pub fn known(names: &[SmolStr]) -> Option<&'static Self> {
        KNOWN.lock().0.get(names).copied()
    }

    /// Its names.
    #[inline]
    pub fn names(&self) -> &[SmolStr] {
        &self.names
    }

    /// Each name as JSON, with its colon.
    #[inline]
    pub fn labels(&self) -> &[Box<[u8]>] {
        &self.labels
    }

    /// The [`digest`] of its names.
    #[inline]
    pub(super) fn digest(&self) -> u64 {
        self.digest
    }
}

/// A hash of names in order, which is the same in every process.
pub(super) fn digest<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    names.into_iter().fold(0, |digest, name| xxhash_rust::xxh3::xxh3_64_with_seed(name, digest))
}

/// The names of the records that one place makes.
#[derive(Clone, Debug)]
pub enum Names {
    /// A layout has them.
    Shared(&'static Layout),
    /// They are too many or too long for one.
    Own(Vec<SmolStr>),
}

impl Names {
    /// Finds or makes the layout of these names.
    pub fn new(names: impl IntoIterator<Item = impl Into<SmolStr>>) -> Self {
        let names: Vec<SmolStr> = names.into_iter().map(Into::into).collect();
        let (known, count) = &mut *KNOWN.lock();
        if let Some(layout) = known.get(&names[..]) {
            return Self::Shared(layout);
        }
        let number = known.len() + 1;
        let fits = *count + names.len() <= MOST_NAMES && names.iter().all(|name| name.len() <= LONGEST_NAME);
        let Some(place) = NUMBERED.get(number).filter(|_| fits) else { return Self::Own(names) };
        *count += names.len();
        let label = |name: &SmolStr| format!("{}:", serde_json::Value::from(&**name)).into_bytes().into();
        let labels = names.iter().map(label).collect();
        let layout = Layout {
            number: number as u32,
            digest: digest(names.iter().map(|name| name.as_bytes())),
            names: names.into(),
            labels,
        };
        let layout = *place.get_or_init(|| Box::leak(Box::new(layout)));
        known.insert(&layout.names, layout);
        Self::Shared(layout)
    }

    /// The names, in order.
    #[inline]
    pub fn as_slice(&self) -> &[SmolStr] {
        match self {
            Self::Shared(layout) => &layout.names,
            Self::Own(names) => names,
        }
    }
}

impl Default for Names {
    fn default() -> Self {
        Self::Own(Vec::new())
    }
}

/// The layouts that some encoded values refer to, by their places. It only grows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layouts {
    listed: Vec<Names>,
    /// The names of the structs that were written, and their places. Their addresses are quicker to compare than they.
    written: Vec<(Box<[&'static str]>, u8)>,
}

impl Layouts {
    /// For plain MessagePack.
    pub(crate) const NONE: &Self = &Self { listed: Vec::new(), written: Vec::new() };

    #[inline]
    pub(super) fn get(&self, place: u8) -> Option<&Names> {
        self.listed.get(usize::from(place))
    }

    /// The place of a struct's names, unless the list is full.
    #[inline]
    pub(super) fn place_of_names(&mut self, names: &[&'static str]) -> Option<u8> {
        let is_it = |own: &[&str]| {
            own.len() == names.len() && own.iter().zip(names).all(|(a, b)| std::ptr::eq(*a, *b))
        };
        match self.written.iter().find(|(own, _)| is_it(own)) {
            Some(&(_, place)) => Some(place),
            None => self.find_or_add(names),
        }
    }

    #[cold]
    fn find_or_add(&mut self, names: &[&'static str]) -> Option<u8> {
        let known = self.listed.iter().position(|own| own.as_slice() == names).map(|place| place as u8);
        let place = known.or_else(|| self.add(names.len(), || Names::new(names.iter().copied())))?;
        self.written.extend((self.written.len() < MOST_LISTED).then(|| (names.into(), place)));
        Some(place)
    }

    /// The place of a layout, unless the list is full.
    #[inline]
    pub(super) fn place_of(&mut self, layout: &'static Layout) -> Option<u8> {
        match self
            .listed
            .iter()
            .position(|own| matches!(own, Names::Shared(own) if std::ptr::eq(*own, layout)))
        {
            Some(place) => Some(place as u8),
            None => self.add(layout.names.len(), || Names::Shared(layout)),
        }
    }

    #[cold]
    fn add(&mut self, count: usize, names: impl FnOnce() -> Names) -> Option<u8> {
        let listed: usize = self.listed.iter().map(|names| names.as_slice().len()).sum();
        (self.listed.len() < MOST_LISTED && listed + count <= MOST_LISTED_NAMES).then(|| {
            self.listed.push(names());
            (self.listed.len() - 1) as u8
        })
    }
}

impl Serialize for Layouts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.listed.iter().map(Names::as_slice))
    }
}

impl<'de> Deserialize<'de> for Layouts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let lists = Vec::<Vec<SmolStr>>::deserialize(deserializer)?;
        if lists.len() > MOST_LISTED {
            return Err(serde::de::Error::custom("it lists too many layouts"));
        }
        Ok(Self { listed: lists.into_iter().map(Names::new).collect(), written: Vec::new() })
    }
}
