//! SQL queries, from their text onto the [`Plan`].
//!
//! A query is parsed, and bound to a tree of relations in which every name is resolved.
//! Rewrites turn subqueries into joins and move conditions to where they belong. That tree is then
//! emitted as nodes of the plan, whose order no later rewrite may change.
//!
//! The `span` of a [`Problem`] from here is a range of the query's text.

mod bind;
mod columns;
mod emit;
mod from_first;
mod mistake;
mod parse;
mod relation;
mod rewrite;
mod scalar;

use smol_str::SmolStr;

use self::bind::Binder;
use self::emit::Table;
use self::mistake::Result;
use crate::plan::{NodeId, Plan};
use crate::problem::Problem;

/// Syntax trees are walked by recursion, and a chain of operators is as deep as it is long. Only what is used is mapped.
const STACK_BYTES: usize = 256 << 20;

/// The tables that queries can read.
#[derive(Clone, Default)]
pub struct Catalog {
    tables: Vec<(SmolStr, Table)>,
}

/// One item of a query's outermost `order by`.
#[derive(Clone, Debug)]
pub struct SortField {
    /// A field that the rows have beside the query's own.
    pub field: SmolStr,
    pub is_descending: bool,
    pub nulls_first: bool,
}

/// A table that a query reads.
#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    pub name: String,
    /// Whether it is written in single quotes.
    pub is_path: bool,
}

impl Catalog {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(|(name, _)| name.as_str())
    }

    /// It takes the place of any table of that name.
    pub fn add_table(&mut self, name: &str, node: NodeId) {
        self.tables.retain(|(own, _)| own != name);
        self.tables.push((name.into(), Table::of(node)));
    }

    /// Adds a query's result as a table. It is computed once, however many read it.
    pub fn add_view(&mut self, name: &str, sql: &str, plan: &mut Plan) -> Result<(), Problem> {
        let (table, _) = self.query(sql, plan, false)?;
        self.tables.push((name.into(), table));
        Ok(())
    }

    /// Adds a query's nodes to the plan, and gives that of its result.
    pub fn bind(&self, sql: &str, plan: &mut Plan) -> Result<NodeId, Problem> {
        self.query(sql, plan, false).map(|(table, _)| table.node)
    }

    /// Like [`bind`](Self::bind), for someone who will put the final rows in order.
    pub fn bind_sorted(&self, sql: &str, plan: &mut Plan) -> Result<(NodeId, Vec<SortField>), Problem> {
        self.query(sql, plan, true).map(|(table, order)| (table.node, order))
    }

    fn query(&self, sql: &str, plan: &mut Plan, is_sorted: bool) -> Result<(Table, Vec<SortField>), Problem> {
        with_query(sql, |parsed| {
            let mut binder = Binder::new(self, plan, &parsed.mentions);
            let mut bound = binder.query(&parsed.query, None)?;
            let order = if is_sorted { bound.add_sort_fields() } else { Vec::new() };
            Ok((binder.finish(bound)?, order))
        })
    }
}

/// The tables that a query names, each once, but for those that it defines itself.
pub fn tables_in(sql: &str) -> Result<Vec<TableName>, Problem> {
    with_query(sql, |parsed| Ok(parse::tables_in(&mut parsed.query)))
}

fn with_query<T>(sql: &str, work: impl FnOnce(&mut parse::Parsed) -> Result<T>) -> Result<T, Problem> {
    stacker::grow(STACK_BYTES, || parse::parse(sql).and_then(|mut parsed| work(&mut parsed)))
        .map_err(|mistake| mistake.placed_in(sql))
}
