//! Looks records up in a table without event times.

use redbrook_core::{Result, Timestamp};

use super::{Queue, Row, STREAM, TABLE, dequeue, queue};
use crate::data::{Data, Key};
use crate::event::Event;
use crate::operators::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::operators::table::update::Update;
use crate::state::{Table, Values, Waiting};

pub(crate) struct Latest<K, T, V, O> {
    row: Row<T, V, O>,
    rows: Values<K, V>,
    waiting: Queue<K, T>,
}

impl<K: Key, T, V, O> Latest<K, T, V, O> {
    pub(crate) fn new(row: Row<T, V, O>) -> Self {
        Self { row, rows: Values::default(), waiting: Waiting::new(false) }
    }
}

impl<K: Key, T: Data, V: Data, O: Send + 'static> Operator for Latest<K, T, V, O> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Self { row, rows, waiting } = self;
        for Event { value: (key, update), .. } in turn.take::<(K, Update<V>)>(TABLE) {
            update.apply_to(rows, &key);
        }
        let table = turn.inputs[TABLE].frontier;
        let is_current = table.idle || table.has_ended();

        let look_up = |(key, event): (Option<K>, Event<T>)| {
            event.filter_map(|record| row(record, key.and_then(|key| rows.get(&key))))
        };
        let at_once = turn.take(STREAM).into_iter().filter_map(|event| queue(waiting, event, !is_current));
        let mut results: Vec<_> = at_once.filter_map(look_up).collect();
        let due = std::iter::from_fn(|| dequeue(waiting, |_| is_current)).take(RESULTS_PER_TURN);
        results.extend(due.filter_map(look_up));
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
        vec![self.rows.table(), &mut self.waiting]
    }
}
