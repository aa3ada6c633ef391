use std::any::Any;

use super::Context;
use super::handles::{Handle, copyable};
use super::schema::Schema;
use crate::event::Event;
use crate::operators::contract::Turn;

/// A further output of a process, from [`Declarations::side_output`](crate::process::Declarations::side_output).
pub struct SideOutput<S>(pub(crate) Handle<S>);

copyable!(SideOutput<S>);

impl<S: 'static> SideOutput<S> {
    /// Adds a record to it.
    pub fn emit<K, U>(self, cx: &mut Context<'_, K, U>, record: S) {
        let Some(index) = cx.scope.index(self.0) else { return };
        let buffer: &mut dyn Any = &mut *cx.outputs.sides[index].0;
        let buffer: &mut Vec<Event<S>> = buffer.downcast_mut().expect("a handle has the type of its buffer");
        buffer.push(cx.scope.moment.event.with(record));
    }
}

/// One turn's records for one output.
pub(crate) trait AnyBuffer: Any + Send {
    fn len(&self) -> usize;
    fn truncate(&mut self, len: usize);
    fn emit(&mut self, turn: &mut Turn<'_>, port: usize);
}

impl<S: Send + 'static> AnyBuffer for Vec<Event<S>> {
    fn len(&self) -> usize {
        self.len()
    }

    fn truncate(&mut self, len: usize) {
        self.truncate(len);
    }

    fn emit(&mut self, turn: &mut Turn<'_>, port: usize) {
        turn.emit(port, std::mem::take(self));
    }
}

/// What a process has emitted in this turn.
pub(super) struct Outputs<U> {
    pub main: Vec<Event<U>>,
    main_mark: usize,
    /// Each with its length at the mark.
    sides: Vec<(Box<dyn AnyBuffer>, usize)>,
}

impl<U: Send + 'static> Outputs<U> {
    pub(super) fn new(schema: &Schema) -> Self {
        Self { main: Vec::new(), main_mark: 0, sides: schema.buffers.iter().map(|new| (new(), 0)).collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.main.len() + self.sides.iter().map(|(buffer, _)| buffer.len()).sum::<usize>()
    }

    pub(super) fn mark(&mut self) {
        self.main_mark = self.main.len();
        self.sides.iter_mut().for_each(|(buffer, mark)| *mark = buffer.len());
    }

    /// Drops what came after the mark.
    pub(super) fn roll_back(&mut self) {
        self.main.truncate(self.main_mark);
        self.sides.iter_mut().for_each(|(buffer, mark)| buffer.truncate(*mark));
    }

    pub(super) fn emit(&mut self, turn: &mut Turn<'_>) {
        self.main.emit(turn, 0);
        (1..).zip(&mut self.sides).for_each(|(port, (buffer, _))| buffer.emit(turn, port));
    }
}
