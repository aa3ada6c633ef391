//! Reading a job file's YAML into typed models, with a place for every mistake.
//!
//! The text is parsed to a tree, variables are filled into the tree's scalars, and the models are
//! deserialised from the tree. So a variable cannot change the structure, and may stand for a number.

mod credentials;
mod de;
mod model;
mod node;
mod schema;
pub(crate) mod variables;
mod write;

pub(crate) use self::credentials::Credentials;
pub(crate) use self::model::{Entries, JsonText, OneOf, OneOrMany, Spanned};
pub(crate) use self::node::{LARGEST_FILE, Node};
pub(crate) use self::schema::{described_as, schema_of};
pub(crate) use self::variables::{SECRET, Variables, variable_of_secret};
pub(crate) use self::write::{block, key, quote};
