//! What must hold for any messages from `pgoutput`.

use std::collections::VecDeque;

use super::pgoutput::Decoder;
use crate::database::changes::contract::Entry;

/// Decodes messages up to the first malformed one, and writes each change as JSON.
pub fn pgoutput<'a>(messages: impl Iterator<Item = &'a [u8]>) {
    let (mut decoder, mut entries) = (Decoder::default(), VecDeque::new());
    messages.take_while(|message| decoder.decode(message, &mut entries).is_ok()).for_each(drop);
    for entry in entries {
        if let Entry::Change { change: Ok(change), .. } = entry {
            drop(serde_json::to_vec(&change));
        }
    }
}
