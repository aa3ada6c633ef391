//! Joins each row of a table to the row of another that it names.
//!
//! A left row subscribes to its foreign key, in the task that has that right row. The answers go to the task of the
//! left key, which keeps them by foreign key. So an answer for a key that the row has since left, which can
//! overtake the answer for its new one, is never taken for it.

pub(crate) mod publish;
pub(crate) mod resolve;
