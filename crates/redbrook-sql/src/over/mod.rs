//! Window functions: what each gives for a row, from the rows around it.

use std::fmt;

use sqlparser::ast::{Function, WindowFrame};

use crate::plan::Order;
use crate::problem::Problem;
use crate::schema::{FieldSet, Schema, Type};

/// One window function, with its frame.
#[derive(Clone)]
pub(crate) struct OverCall {
    text: String,
    ty: Type,
}

impl OverCall {
    /// `call` has no `over`, and its names are fields of `input`. `text` is how it is shown.
    pub(crate) fn compile(
        text: &str,
        _call: &Function,
        _frame: Option<&WindowFrame>,
        _order: &[Order],
        _input: &Schema,
    ) -> Result<Self, Problem> {
        Ok(Self { text: text.into(), ty: Type::Any })
    }

    pub(crate) fn ty(&self) -> &Type {
        &self.ty
    }

    pub(crate) fn reads(&self) -> FieldSet {
        FieldSet::default()
    }

    /// Whether a row's result can depend on rows that come after it and its peers.
    pub(crate) fn looks_ahead(&self) -> bool {
        false
    }
}

impl fmt::Display for OverCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
