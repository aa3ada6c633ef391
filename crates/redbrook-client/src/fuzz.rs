//! What must hold for any bytes from a server.

use crate::resp::{Cursor, Framer, to_value};

/// The first reply in `bytes`, which must be the same whether they arrive at once or one by one.
pub fn reply(bytes: &[u8]) -> Option<&[u8]> {
    const LIMIT: usize = 1 << 20;
    let at_once = Framer::new(LIMIT).advance(bytes).ok().flatten();
    let mut framer = Framer::new(LIMIT);
    let one_by_one = (1..=bytes.len()).find_map(|length| framer.advance(&bytes[..length]).transpose());
    assert_eq!(at_once, one_by_one.and_then(Result::ok));

    let reply = &bytes[..at_once?];
    let mut cursor = Cursor::new(reply);
    assert!(cursor.skip().is_ok() && cursor.rest().is_empty());
    drop(to_value(reply));
    Some(reply)
}
