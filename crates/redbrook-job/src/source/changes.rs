//! A source's `changes` and `key`: its records are change events, and it gives the rows that they leave.

use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Rest, Schema, Type};
use smol_str::SmolStr;

use super::{Common, Input};
use crate::yaml::Spanned;

/// The fields of the rows' key. There are none if the source has no `changes`.
pub(super) fn key(common: &Common, kind: &str) -> Result<Vec<SmolStr>, Problem> {
    if matches!(kind, "postgres_cdc" | "mysql_cdc") {
        let refusal = |key: &str| format!("`{kind}` takes no `{key}`");
        let of_changes = common.changes.as_ref().map(|flag| flag.problem(refusal("changes")));
        let problem = of_changes.or_else(|| Some(common.key.as_ref()?.problem(refusal("key"))));
        let help =
            "remove `changes` and `key`; its records are change events, which sinks and lookups follow";
        return problem.map_or(Ok(Vec::new()), |problem| Err(problem.help(help)));
    }
    let key = match (common.changes.as_ref().filter(|flag| ***flag), &common.key) {
        (None, None) => return Ok(Vec::new()),
        (Some(_), Some(key)) => key,
        (Some(flag), None) => {
            return Err(flag
                .problem("`changes` needs a `key`, to tell which row each event is about")
                .help("add the table's primary key, as in `key: [id]`"));
        }
        (None, Some(key)) => {
            return Err(key.problem("`key` is for a source of change events").help(
                "add `changes: true` if its records have `op`, `before` and `after`, or else remove `key`",
            ));
        }
    };
    let mut names = Vec::new();
    for name in &key.0 {
        if names.contains(&**name) {
            return Err(name.problem(format!("`key` has `{}` twice", **name)));
        }
        names.push(field_of_row(name)?);
    }
    if names.is_empty() {
        return Err(key
            .problem("`key` has no fields")
            .help("list the table's primary key, as in `key: [id]`"));
    }
    Ok(names)
}

/// Refuses a path into the event.
pub(super) fn field_of_row(name: &Spanned<SmolStr>) -> Result<SmolStr, Problem> {
    match name.split_once('.') {
        Some(("before" | "after", field)) => Err(name
            .problem("with `changes`, `key`, `fields` and `time` describe the row, and not the event")
            .help(format!("write `{field}`"))),
        _ => Ok((**name).clone()),
    }
}

/// What is known of the rows, before `fields` has its say.
pub(super) fn rows(input: &dyn Input, key: &[SmolStr]) -> Result<Schema, Problem> {
    if let Some(name) = input.metadata() {
        return Err(Problem::new(format!(
            "a source with `changes` gives a table's rows, which have no `{name}`"
        ))
        .help("remove `metadata`"));
    }
    let events = input.schema();
    if let Some(name) = ["op", "after"].into_iter().find(|name| events.field(name).is_err()) {
        return Err(Problem::new(format!(
            "the source has `changes: true`, and its records have no `{name}`"
        ))
        .help("change events have `op`, `before` and `after`; read them as JSON"));
    }
    let mut rows = Schema::new(Rest::Json);
    key.iter().for_each(|name| rows.set(name, Type::Any));
    Ok(rows)
}
