use redbrook_core::{Error, Result};
use wildmatch::WildMatch;

use super::session::{Listed, TableName};

/// The table in which the PostgreSQL sink keeps its markers. Following it would feed a job its own writes.
pub(crate) const MARKERS: &str = "redbrook_markers";

/// Which tables to read: patterns of `schema.table`, in which `*` and `?` are wildcards.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    default_schema: String,
    included: Vec<String>,
    excluded: Vec<String>,
}

impl Selection {
    pub(crate) fn new(default_schema: &str, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let none = Self { default_schema: default_schema.into(), included: Vec::new(), excluded: Vec::new() };
        Self { included: none.qualified(patterns), ..none }
    }

    pub(super) fn exclude(&mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) {
        self.excluded.extend(self.qualified(patterns));
    }

    fn qualified(&self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
        let qualify = |pattern: &str| match pattern.contains('.') || self.default_schema.is_empty() {
            true => pattern.to_owned(),
            false => format!("{}.{pattern}", self.default_schema),
        };
        patterns.into_iter().map(|pattern| qualify(pattern.as_ref())).collect()
    }

    pub(crate) fn has(&self, table: &TableName) -> bool {
        let name = table.to_string();
        let is_in =
            |patterns: &[String]| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(&name));
        is_in(&self.included) && !is_in(&self.excluded) && table.table != MARKERS
    }

    /// In the order of the patterns, so that a table can be copied before those that refer to it.
    pub(super) fn of(&self, tables: &[Listed]) -> Vec<Listed> {
        let mut chosen: Vec<_> = tables.iter().filter(|table| self.has(&table.name)).cloned().collect();
        chosen.sort_by_cached_key(|table| {
            self.included.iter().position(|pattern| WildMatch::new(pattern).matches(&table.name.to_string()))
        });
        chosen
    }

    /// Fails at a pattern that matches none of the `known` tables, which is likely a slip.
    pub(super) fn check<'a>(&self, known: impl Iterator<Item = &'a TableName> + Clone) -> Result<()> {
        const MOST_LISTED: usize = 20;
        let names = || known.clone().map(ToString::to_string);
        let is_idle = |pattern: &&String| !names().any(|name| WildMatch::new(pattern).matches(&name));
        if let Some(pattern) = self.included.iter().find(is_idle) {
            let mut names: Vec<_> = names().collect();
            names.sort_by_key(|name| !WildMatch::new_case_insensitive(pattern).matches(name));
            names.truncate(MOST_LISTED);
            return Err(Error::invalid(format!(
                "no table that this user can see matches {pattern:?}; write it as schema.table, in the case that the \
                 database has it, and see that the user may SELECT from it. Tables there include {names:?}"
            )));
        }
        match known.clone().any(|table| self.has(table)) {
            true => Ok(()),
            false => {
                Err(Error::invalid("no table is left to read; name one in `tables` that `exclude` does not"))
            }
        }
    }
}
