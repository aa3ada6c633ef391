use redbrook_client::Command;
use redbrook_core::store::{Commit, Token};

use super::scripts::{COMMIT, COMMIT_FROM_SOURCE};
use crate::keys::TaskKeys;

/// The call of `commit.lua`, which describes the arguments.
pub(super) fn command(keys: &TaskKeys, token: Token, commit: &Commit) -> Command {
    let script = if commit.from_source { &COMMIT_FROM_SOURCE } else { &COMMIT };
    let mut command = script
        .command()
        .keys(keys.fixed())
        .keys(commit.state.iter().map(|changes| keys.state(&changes.step)))
        .arg((token.to_string(), commit.epoch, commit.epoch.saturating_sub(1), &commit.progress[..]));
    commit.state.iter().for_each(|changes| command.push_arg(&changes.step));

    push_list(&mut command, commit.output.as_slice());
    command.push_arg(commit.consumed.len() * 3);
    for batch in &commit.consumed {
        command.push_arg((format!("{}-{}", batch.id.0, batch.id.1), batch.producer.to_string(), batch.size));
    }
    push_list(&mut command, &commit.dead_letters);
    command.push_arg(commit.replayed.len());
    commit.replayed.iter().for_each(|id| command.push_arg(id.to_string()));
    for changes in &commit.state {
        command.push_arg(changes.set.len() * 2);
        changes.set.iter().for_each(|(field, value)| command.push_arg((&field[..], &value[..])));
        push_list(&mut command, &changes.removed);
    }
    command
}

fn push_list(command: &mut Command, items: &[bytes::Bytes]) {
    command.push_arg(items.len());
    items.iter().for_each(|item| command.push_arg(&item[..]));
}
