//! What the sinks that keep rows by key have in common: which edit each record stands for.

mod changing;

use std::sync::Arc;

use redbrook_core::Edit;
use redbrook_core::edit::{self, Action, UNCHANGED};
use redbrook_flow::Stream;
use redbrook_sql::expr::{Expression, Want};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{ChangeEvent, Fault, Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::changing::{Changes, Changing};
use super::template::Template;
use super::{Input, Output};
use crate::Context;
use crate::yaml::Spanned;

/// The options that each of those sinks has.
pub(super) struct Model<'a> {
    /// The key, the table or the index.
    pub(super) target: &'a Spanned<String>,
    /// The fields that identify a row there.
    pub(super) key: &'a [Spanned<SmolStr>],
    pub(super) fields: &'a [Spanned<SmolStr>],
    pub(super) changes: Option<bool>,
    pub(super) delete: Option<&'a Spanned<String>>,
    pub(super) on_truncate: Option<OnTruncate>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
pub(super) enum OnTruncate {
    Clear,
    Skip,
}

pub(super) struct Edits {
    name: String,
    target: Option<Template>,
    key: Vec<SmolStr>,
    /// The fields of a row that decide where it is kept.
    identity: Vec<SmolStr>,
    /// Empty for all.
    fields: Vec<SmolStr>,
    /// A field that must be a number.
    number: Option<SmolStr>,
    /// Whether a row that is put leaves the fields that it lacks as they were.
    keeps_other_fields: bool,
    /// Whether the records are change events.
    pub(super) are_changes: bool,
    delete: Option<Expression>,
    required: FieldSet,
    pub(super) on_truncate: edit::OnTruncate,
    picks_tables: bool,
    is_named_by_table: bool,
    /// Whether the names come from the job file and from a database's catalogue, and none from a record's text.
    #[cfg(any(feature = "elasticsearch", feature = "postgres"))]
    pub(super) has_trusted_names: bool,
}

pub(super) type Row = Arc<Record>;

/// A sink that keeps rows by key.
pub(super) trait Keeper: Send + Sync {
    fn edits(&self) -> &Arc<Edits>;

    fn write_edits(&self, edits: Stream<Edit<Row>>, context: &Context) -> Result<(), Problem>;
}

impl<K: Keeper> Output for K {
    fn required(&self) -> FieldSet {
        self.edits().required.clone()
    }

    fn place(&self) -> Option<String> {
        let Edits { name, key, fields, .. } = &**self.edits();
        Some(format!("{name}\n{}\n{}", key.join("\t"), fields.join("\t")))
    }

    fn write(&self, records: Stream<Record>, context: &Context) -> Result<(), Problem> {
        let edits = Arc::clone(self.edits());
        self.write_edits(records.try_flat_map(move |record| edits.edits(record)), context)
    }

    fn write_changes(&self, changes: Changes, changing: &Changing, context: &Context) -> Result<(), Problem> {
        self.write_edits(self.edits().of_changes(changes, changing), context)
    }
}

impl Edits {
    pub(super) fn compile(
        Model { target, key, fields, changes, delete, on_truncate }: Model<'_>,
        Input { schema, picks_tables, changing }: Input<'_>,
    ) -> Result<Self, Problem> {
        let schema = schema.ok_or_else(super::no_rejects)?;
        if target.is_empty() {
            return Err(target.problem("the name is empty"));
        }
        let options = [
            ("changes", changes.is_some()),
            ("delete", delete.is_some()),
            ("on_truncate", on_truncate.is_some()),
        ];
        if let Some((name, _)) = options.iter().find(|(_, is_set)| *is_set && changing.is_some()) {
            let cause =
                format!("`{name}` is for records that stand for edits, and this result changes by itself");
            return Err(Problem::new(cause).help("remove it; a row that leaves the result leaves the sink"));
        }
        let template = target.check(|text| Template::parse(text))?;
        let are_changes = changes.unwrap_or(schema.is_of_changes() && changing.is_none());
        let mut names: Vec<_> = key.iter().chain(fields).map(|name| (**name).clone()).collect();
        if are_changes {
            names = ["op", "before", "after"].map(SmolStr::new).into();
            names.iter().try_for_each(|name| schema.field(name).map(drop))?;
        } else {
            key.iter().chain(fields).try_for_each(|name| name.check(|name| schema.field(name).map(drop)))?;
            template.paths().try_for_each(|path| target.check(|_| schema.field(&path[0]).map(drop)))?;
            names.extend(template.paths().map(|path| path[0].clone()));
        }
        let delete = delete
            .map(|text| text.check(|text| Expression::compile(text, schema)?.expect(Want::Bool)))
            .transpose()?;
        let required =
            delete.iter().map(Expression::reads).fold(FieldSet::whole().with(&names), FieldSet::union);
        let kept = key.iter().filter(|_| !fields.is_empty()).chain(fields).map(|name| (**name).clone());
        let is_plain = template.paths().next().is_none() && !target.contains(['{', '}']);
        let routing = template
            .paths()
            .filter(|path| !are_changes || !matches!(path, [first, _, ..] if first == "source"));
        let is_named_by_table = template.paths().any(|path| path == ["source", "table"]);
        #[cfg(any(feature = "elasticsearch", feature = "postgres"))]
        let has_trusted_names = template.paths().all(|path| schema.is_of_changes() && path[0] == "source");
        Ok(Self {
            #[cfg(any(feature = "elasticsearch", feature = "postgres"))]
            has_trusted_names,
            identity: key.iter().map(|name| &**name).chain(routing.map(|path| &path[0])).cloned().collect(),
            name: target.to_string(),
            target: (!is_plain).then_some(template),
            key: key.iter().map(|name| (**name).clone()).collect(),
            fields: kept.collect(),
            number: None,
            keeps_other_fields: false,
            are_changes,
            delete,
            required,
            on_truncate: match on_truncate {
                None => edit::OnTruncate::Check,
                Some(OnTruncate::Clear) => edit::OnTruncate::Clear,
                Some(OnTruncate::Skip) => edit::OnTruncate::Skip,
            },
            picks_tables,
            is_named_by_table,
        })
    }

    /// For targets that are tables, of which no record's text may change the schema.
    #[cfg(feature = "postgres")]
    pub(super) fn in_schema(self, default: &str) -> Self {
        Self { target: self.target.map(|target| target.in_schema(default)), keeps_other_fields: true, ..self }
    }

    pub(super) fn requiring_number(self, field: &SmolStr) -> Self {
        Self { number: Some(field.clone()), ..self }
    }

    /// Whether records say where they go.
    pub(super) fn are_routed(&self) -> bool {
        self.target.is_some()
    }

    /// Whether they can be more than new rows.
    #[cfg(any(feature = "elasticsearch", feature = "postgres"))]
    pub(super) fn need_a_key(&self) -> bool {
        self.are_changes || self.delete.is_some()
    }

    fn edits(&self, record: &Record) -> Result<impl Iterator<Item = Edit<Row>> + use<>, Fault> {
        let mut leaving = None;
        let mut action = match self.are_changes.then(|| ChangeEvent::of(record)).transpose()? {
            None => Action::Put(Arc::new(record.clone())),
            Some(ChangeEvent::Insert(after)) => Action::Put(after.clone()),
            Some(ChangeEvent::Update { before: Some(before), after }) if self.has_moved(before, after) => {
                leaving = Some(self.edit(Action::Delete(before.clone()), record)?);
                Action::Put(after.clone())
            }
            // It counts as a patch until it is known to have the whole row.
            Some(ChangeEvent::Update { after, .. }) => Action::Patch(after.clone()),
            Some(ChangeEvent::Delete(before)) => {
                Action::Delete(before.ok_or("field `before`: expected a row, found null")?.clone())
            }
            Some(ChangeEvent::Truncate) => Action::Clear,
        };
        if let (Some(row), Some(delete)) = (action.row(), &self.delete)
            && delete.holds(record)?
        {
            action = Action::Delete(row.clone());
        }
        let is_skipped = matches!(action, Action::Clear) && self.on_truncate == edit::OnTruncate::Skip;
        Ok(leaving.into_iter().chain((!is_skipped).then(|| self.edit(action, record)).transpose()?))
    }

    /// The most rows that the target of a truncate can hold if they all come from its table.
    fn rows_of(&self, truncate: &Record) -> Option<u64> {
        let Value::Object(source) = truncate.get("source") else { return None };
        let count = |name| match source.get(name) {
            Value::Int(count) => u64::try_from(*count).ok(),
            _ => None,
        };
        // Other producers of changes do not say whether they follow other tables.
        let is_alone = source.get("table").is_null() || count("other_tables") == Some(0);
        match count("rows") {
            // The job has not seen all of the table's rows, so any row may be another writer's.
            None if count("other_tables").is_some() => Some(0),
            rows if is_alone || self.is_named_by_table => rows,
            Some(rows) if self.picks_tables => Some(rows),
            _ => Some(0),
        }
    }

    /// Whether an update has changed what the row is kept under, which need not be the table's key.
    fn has_moved(&self, before: &Record, after: &Record) -> bool {
        self.identity.iter().all(|name| !before.get(name).is_null())
            && self.identity.iter().any(|name| before.get(name) != after.get(name))
    }

    fn edit(&self, action: Action<Row>, record: &Record) -> Result<Edit<Row>, Fault> {
        let field = |path: &[SmolStr]| match (path, action.row()) {
            ([first, _, ..], _) if self.are_changes && first == "source" => record.get(first),
            (_, row) => row.map_or(&Value::Null, |row| row.get(&path[0])),
        };
        let target = match (self.target.as_ref().map(|target| target.fill(field)).transpose(), &action) {
            (Err(_), Action::Clear) => {
                let fault = "a truncate cannot be followed, since its rows have keys of their own";
                return Err(format!("{fault}; remove those keys"));
            }
            (target, _) => target?,
        };
        let mut edit = Edit::from(self.trimmed(action)?);
        edit.target = target;
        if matches!(edit.action, Action::Clear) {
            edit.at_most = self.rows_of(record);
        }
        Ok(edit)
    }

    /// With only the fields that are to be written, and whose values are known.
    fn trimmed(&self, action: Action<Row>) -> Result<Action<Row>, Fault> {
        let (Action::Put(row) | Action::Patch(row)) = &action else { return Ok(action) };
        let is_unchanged =
            |value: &Value| self.are_changes && matches!(value, Value::String(text) if text == UNCHANGED);
        // The names in a change's row cannot be checked before the job runs.
        let is_absent = |name: &&SmolStr| self.are_changes && row.iter().all(|(own, _)| own != *name);
        if let Some(name) = self.fields.iter().find(is_absent) {
            return Err(format!("the row has no `{name}`; check the sink's `fields`"));
        }
        let row = match &self.fields[..] {
            [] => row.clone(),
            names => Arc::new(names.iter().map(|name| (name.clone(), row.get(name).clone())).collect()),
        };
        let unknown = row.iter().find(|(_, value)| is_unchanged(value)).map(|(name, _)| name.clone());
        match (unknown, action) {
            (None, _) => Ok(Action::Put(row)),
            (Some(_), Action::Patch(_)) => Ok(Action::Patch(Arc::new(
                row.iter()
                    .filter(|(_, value)| !is_unchanged(value))
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .collect(),
            ))),
            (Some(name), _) => Err(format!(
                "the database did not log `{name}`; have it log whole rows (REPLICA IDENTITY FULL)"
            )),
        }
    }
}
