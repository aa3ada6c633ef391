//! A job file's `sources` and `views`, and the queries that read them.

use redbrook_sql::plan::NodeId;
use redbrook_sql::problem::{Problem, places_of};
use redbrook_sql::query::{Catalog, tables_in};
use smol_str::SmolStr;

use crate::bind::Binder;
use crate::source;
use crate::yaml::{Entries, Spanned};

pub(crate) type Sql = Spanned<String>;

impl Binder {
    /// A view may read those after it as well.
    pub(crate) fn tables(
        &mut self,
        sources: Entries<source::Model>,
        views: Entries<Sql>,
    ) -> Result<Catalog, Problem> {
        let names = Vec::from_iter(
            sources.0.iter().map(|(name, _)| name).chain(views.0.iter().map(|(name, _)| name)),
        );
        for (place, name) in names.iter().enumerate() {
            if names[..place].iter().any(|other| other.eq_ignore_ascii_case(name)) {
                return Err(name
                    .problem(format!("two tables have the name `{}`", ***name))
                    .help("rename one"));
            }
        }
        let mut catalog = Catalog::default();
        for (name, source) in sources.0 {
            let node = self.pipeline(source, Vec::new(), Some(&name))?;
            if self.output(node).schema.is_of_changes() {
                let problem = name.problem("a query cannot read a database's log");
                return Err(
                    problem.help("read its change events from a stream, with `changes: true` and `key`")
                );
            }
            catalog.add_table(&name, node);
        }
        let mut waiting = Vec::new();
        for (name, sql) in views.0 {
            waiting.push((placed(&sql, tables_in)?, name, sql));
        }
        while let Some((_, first, _)) = waiting.first() {
            let is_waiting =
                |table: &str| waiting.iter().any(|(_, name, _)| name.eq_ignore_ascii_case(table));
            let next =
                waiting.iter().position(|(read, ..)| !read.iter().any(|table| is_waiting(&table.name)));
            let (_, name, sql) = waiting.remove(next.ok_or_else(|| circular(first))?);
            placed(&sql, |sql| catalog.add_view(&name, sql, self.plan()))?;
        }
        Ok(catalog)
    }

    pub(crate) fn query(&mut self, sql: &Sql, catalog: &Catalog) -> Result<NodeId, Problem> {
        placed(sql, |sql| catalog.bind(sql, self.plan()))
    }
}

fn circular(view: &Spanned<SmolStr>) -> Problem {
    view.problem(format!("the view `{}` depends on views that read each other, or themselves", **view))
}

/// Moves a problem's place from the query to the file, where its lines are indented or its text is quoted.
fn placed<T>(sql: &Sql, bind: impl FnOnce(&str) -> Result<T, Problem>) -> Result<T, Problem> {
    sql.check(|sql| {
        bind(sql).map_err(|mut problem| {
            if let Some(span) = problem.span.take() {
                let word = &sql[span.clone()];
                problem.earlier = places_of(word, sql).take_while(|place| place.start < span.start).count();
                problem.word = Some(word.into());
            }
            problem
        })
    })
}
