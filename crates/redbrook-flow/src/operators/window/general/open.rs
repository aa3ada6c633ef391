//! The windows that are open, and what happens to one of them.

use std::sync::Arc;

use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Due, EntryOf, Firing, Rules, TICK};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Stamp;
use crate::operators::window::trigger::{Action, Trigger};
use crate::operators::window::windows::Cut;
use crate::operators::window::{Span, Timing, Windowed};
use crate::state::{Accumulators, Sorted, Table, Timers};
use crate::ttl::TimeDomain;

/// A window's id is the span that it was opened with, so a session grows without moving in the store.
pub(super) struct OpenWindows<K, T, A: Aggregate<T>, G: Trigger<T>> {
    pub rules: Arc<Rules<A, G>>,
    pub windows: Sorted<K, Span, Window<G::State>>,
    pub accumulators: Accumulators<K, Span, T, A>,
    by_watermark: Timers<K, Due>,
    by_clock: Timers<K, Due>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Window<S> {
    pub span: Span,
    pub records: u64,
    /// The number of results that it has given.
    pub rows: u64,
    /// Of the record that was added last.
    latest: Stamp,
    /// The time of its [`Due::End`], unless it has ended. A session may have grown past it.
    ends: Option<Timestamp>,
    alarm: Option<Timestamp>,
    pub trigger: S,
}

impl<K: Key, T: 'static, A: Aggregate<T>, G: Trigger<T>> OpenWindows<K, T, A, G> {
    pub(super) fn new(rules: Arc<Rules<A, G>>) -> Self {
        Self {
            windows: Sorted::default(),
            accumulators: Accumulators::new(rules.aggregate.clone()),
            by_watermark: Timers::default(),
            by_clock: Timers::default(),
            rules,
        }
    }

    pub(super) fn timers(&mut self, clock: TimeDomain) -> &mut Timers<K, Due> {
        match clock {
            TimeDomain::Event => &mut self.by_watermark,
            TimeDomain::Processing => &mut self.by_clock,
        }
    }

    pub(super) fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.windows, &mut self.accumulators, &mut self.by_watermark, &mut self.by_clock]
    }

    /// Adds a record to windows that have not ended. `now` is by the trigger's clock.
    pub(super) fn add(
        &mut self,
        firing: &mut Firing<K, A::Output>,
        key: &K,
        stamp: Stamp,
        entry: &EntryOf<T, A, G>,
        now: Timestamp,
    ) -> Result<()> {
        for &span in &entry.windows {
            let id =
                if matches!(self.rules.cut, Cut::Sessions(_)) { self.join_sessions(key, span) } else { span };
            if !self.is_open(key, id) {
                let ends = self.closing_time(span);
                self.timers(self.rules.clock).set(ends, key.clone(), Due::End(id));
                self.windows.insert(key.clone(), id, Window::new(span, stamp, Some(ends)));
            }
            self.accumulators.merge(key, &id, &entry.accumulator);
            let Some(window) = self.windows.get_mut(key, &id) else { continue };
            (window.records, window.latest) = (window.records + entry.records, stamp);
            let is_full = matches!(self.rules.cut, Cut::Count(full) if window.records >= full);
            let mut action = Action::Wait;
            if let (Some(trigger), Some((signal,))) = (&self.rules.trigger, &entry.signal) {
                action = trigger.on_record(&mut window.trigger, signal, now);
                let alarm = trigger.alarm(&window.trigger);
                let replaced = std::mem::replace(&mut window.alarm, alarm);
                self.move_alarm(key, id, replaced, alarm);
            }
            self.obey(firing, key, id, if is_full { Action::Close } else { action })?;
        }
        Ok(())
    }

    /// Adds a record to a window that has ended, and gives the new result.
    pub(super) fn update(
        &mut self,
        firing: &mut Firing<K, A::Output>,
        key: &K,
        stamp: Stamp,
        entry: &EntryOf<T, A, G>,
    ) -> Result<()> {
        for &id in &entry.windows {
            if !self.is_open(key, id) {
                self.windows.insert(key.clone(), id, Window::new(id, stamp, None));
                self.await_expiry(key, id);
            }
            self.accumulators.merge(key, &id, &entry.accumulator);
            self.give(firing, key, id, Timing::Update)?;
        }
        Ok(())
    }

    /// Acts on a window's [`Due::End`], which was set for `time`.
    pub(super) fn end(
        &mut self,
        firing: &mut Firing<K, A::Output>,
        key: &K,
        id: Span,
        time: Timestamp,
    ) -> Result<()> {
        let Some(span) = self.window(key, id).map(|window| window.span) else { return Ok(()) };
        let ends = Some(self.closing_time(span)).filter(|&ends| ends > time);
        let Some(window) = self.windows.get_mut(key, &id) else { return Ok(()) };
        window.ends = ends;
        if let Some(ends) = ends {
            // Moving a session's timer only now costs less than moving it with each record.
            self.timers(self.rules.clock).set(ends, key.clone(), Due::End(id));
            return Ok(());
        }
        if self.rules.lateness.is_zero() {
            return self.obey(firing, key, id, Action::Close);
        }
        let alarm = window.alarm.take();
        self.move_alarm(key, id, alarm, None);
        self.await_expiry(key, id);
        self.give(firing, key, id, Timing::OnTime)
    }

    pub(super) fn ring(&mut self, firing: &mut Firing<K, A::Output>, key: &K, id: Span) -> Result<()> {
        let (Some(trigger), Some(window)) = (&self.rules.trigger, self.windows.get_mut(key, &id)) else {
            return Ok(());
        };
        window.alarm = None;
        let action = trigger.on_alarm(&mut window.trigger);
        self.obey(firing, key, id, action)
    }

    /// Takes a window out of the state, with its timers.
    pub(super) fn forget(&mut self, key: &K, id: Span) -> Option<(Window<G::State>, A::Accumulator)> {
        let window = self.windows.remove(key, &id)?;
        if let Some(ends) = window.ends {
            self.timers(self.rules.clock).cancel(ends, key.clone(), Due::End(id));
        }
        self.move_alarm(key, id, window.alarm, None);
        Some((window, self.accumulators.remove(key, &id)?))
    }

    fn window(&self, key: &K, id: Span) -> Option<&Window<G::State>> {
        self.windows.of(key)?.get(&id)
    }

    fn is_open(&self, key: &K, id: Span) -> bool {
        self.window(key, id).is_some()
    }

    /// A record at a session's very end still joins it, so it closes just after.
    fn closing_time(&self, span: Span) -> Timestamp {
        if matches!(self.rules.cut, Cut::Sessions(_)) { span.end() + TICK } else { span.end() }
    }

    fn await_expiry(&mut self, key: &K, id: Span) {
        self.by_watermark.set(id.end() + self.rules.lateness, key.clone(), Due::Expiry(id));
    }

    fn move_alarm(&mut self, key: &K, id: Span, from: Option<Timestamp>, to: Option<Timestamp>) {
        let Some(clock) = self.rules.trigger.as_ref().filter(|_| from != to).map(G::clock) else { return };
        if let Some(from) = from {
            self.timers(clock).cancel(from, key.clone(), Due::Alarm(id));
        }
        if let Some(to) = to {
            self.timers(clock).set(to, key.clone(), Due::Alarm(id));
        }
    }

    fn obey(&mut self, firing: &mut Firing<K, A::Output>, key: &K, id: Span, action: Action) -> Result<()> {
        match action {
            Action::Wait => Ok(()),
            Action::Fire => self.give(firing, key, id, Timing::Early),
            Action::Close => {
                self.give(firing, key, id, Timing::OnTime)?;
                self.forget(key, id);
                Ok(())
            }
        }
    }

    fn give(&mut self, firing: &mut Firing<K, A::Output>, key: &K, id: Span, timing: Timing) -> Result<()> {
        let found = self.windows.get_mut(key, &id).zip(self.accumulators.get(key, &id));
        let Some((window, accumulator)) = found else { return Ok(()) };
        // Each result comes after those that it replaces, for a later step that takes the last.
        let stamp = if self.rules.cut.has_bounds() {
            let first = firing.rows.stamp(key, window.span)?;
            Stamp { position: first.position.saturating_add(window.rows), ..first }
        } else {
            window.latest
        };
        window.rows += 1;
        let row = Windowed { timing, ..Windowed::on_time(key.clone(), window.span, accumulator) };
        firing.rows.push(firing.turn, &*self.rules.aggregate, stamp, row)
    }
}

impl<S: Default> Window<S> {
    fn new(span: Span, latest: Stamp, ends: Option<Timestamp>) -> Self {
        Self { span, records: 0, rows: 0, latest, ends, alarm: None, trigger: S::default() }
    }
}
