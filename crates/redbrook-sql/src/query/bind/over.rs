//! Window functions, and the `window` clause.

use sqlparser::ast::{Expr, Ident, NamedWindowDefinition, NamedWindowExpr, WindowSpec, WindowType};

use super::Binder;
use super::scope::is_named;
use super::select::{Results, check_length, sort};
use crate::problem::Problem;
use crate::query::mistake::Result;
use crate::query::relation::{Operator, Partition, Relation, WindowCall};

/// Those that are no aggregates.
pub(super) const NAMES: [&str; 7] =
    ["row_number", "rank", "dense_rank", "lag", "lead", "first_value", "last_value"];

/// Puts the windows that it names in their places.
pub(super) fn spell_out(window: &mut WindowType, named: &[NamedWindowDefinition]) -> Result<()> {
    let spelt = match window {
        WindowType::NamedWindow(name) => definition(name, named)?,
        WindowType::WindowSpec(own) => extended(own, named)?,
    };
    *window = WindowType::WindowSpec(spelt);
    Ok(())
}

/// A definition can name only those before it, so none leads back to itself.
fn definition(name: &Ident, named: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let unknown =
        || Problem::unknown("window", &name.value, named.iter().map(|it| it.0.value.as_str())).on(name);
    let place = named.iter().position(|it| is_named(&it.0.value, &name.value)).ok_or_else(unknown)?;
    match &named[place].1 {
        NamedWindowExpr::NamedWindow(other) => definition(other, &named[..place]),
        NamedWindowExpr::WindowSpec(own) => extended(own, &named[..place]),
    }
}

fn extended(own: &WindowSpec, named: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &own.window_name else { return Ok(own.clone()) };
    let base = definition(name, named)?;
    if !own.partition_by.is_empty()
        || (!own.order_by.is_empty() && !base.order_by.is_empty())
        || (own.window_frame.is_some() && base.window_frame.is_some())
    {
        return Err(Problem::new(format!(
            "this can only add an order or a frame that `{}` lacks",
            name.value
        ))
        .on(name));
    }
    let order_by = [&base.order_by[..], &own.order_by].concat();
    Ok(WindowSpec { order_by, window_frame: own.window_frame.clone().or(base.window_frame.clone()), ..base })
}

impl Binder<'_> {
    /// Adds a column for each window function in `results`, which then read those. Calls that sort alike go together.
    pub(super) fn over(&mut self, relation: Relation, results: &mut Results) -> Result<Relation> {
        let mut all = Vec::<(Partition, Vec<WindowCall>)>::new();
        for value in results.scalars() {
            *value = value.try_replace(&mut |tree| {
                let Expr::Function(call) = tree else { return Ok(None) };
                let Some(WindowType::WindowSpec(window)) = call.over.take() else { return Ok(None) };
                let order = window.order_by.iter().map(|item| sort(value.part(&item.expr), &item.options));
                let order = order.collect::<Result<Vec<_>>>()?;
                check_length(&order)?;
                let partition =
                    Partition { by: window.partition_by.iter().map(|key| value.part(key)).collect(), order };
                let place = all.iter().position(|(own, _)| *own == partition).unwrap_or_else(|| {
                    all.push((partition, Vec::new()));
                    all.len() - 1
                });
                let (calls, call, frame) = (&mut all[place].1, value.part(tree), window.window_frame);
                let known =
                    calls.iter().position(|it| it.call == call && it.frame == frame).unwrap_or_else(|| {
                        calls.push(WindowCall {
                            column: self.columns.add_for(&call),
                            call: call.clone(),
                            frame,
                        });
                        calls.len() - 1
                    });
                Ok(Some(calls[known].column.at(call.place)))
            })?;
        }
        Ok(all.into_iter().fold(relation, |relation, (partition, calls)| {
            relation.then(Operator::Over { partition, calls })
        }))
    }
}
