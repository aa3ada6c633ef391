//! A function over a whole window, as an aggregate that keeps every record.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use redbrook_core::Cause;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};

use crate::aggregate::{Aggregate, Parts};
use crate::data::Data;
use crate::event::Stamp;

/// The fewest records that are worth a run of their own.
const SHORTEST_RUN: usize = 1_024;

pub(crate) struct WholeWindow<F>(pub F);

/// It is stored as one list. Records made from one share its stamp, and always stay in the order of their making.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct Records<T> {
    /// The earlier ones, all stored. Each run was sorted while it was in the cache, and is not moved again.
    #[serde(skip, default = "Vec::new")]
    runs: Vec<Vec<(Stamp, T)>>,
    recent: Vec<(Stamp, T)>,
    /// How many of `recent` are stored. A commit writes only the rest.
    #[serde(skip)]
    stored: usize,
}

impl<T: Clone> Records<T> {
    fn of(recent: Vec<(Stamp, T)>) -> Self {
        Self { runs: Vec::new(), recent, stored: 0 }
    }

    fn slices(&self) -> impl Iterator<Item = &[(Stamp, T)]> {
        self.runs.iter().chain([&self.recent]).map(Vec::as_slice)
    }

    fn len(&self) -> usize {
        self.slices().map(<[_]>::len).sum()
    }

    fn in_order(&self) -> Vec<T> {
        let mut recent = Vec::from_iter(&self.recent);
        recent.sort_by_key(|(stamp, _)| *stamp);
        let mut recent = recent.into_iter().peekable();
        let mut all = Vec::with_capacity(self.len());
        let head = |run: usize, at: usize| Some(Reverse((self.runs[run].get(at)?.0, run, at)));
        let mut heads = BinaryHeap::from_iter((0..self.runs.len()).filter_map(|run| head(run, 0)));
        while let Some(mut first) = heads.peek_mut() {
            let Reverse((stamp, run, at)) = *first;
            while let Some((_, earlier)) = recent.next_if(|(other, _)| *other < stamp) {
                all.push(earlier.clone());
            }
            all.push(self.runs[run][at].1.clone());
            match head(run, at + 1) {
                Some(next) => *first = next,
                None => drop(PeekMut::pop(first)),
            }
        }
        all.extend(recent.map(|(_, record)| record.clone()));
        all
    }
}

impl<T: Clone + Serialize> Serialize for Records<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len()))?;
        self.slices().flatten().try_for_each(|record| list.serialize_element(record))?;
        list.end()
    }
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
        Records::of(Vec::new())
    }

    fn add(&self, window: &mut Records<T>, record: &T, stamp: Stamp) {
        window.recent.push((stamp, record.clone()));
    }

    fn merge(&self, window: &mut Records<T>, other: &Records<T>) {
        other.slices().for_each(|records| window.recent.extend_from_slice(records));
    }

    fn finish(&self, window: &Records<T>) -> Result<V, Cause> {
        Ok(self.0(window.in_order()))
    }

    fn parts(&self, window: &mut Records<T>) -> Option<Parts<Records<T>>> {
        let Records { runs, recent, stored } = window;
        let growth = (*stored < recent.len()).then(|| Records::of(recent[*stored..].to_vec()));
        if recent.len() >= SHORTEST_RUN {
            recent.sort_by_key(|(stamp, _)| *stamp);
            recent.shrink_to_fit();
            runs.push(std::mem::take(recent));
        }
        *stored = recent.len();
        Some(Parts { head: self.start(), growth })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use redbrook_core::Timestamp;

    use super::*;
    use crate::data;

    #[test]
    fn records_come_out_by_stamp_and_then_as_they_came_however_they_were_saved() {
        let whole = WholeWindow(|all: Vec<usize>| all);
        let reread = |records: &Records<usize>| data::decode(&data::encode(records).unwrap()).unwrap();
        for seed in 0..20 {
            let mut rng = Rng::with_seed(seed);
            let (mut window, mut saved, mut model) = (whole.start(), whole.start(), Vec::new());
            let mut save = |window: &mut Records<usize>| {
                let growth = whole.parts(window).unwrap().growth;
                growth.iter().for_each(|growth| whole.merge(&mut saved, &reread(growth)));
            };
            let spread = rng.i64(1..2_000);
            for number in 0..5 * SHORTEST_RUN {
                let stamp = Stamp::first_at(Timestamp::from_millis(rng.i64(-spread..spread)));
                whole.add(&mut window, &number, stamp);
                model.push((stamp, number));
                if rng.usize(..SHORTEST_RUN / 4) == 0 {
                    save(&mut window);
                }
            }
            assert!(window.runs.len() > 1, "seed {seed}");
            let mut merged = whole.start();
            whole.merge(&mut merged, &window);
            let unsaved = window.clone();
            save(&mut window);

            model.sort();
            let expected = Vec::from_iter(model.into_iter().map(|(_, number)| number));
            for records in [reread(&unsaved), unsaved, merged, window, saved] {
                assert_eq!(whole.finish(&records).unwrap(), expected, "seed {seed}");
            }
        }
    }
}
