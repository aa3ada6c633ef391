//! `lookup`: adds a table's row to each record.

use redbrook_sql::plan::{EventTime, Lookup, NodeId, Op, Properties};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::pairing::{self, Match};
use crate::bind::{Binder, require_time};
use crate::yaml::Spanned;
use crate::{source, step};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    table: Spanned<TableModel>,
    r#as: Spanned<SmolStr>,
    r#match: Match,
    #[serde(default)]
    kind: Kind,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
struct TableModel {
    source: source::Model,
    #[serde(default)]
    steps: Vec<step::Model>,
    changes: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "kind of lookup", rename_all = "snake_case")]
enum Kind {
    #[default]
    Left,
    Inner,
}

/// Also gives the node of its table.
pub(super) fn bind(model: Model, input: &Properties, binder: &mut Binder) -> Result<(Op, NodeId), Problem> {
    let Model { table, r#as, r#match, kind } = model;
    let (table, rows, changes) = table.try_map(|model| {
        let table = binder.pipeline(model.source, model.steps, Some(&r#as))?;
        let output @ Properties { schema, time, .. } = binder.output(table);
        if output.changes() && model.changes.is_some() {
            return Err(Problem::new(
                "the table's source has `changes` and a `key`, so it gives rows already",
            )
            .help("remove `changes` from `table`, and keep it on the source"));
        }
        if *time != EventTime::None {
            require_time(input, "a lookup in a table with `time`")?;
        }
        let changes = model.changes.unwrap_or(schema.is_of_changes());
        Ok((table, if changes { Lookup::rows_of_changes(schema)? } else { (**schema).clone() }, changes))
    })?;
    let pairing = pairing::bind(&r#match, &r#as, &input.schema, rows, binder.plan().new_nesting())?;
    Ok((Op::Lookup(Lookup { pairing, keeps_unmatched: matches!(kind, Kind::Left), changes }), table))
}
