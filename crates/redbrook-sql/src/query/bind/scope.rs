//! What a name can mean at one place in a query.

use smol_str::SmolStr;
use sqlparser::ast::{AccessExpr, Expr, Ident};

use super::Item;
use crate::problem::{Problem, one_of};
use crate::query::columns::{Columns, ScanId};
use crate::query::mistake::Result;
use crate::query::relation::Sort;
use crate::query::scalar::Column;
use crate::value::spelling::is_other_case;

/// The tables of one `from`.
#[derive(Default)]
pub(in crate::query) struct Scope<'a> {
    /// Each with its alias.
    pub(super) tables: Vec<(Option<SmolStr>, Vec<Item>)>,
    pub(super) merged: Vec<Merged>,
    /// That of its only table, if that is a subquery with an `order by`.
    pub(super) order: Vec<Sort>,
    pub(super) outer: Option<&'a Scope<'a>>,
}

/// A column that `using` names.
pub(super) struct Merged {
    pub name: SmolStr,
    pub column: Column,
    /// The left table's and the right one's.
    pub of: [Column; 2],
}

/// What a name leads to.
#[derive(Clone)]
pub(super) struct Found {
    target: Target,
    /// As its table spells it.
    pub name: SmolStr,
    /// Whether its table is known to have it, rather than able to.
    pub is_known: bool,
}

#[derive(Clone, Copy)]
enum Target {
    Column(Column),
    Field(ScanId),
    Member(Column),
}

pub(super) fn is_named(own: &str, name: &str) -> bool {
    own == name || is_other_case(own, name)
}

impl Found {
    pub(super) fn tree(&self, name: &Ident, columns: &mut Columns) -> Expr {
        match self.target {
            Target::Column(column) => column.at(name.span.start),
            Target::Field(scan) => columns.field(scan, &self.name).at(name.span.start),
            Target::Member(object) => Expr::CompoundFieldAccess {
                root: object.at(name.span.start).into(),
                access_chain: vec![AccessExpr::Dot(Expr::Identifier(name.clone()))],
            },
        }
    }
}

impl<'a> Scope<'a> {
    pub(super) fn of(alias: Option<SmolStr>, items: Vec<Item>, outer: Option<&'a Scope<'a>>) -> Self {
        Self { tables: vec![(alias, items)], outer, ..Self::default() }
    }

    pub(super) fn outwards(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }

    pub(super) fn table(&self, alias: &str) -> Option<&[Item]> {
        let mut tables = self.tables.iter();
        tables
            .find(|(own, _)| own.as_ref().is_some_and(|own| is_named(own, alias)))
            .map(|(_, items)| &items[..])
    }

    pub(super) fn aliases(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().filter_map(|(alias, _)| alias.as_deref())
    }

    /// What a bare name means in these tables, if any of them could have it.
    pub(super) fn find(&self, name: &Ident, columns: &Columns) -> Result<Option<Found>> {
        if let Some(merged) = self.merged.iter().rfind(|merged| is_named(&merged.name, &name.value)) {
            return Ok(Some(Found {
                target: Target::Column(merged.column),
                name: merged.name.clone(),
                is_known: true,
            }));
        }
        let mut found = Vec::new();
        for (alias, items) in &self.tables {
            found.extend(find_in(items, name, columns)?.map(|it| (alias, it)));
        }
        if found.iter().any(|(_, it)| it.is_known) {
            found.retain(|(_, it)| it.is_known);
        }
        if let [_, _, ..] = found[..] {
            let cause = match found[0].1.is_known {
                true => format!("several tables have `{}`", name.value),
                false => format!("several tables could have `{}`, and none is known to", name.value),
            };
            let names =
                found.iter().filter_map(|(alias, _)| Some(format!("{}.{}", alias.as_ref()?, name.value)));
            let names = Vec::from_iter(names);
            let help = match &Vec::from_iter(names.iter().map(String::as_str))[..] {
                [] => "give the tables aliases, and write one before it".into(),
                names => format!("write {}", one_of(names)),
            };
            return Err(Problem::new(cause).help(help).on(name));
        }
        Ok(found.pop().map(|(_, it)| it))
    }

    /// For a name that no table can have.
    pub(super) fn unknown(&self, name: &Ident) -> Problem {
        let items = self.outwards().flat_map(|scope| &scope.tables).flat_map(|(_, items)| items);
        unknown_in(items, name)
    }
}

pub(super) fn unknown_in<'a>(items: impl IntoIterator<Item = &'a Item>, name: &Ident) -> Problem {
    let names = items
        .into_iter()
        .filter_map(|item| if let Item::Named(name, _) = item { Some(&**name) } else { None });
    let problem = Problem::unknown("column", &name.value, names);
    match name.quote_style {
        Some('"') => problem.help("double quotes are for names; write text in single quotes"),
        _ => problem,
    }
}

/// What a name means in one table. An exact spelling goes before another letter case.
pub(super) fn find_in(items: &[Item], name: &Ident, columns: &Columns) -> Result<Option<Found>> {
    let known = |is_it: &dyn Fn(&str) -> bool| {
        items.iter().find_map(|item| {
            let (target, name) = match item {
                Item::Named(own, column) => (Target::Column(*column), is_it(own).then_some(own)?),
                Item::Fields(scan) => {
                    (Target::Field(*scan), columns.scan(*scan).schema.names().find(|it| is_it(it))?)
                }
                Item::Members(_, known) => {
                    let (own, column) = known.iter().find(|(own, _)| is_it(own))?;
                    (Target::Column(*column), own)
                }
            };
            Some(Found { target, name: name.clone(), is_known: true })
        })
    };
    if let found @ Some(_) =
        known(&|own| own == name.value).or_else(|| known(&|own| is_named(own, &name.value)))
    {
        return Ok(found);
    }
    let mut open = items.iter().filter_map(|item| match item {
        Item::Named(..) => None,
        Item::Fields(scan) => Some(Target::Field(*scan)),
        Item::Members(object, _) => Some(Target::Member(*object)),
    });
    match (open.next(), open.next()) {
        (Some(_), Some(_)) => {
            Err(Problem::new(format!("`{}` could come from several tables of a `*`", name.value))
                .help("name the columns in the subquery, in place of `*`")
                .on(name))
        }
        (only, _) => {
            Ok(only.map(|target| Found { target, name: name.value.as_str().into(), is_known: false }))
        }
    }
}
