//! What must hold for any reply to `XREAD`.

use crate::entries::{Bookmark, Entry, Pager};

/// Each entry that is accepted has all the fields that it announces, and is found again by its bookmark.
pub fn stream_reply(reply: &[u8]) {
    let mut pager = Pager::new(1_000);
    let Ok((count, mut cursor)) = pager.open(reply) else { return };
    assert!(count <= reply.len() && (1..=1_000).contains(&pager.count()));
    for Entry { id, fields } in (0..count).map_while(|_| Entry::read(&mut cursor).ok()) {
        assert_eq!(id.to_text().parse(), Ok(id));
        assert_eq!(fields.clone().count(), fields.len());
        assert!(Bookmark::of(&fields).open(reply).eq(fields));
    }
}
