//! Looks records up in a table without event times.

use redbrook_core::{Result, Timestamp};

use super::{Row, Rows, STREAM, TABLE, Waiting, dequeue, queue};
use crate::data::{Data, Key};
use crate::event::Event;
use crate::operators::contract::{Operator, Quota, Scale, Turn};
use crate::state::{Queue, Table};

pub(crate) struct Latest<K, T, R: Rows<K>, O> {
    row: Row<T, R::Row, O>,
    rows: R,
    scale: Scale,
    waiting: Waiting<K, T>,
}

impl<K: Key, T, R: Rows<K>, O> Latest<K, T, R, O> {
    pub(crate) fn new(rows: R, row: Row<T, R::Row, O>) -> Self {
        Self { row, rows, scale: Scale::default(), waiting: Queue::by_arrival() }
    }
}

impl<K: Key, T: Data, R: Rows<K>, O: Send + 'static> Operator for Latest<K, T, R, O> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Self { row, rows, scale, waiting } = self;
        for Event { stamp, value: (key, change), .. } in turn.take::<(K, R::Change)>(TABLE) {
            scale.note(&change);
            rows.apply(key, stamp, change);
        }
        let table = turn.inputs[TABLE].frontier;
        let is_current = table.idle || table.has_ended();

        let look_up = |(key, event): (Option<K>, Event<T>), quota: &mut Quota| {
            let found = key.and_then(|key| rows.at(&key, Timestamp::MAX));
            quota.spend(scale.weigh(&found));
            event.filter_map(|record| row(record, found))
        };
        let arrived = turn.take(STREAM);
        let (mut quota, mut results) = (Quota::new(turn, arrived.len()), Vec::with_capacity(arrived.len()));
        for event in arrived {
            let at_once = queue(waiting, event, !is_current || quota.is_spent());
            results.extend(at_once.and_then(|record| look_up(record, &mut quota)));
        }
        while let Some(record) = dequeue(waiting, |_| is_current && !quota.is_spent()) {
            results.extend(look_up(record, &mut quota));
        }
        turn.emit(0, results);

        match waiting.first_time() {
            Some(_) if is_current => turn.unfinished(Timestamp::MIN),
            // Neither the stream's watermark nor its idleness may overtake the records that wait.
            Some(_) => turn.more_to_come(Timestamp::MIN),
            None if turn.inputs.iter().all(|input| input.frontier.has_ended()) && !rows.clear_some() => {
                turn.unfinished(Timestamp::MAX);
            }
            None => {}
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        let mut tables = self.rows.tables();
        tables.push(&mut self.waiting);
        tables
    }

    fn restored(&mut self) -> Result<()> {
        self.rows.all().for_each(|row| self.scale.note(row));
        Ok(())
    }
}
