use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::deadline;
use crate::command::{Nature, Slots};
use crate::{Address, Command, Error, Result, Timeouts};

/// What holds for all the commands of one call: where they go and how long they may take.
pub(crate) struct Plan<'a> {
    pub(crate) slots: Slots,
    pub(crate) node: Option<&'a Address>,
    pub(crate) deadline: Instant,
    /// A retry just before the deadline would only turn a certain "not sent" into an unknown outcome.
    pub(crate) last_retry: Instant,
    /// How long the server may stay silent.
    pub(crate) patience: Duration,
}

impl<'a> Plan<'a> {
    pub(crate) fn of(commands: &'a [Command], timeouts: &Timeouts, may_block: bool) -> Result<Self> {
        let (mut slots, mut node, mut own_timeout, mut blocked) = (Slots::None, None, None, Duration::ZERO);
        for command in commands {
            if let Nature::Blocking(time) | Nature::Wait(time) = command.nature()? {
                if !may_block {
                    return Err(Error::invalid_command(format!(
                        "{command:?} would hold up every other caller; send it through Client::dedicated"
                    )));
                }
                blocked = blocked.saturating_add(time);
            }
            if let Some(named) = &command.node
                && *node.get_or_insert(named) != named
            {
                return Err(Error::invalid_command("the commands of a pipeline name different nodes"));
            }
            slots = slots.and(command.slots);
            own_timeout = own_timeout.max(command.timeout);
        }
        let timeout = own_timeout.unwrap_or(timeouts.call.saturating_add(blocked));
        let patience = timeouts.response.saturating_add(blocked).max(own_timeout.unwrap_or_default());
        let now = Instant::now();
        let last_retry = deadline(now, timeout - timeout / 10);
        Ok(Self { slots, node, deadline: deadline(now, timeout), last_retry, patience })
    }
}
