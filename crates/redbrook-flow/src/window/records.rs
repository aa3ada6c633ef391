//! A function over a whole window, as an aggregate that keeps every record.

use redbrook_core::Cause;
use serde::{Deserialize, Serialize};

use crate::aggregate::{Aggregate, Parts};
use crate::data::Data;
use crate::event::Stamp;

pub(super) struct WholeWindow<F>(pub F);

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Records<T> {
    records: Vec<(Stamp, T)>,
    /// How many of them are stored. A commit writes only the rest.
    #[serde(skip)]
    stored: usize,
}

impl<T, V, F> Aggregate<T> for WholeWindow<F>
where
    T: Data + Clone,
    V: Send + 'static,
    F: Fn(Vec<T>) -> V + Send + Sync + 'static,
{
    type Accumulator = Records<T>;
    type Output = V;

    fn start(&self) -> Records<T> {
        Records { records: Vec::new(), stored: 0 }
    }

    fn add(&self, window: &mut Records<T>, record: &T, stamp: Stamp) {
        window.records.push((stamp, record.clone()));
    }

    fn merge(&self, window: &mut Records<T>, other: &Records<T>) {
        window.records.extend_from_slice(&other.records);
    }

    fn finish(&self, window: &Records<T>) -> Result<V, Cause> {
        // Records made from one share its stamp, and the sort keeps them in the order of their making.
        let mut sorted: Vec<_> = window.records.iter().collect();
        sorted.sort_by_key(|(stamp, _)| *stamp);
        Ok(self.0(sorted.into_iter().map(|(_, record)| record.clone()).collect()))
    }

    fn parts(&self, window: &mut Records<T>) -> Option<Parts<Records<T>>> {
        let fresh = &window.records[std::mem::replace(&mut window.stored, window.records.len())..];
        let growth = (!fresh.is_empty()).then(|| Records { records: fresh.to_vec(), stored: 0 });
        Some(Parts { head: self.start(), growth })
    }
}
