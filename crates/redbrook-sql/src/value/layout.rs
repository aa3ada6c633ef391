//! Lists of field names that many records share.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use smol_str::SmolStr;

use super::print;

/// Layouts are never freed, so that a record can point at one without counting. Past this many names in all of them,
/// records carry their own.
const MOST_NAMES: usize = 1 << 16;
const LONGEST_NAME: usize = 256;

static KNOWN: Mutex<(BTreeMap<&'static [SmolStr], &'static Layout>, usize)> =
    Mutex::new((BTreeMap::new(), 0));

#[derive(Debug)]
pub struct Layout {
    /// From 1.
    pub(super) number: u32,
    pub(super) names: Box<[SmolStr]>,
    /// Each name as JSON, with its colon.
    pub(super) labels: Box<[Box<[u8]>]>,
}

/// The names of the records that one place makes. No name occurs twice.
#[derive(Clone, Debug)]
pub enum Names {
    Shared(&'static Layout),
    Own(Vec<SmolStr>),
}

impl Names {
    pub fn new(names: impl IntoIterator<Item = impl Into<SmolStr>>) -> Self {
        let names: Vec<SmolStr> = names.into_iter().map(Into::into).collect();
        let (known, count) = &mut *KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(layout) = known.get(&names[..]) {
            return Self::Shared(layout);
        }
        if *count + names.len() > MOST_NAMES || names.iter().any(|name| name.len() > LONGEST_NAME) {
            return Self::Own(names);
        }
        *count += names.len();
        let labels = names.iter().map(|name| print::label(name)).collect();
        let layout =
            Box::leak(Box::new(Layout { number: known.len() as u32 + 1, names: names.into(), labels }));
        known.insert(&layout.names, layout);
        Self::Shared(layout)
    }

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
