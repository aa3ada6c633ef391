//! The steps from table to table, against a model that works each table out afresh after every update.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use proptest::prelude::*;
use redbrook_flow::{Collect, Data, Items, Stream, Table};

use super::input::*;
use crate::harness;

type Rows<V = u8> = BTreeMap<u8, V>;
type Changed<V> = (u8, Option<V>, Option<V>);

fn changes<V: Data + Clone>(table: Table<u8, V>) -> Stream<Changed<V>> {
    table.into_stream().map(|change| (change.key, change.old, change.new))
}

/// Each key's values in turn, less the changes that change nothing. Each change must follow from the one before.
fn histories<V: Clone + Debug + PartialEq>(changes: Vec<Changed<V>>) -> Rows<Vec<Option<V>>> {
    let mut histories = Rows::<Vec<_>>::new();
    for (key, old, new) in changes {
        let history = histories.entry(key).or_default();
        assert_eq!(old, history.last().cloned().flatten());
        assert!(old.is_some() || new.is_some());
        history.extend((old != new).then_some(new));
    }
    histories
}

/// The histories of `query`, when the updates of two tables come in the order given.
fn model<V: Clone + Debug + PartialEq>(
    updates: impl IntoIterator<Item = (usize, Record)>,
    query: impl Fn(&Rows, &Rows) -> Rows<V>,
) -> Rows<Vec<Option<V>>> {
    let (mut tables, mut before, mut changes) = ([Rows::new(), Rows::new()], Rows::<V>::new(), Vec::new());
    for (table, record) in updates {
        match record.value {
            Some(value) => tables[table].insert(row_key(&record), value),
            None => tables[table].remove(&row_key(&record)),
        };
        let after = query(&tables[0], &tables[1]);
        let keys: BTreeSet<u8> = before.keys().chain(after.keys()).copied().collect();
        changes
            .extend(keys.into_iter().map(|key| (key, before.get(&key).cloned(), after.get(&key).cloned())));
        before = after;
    }
    histories(changes)
}

fn last<V>(histories: Rows<Vec<Option<V>>>) -> Rows<V> {
    histories.into_iter().filter_map(|(key, mut history)| Some((key, history.pop()??))).collect()
}

/// With event times every row has the model's history. Without, it ends as the model's does.
fn check<V: Data + Clone + Debug + PartialEq>(
    (left, right, seed): (Splits, Splits, u64),
    step: impl Fn(Table<u8, u8>, Table<u8, u8>) -> Table<u8, V>,
    query: impl Fn(&Rows, &Rows) -> Rows<V>,
) {
    let of = |table: usize, records: Vec<Record>| records.into_iter().map(move |record| (table, record));

    let ran = harness::run(seed, |job| changes(step(table(read(job, &left)), table(read(job, &right)))));
    let mut updates: Vec<_> = of(0, on_time(&left).0).chain(of(1, on_time(&right).0)).collect();
    updates.sort_by_key(|(table, record)| (record.second, *table, record.id));
    assert_eq!((histories(ran.rows), ran.state_fields), (model(updates, &query), 0));

    let ran = harness::run(seed, |job| {
        let [left, right] = [&left, &right].map(|splits| table(job.read(Items::new(splits.concat()))));
        changes(step(left, right))
    });
    let expected = last(model(of(0, left.concat()).chain(of(1, right.concat())), &query));
    assert_eq!((last(histories(ran.rows)), ran.state_fields), (expected, 0));
}

fn inputs() -> impl Strategy<Value = (Splits, Splits, u64)> {
    (splits(), splits(), any::<u64>())
}

/// A left row's value is its foreign key, and 0 is none.
fn foreign(_: &u8, value: &u8) -> Option<u8> {
    (*value > 0).then_some(*value)
}

fn groups<V>(rows: impl IntoIterator<Item = (u8, V)>) -> Rows<Vec<V>> {
    let mut groups = Rows::<Vec<V>>::new();
    rows.into_iter().for_each(|(group, value)| groups.entry(group).or_default().push(value));
    groups
}

fn ignore(table: Table<u8, u8>) {
    table.into_stream().discard();
}

proptest! {
    #![proptest_config(harness::cases(10))]

    #[test]
    fn map_and_filter_then_to_a_stream_and_back(inputs in inputs()) {
        check(
            inputs,
            |rows, other| {
                ignore(other);
                // A value of `None` is a row all the same.
                let changes = rows.filter(|key, value| key != value).map(|_, value| value.checked_sub(1)).into_stream();
                changes.key_by(|change| change.key).into_table_with(|change| Some([change.new?]))
            },
            |rows, _| rows.iter().filter(|(k, v)| k != v).map(|(k, v)| (*k, [v.checked_sub(1)])).collect(),
        );
    }

    #[test]
    fn joins_by_key(inputs in inputs()) {
        check(inputs.clone(), Table::join, |l, r| {
            l.iter().filter_map(|(k, v)| Some((*k, (*v, *r.get(k)?)))).collect()
        });
        check(inputs.clone(), Table::left_join, |l, r| {
            l.iter().map(|(k, v)| (*k, (*v, r.get(k).copied()))).collect()
        });
        check(inputs, Table::full_join, |l, r| {
            l.keys().chain(r.keys()).map(|k| (*k, (l.get(k).copied(), r.get(k).copied()))).collect()
        });
    }

    #[test]
    fn joins_by_foreign_key(inputs in inputs()) {
        check(inputs.clone(), |l, r| l.join_on(r, foreign), |l, r| {
            l.iter().filter_map(|(k, v)| Some((*k, (*v, *r.get(&foreign(k, v)?)?)))).collect()
        });
        check(inputs, |l, r| l.left_join_on(r, foreign), |l, r| {
            l.iter().map(|(k, v)| (*k, (*v, foreign(k, v).and_then(|f| r.get(&f).copied())))).collect()
        });
    }

    #[test]
    fn count_and_reduce(inputs in inputs()) {
        let grouped = |rows: Table<u8, u8>, other| {
            ignore(other);
            rows.group_by(|key, value| (key + value) % 3)
        };
        let model = |rows: &Rows| groups(rows.iter().map(|(key, value)| ((key + value) % 3, *value))).into_iter();
        check(
            inputs.clone(),
            |rows, other| grouped(rows, other).count(),
            |rows, _| model(rows).map(|(group, all)| (group, all.len() as u64)).collect(),
        );
        check(
            inputs,
            |rows, other| grouped(rows, other).reduce(|sum, value| sum + value, |sum, value| sum - value),
            |rows, _| model(rows).map(|(group, all)| (group, all.iter().sum())).collect(),
        );
    }

    /// Both sides change for one cause, and the joined row changes once.
    #[test]
    fn a_table_joins_itself(inputs in inputs()) {
        check(
            inputs.clone(),
            |rows, other| {
                ignore(other);
                rows.clone().join(rows.map(|_, value| value + 1))
            },
            |rows, _| rows.iter().map(|(key, value)| (*key, (*value, value + 1))).collect(),
        );
        check(
            inputs,
            |rows, other| {
                ignore(other);
                rows.clone().join_on(rows, foreign)
            },
            |rows, _| rows.iter().filter_map(|(k, v)| Some((*k, (*v, *rows.get(&foreign(k, v)?)?)))).collect(),
        );
    }

    /// One update of a right row changes many rows of a group, and the group changes once.
    #[test]
    fn aggregate_after_a_foreign_key_join(inputs in inputs()) {
        check(
            inputs,
            |l, r| {
                let groups = l.join_on(r, foreign).group_by(|_, (_, right)| right % 2);
                groups.aggregate(100, |sum, (l, r)| *sum += l + r, |sum, (l, r)| *sum -= l + r)
            },
            |l, r| {
                let joined = l.iter().filter_map(|(k, v)| r.get(&foreign(k, v)?).map(|r| (r % 2, v + r)));
                groups(joined).into_iter().map(|(group, all)| (group, 100 + all.iter().sum::<u8>())).collect()
            },
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_foreign_key_that_goes_7_null_8_gives_one_retraction_and_then_the_new_match() {
    let (left, right, rows) =
        (Items::open(1), Items::new([record(0, 7, 70), record(0, 8, 80)]), Collect::new());
    let job = start(|job| {
        let joined = table(job.read(left.clone())).join_on(table(job.read(right)), foreign);
        changes(joined).write(rows.clone());
    })
    .await;
    let mut fields = Vec::new();
    for foreign_key in [Some(7), Some(0), Some(8), None] {
        left.extend(0, [record(0, 1, foreign_key)]);
        fields.push(settle(&job).await);
    }
    let (seven, eight) = (Some((7, 70)), Some((8, 80)));
    assert_eq!(rows.records(), [(1, None, seven), (1, seven, None), (1, None, eight), (1, eight, None)]);
    // In the end only the two right rows are stored.
    assert_eq!((fields[2], fields[3]), (fields[0], 2));
}

#[test]
fn a_right_row_with_more_subscribers_than_a_turn_holds_reaches_each_once() {
    for seed in 0..3 {
        let ran = harness::run(seed, |job| {
            let left = read(job, &vec![vec![record(0, 0, 0)]]).flat_map(|_| 0..2_500_u16);
            let right = table(read(job, &vec![vec![record(1, 7, 70), record(2, 7, 71)]]));
            let joined = left.key_by(|key| *key).into_table().join_on(right, |_, _| Some(7));
            joined.into_stream().map(|change| (change.key, change.new.map(|(_, right)| right)))
        });
        let expected = (0..2_500).flat_map(|key| [(key, Some(70)), (key, Some(71))]);
        assert!(sorted(ran.rows).into_iter().eq(expected), "seed {seed}");
        assert_eq!(ran.state_fields, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_becomes_empty_is_deleted_and_leaves_no_state() {
    let (items, rows) = (Items::open(1), Collect::new());
    let job = start(|job| {
        changes(table(job.read(items.clone())).group_by(|_, value| *value).count()).write(rows.clone());
    })
    .await;
    items.extend(
        0,
        [record(0, 1, 5), record(0, 1, 5), record(0, 1, 6), record(0, 1, None), record(0, 2, None)],
    );
    assert_eq!(settle(&job).await, 0);
    assert_eq!(
        rows.sorted(),
        [(5, None, Some(1)), (5, Some(1), None), (6, None, Some(1)), (6, Some(1), None)]
    );
}
