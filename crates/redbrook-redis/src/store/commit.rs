use redbrook_client::Command;
use redbrook_core::store::{Commit, Token};

use super::scripts::{COMMIT, COMMIT_FROM_SOURCE};
use crate::keys::TaskKeys;

/// The call of `commit.lua`, which describes the arguments.
pub(super) fn command(keys: &TaskKeys, token: Token, commit: &Commit) -> Command {
    let script = if commit.from_source { &COMMIT_FROM_SOURCE } else { &COMMIT };
    let changes_blobs = !commit.added.is_empty() || !commit.removed.is_empty();
    let mut command = script.command().keys(keys.fixed()).keys(changes_blobs.then(|| keys.blobs())).arg((
        token.to_string(),
        commit.epoch,
        commit.epoch.saturating_sub(1),
        &commit.progress[..],
    ));

    command.push_arg(usize::from(!commit.output.is_empty()));
    if !commit.output.is_empty() {
        command.push_payload(commit.output.iter().cloned());
    }
    command.push_arg(commit.consumed.len() * 3);
    for batch in &commit.consumed {
        command.push_arg((format!("{}-{}", batch.id.0, batch.id.1), batch.producer.to_string(), batch.size));
    }
    command.push_arg(commit.dead_letters.len());
    commit.dead_letters.iter().for_each(|letter| command.push_arg(&letter[..]));
    command.push_arg(commit.replayed.len());
    commit.replayed.iter().for_each(|id| command.push_arg(id.to_string()));
    if changes_blobs {
        command.push_arg(commit.added.len() * 2);
        for blob in &commit.added {
            command.push_arg(&blob.name);
            command.push_payload([blob.bytes.clone()]);
        }
        command.push_arg((commit.removed.len(), &commit.removed));
    }
    command
}
