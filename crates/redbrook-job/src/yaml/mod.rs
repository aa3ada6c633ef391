//! Reading a job file's YAML into typed models, with a place for every mistake.
//!
//! The text is parsed to a tree, variables are filled into the tree's scalars, and the models are
//! deserialised from the tree. So a variable cannot change the structure, and may stand for a number.

mod de;
mod model;
mod node;
mod variables;

pub(crate) use self::model::{Entries, JsonText, OneOf, OneOrMany, Spanned};
pub(crate) use self::node::Node;
pub(crate) use self::variables::Variables;
