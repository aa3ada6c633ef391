//! Looks records up in a table as it stood at their event times.

use redbrook_core::{Result, Timestamp};

use super::{Row, Rows, STREAM, TABLE, Waiting, dequeue, queue};
use crate::data::{Data, Key};
use crate::event::Event;
use crate::frontier::has_passed;
use crate::operators::contract::{Operator, Quota, Scale, Turn};
use crate::state::{Queue, Table};

pub(crate) struct AsOf<K, T, R: Rows<K>, O> {
    row: Row<T, R::Row, O>,
    rows: R,
    scale: Scale,
    waiting: Waiting<K, T>,
}

impl<K: Key, T: Data, R: Rows<K>, O> AsOf<K, T, R, O> {
    pub(crate) fn new(rows: R, row: Row<T, R::Row, O>) -> Self {
        Self { row, rows, scale: Scale::default(), waiting: Queue::by_time() }
    }

    fn look_up(&self, key: Option<&K>, event: Event<T>, quota: &mut Quota) -> Option<Event<O>> {
        let found = key.and_then(|key| self.rows.at(key, event.stamp.time));
        quota.spend(self.scale.weigh(&found));
        event.filter_map(|record| (self.row)(record, found))
    }
}

impl<K: Key, T: Data, R: Rows<K>, O: Send + 'static> Operator for AsOf<K, T, R, O> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for Event { stamp, value: (key, change), .. } in turn.take::<(K, R::Change)>(TABLE) {
            // If the stream went ahead while the table was idle, the change still counts for the records to come.
            self.scale.note(&change);
            self.rows.apply(key, stamp, change);
        }
        // The stream's own delay holds nothing up, unless the table is idle and goes by the stream's time.
        let known_until = turn.inputs[TABLE].frontier.watermark.max(turn.watermark);
        let is_known = |time| has_passed(known_until, time);

        let arrived = turn.take::<(Option<(K,)>, T)>(STREAM);
        let (mut quota, mut results) = (Quota::new(turn, arrived.len()), Vec::new());
        for event in arrived {
            let time = event.stamp.time;
            if time < turn.previous_watermark {
                turn.late(event.stamp, &event.value.1, turn.previous_watermark)?;
            } else if let Some((key, event)) =
                queue(&mut self.waiting, event, !is_known(time) || quota.is_spent())
            {
                results.extend(self.look_up(key.as_ref(), event, &mut quota));
            }
        }
        while let Some((key, event)) = dequeue(&mut self.waiting, |time| is_known(time) && !quota.is_spent())
        {
            results.extend(self.look_up(key.as_ref(), event, &mut quota));
        }
        turn.emit(0, results);
        if let Some(time) = self.waiting.first_time().filter(|&time| is_known(time)) {
            turn.unfinished(time);
            return Ok(());
        }

        // Whatever still waits is at or after the watermark, like all that is to come.
        let watermark = turn.watermark.min(turn.inputs[TABLE].frontier.watermark);
        if !self.rows.forget_some(watermark)
            || (turn.requests.frontier.has_ended() && !self.rows.clear_some())
        {
            turn.unfinished(Timestamp::MAX);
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
