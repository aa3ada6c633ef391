use std::marker::PhantomData;

use redbrook_core::Cause;

use super::{Context, Timer};

/// The logic of a [`process`](crate::KeyedStream::process) step.
///
/// One instance serves all keys and tasks, so whatever it remembers belongs in its declared state. A call that
/// returns an error leaves no trace: its changes to state and timers are undone, what it emitted is dropped, and
/// its record or timer is rejected.
pub trait Processor<K, T>: Send + Sync + 'static {
    /// What it emits.
    type Output: Send + 'static;

    /// Called for each record.
    fn on_record(&self, record: &T, cx: &mut Context<'_, K, Self::Output>) -> Result<(), Cause>;

    /// Called when a timer of the key is due. The default rejects the timer.
    fn on_timer(&self, timer: Timer, cx: &mut Context<'_, K, Self::Output>) -> Result<(), Cause> {
        no_timers(timer, cx)
    }
}

pub(crate) fn no_timers<K, U>(_: Timer, _: &mut Context<'_, K, U>) -> Result<(), Cause> {
    Err("a timer is due, and nothing handles it; implement `on_timer`, or use `each_with_timers`".into())
}

pub(crate) struct Closures<R, M, U> {
    on_record: R,
    on_timer: M,
    output: PhantomData<fn() -> U>,
}

impl<R, M, U> Closures<R, M, U> {
    pub(crate) fn new(on_record: R, on_timer: M) -> Self {
        Self { on_record, on_timer, output: PhantomData }
    }
}

impl<K, T, U: Send + 'static, R, M> Processor<K, T> for Closures<R, M, U>
where
    R: Fn(&T, &mut Context<'_, K, U>) -> Result<(), Cause> + Send + Sync + 'static,
    M: Fn(Timer, &mut Context<'_, K, U>) -> Result<(), Cause> + Send + Sync + 'static,
{
    type Output = U;

    fn on_record(&self, record: &T, cx: &mut Context<'_, K, U>) -> Result<(), Cause> {
        (self.on_record)(record, cx)
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context<'_, K, U>) -> Result<(), Cause> {
        (self.on_timer)(timer, cx)
    }
}
