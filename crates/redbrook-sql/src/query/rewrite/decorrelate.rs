//! The conditions by which a subquery reads its outer query are pulled out of it, to become those of a join.

use crate::problem::Problem;
use crate::query::columns::{ColumnSet, Columns};
use crate::query::mistake::{Mistake, Result};
use crate::query::relation::{Join, JoinKind, Operator, Relation};
use crate::query::scalar::Scalar;

/// Gives the subquery without those conditions, and them. With `keys_top`, a grouping with no key may be at its top: that
/// then has no row for an outer row that nothing matches.
pub(in crate::query) fn decorrelate(
    subquery: Relation,
    keys_top: bool,
    columns: &mut Columns,
) -> Result<(Relation, Vec<Scalar>)> {
    let outer = subquery.outer_columns(columns);
    Pull { outer, columns }.up(subquery, keys_top)
}

struct Pull<'a> {
    outer: ColumnSet,
    columns: &'a mut Columns,
}

impl Pull<'_> {
    fn is_outer(&self, value: &Scalar) -> bool {
        !value.columns().is_disjoint(&self.outer)
    }

    fn up(
        &mut self,
        Relation { mut operator, inputs }: Relation,
        may_key: bool,
    ) -> Result<(Relation, Vec<Scalar>)> {
        let (mut rest, mut pulled) = (Vec::new(), Vec::new());
        for (side, input) in inputs.into_iter().enumerate() {
            let (input, conditions) = self.up(input, false)?;
            let lets_them_pass = match &operator {
                Operator::Join(Join { kind: JoinKind::Inner, .. }) => true,
                Operator::Join(join) => side == 0 && join.kind != JoinKind::Full,
                other => !matches!(other, Operator::Union { .. }),
            };
            if let Some(condition) = conditions.first().filter(|_| !lets_them_pass) {
                return Err(misplaced(condition));
            }
            rest.push(input);
            pulled.extend(conditions);
        }
        match &mut operator {
            Operator::Filter(own)
            | Operator::Join(Join { kind: JoinKind::Inner, on: own, as_of: None, .. }) => {
                pulled.extend(own.extract_if(.., |condition| self.is_outer(condition)));
            }
            Operator::Group { keys, .. } => {
                if let Some(condition) = pulled.first().filter(|_| keys.is_empty() && !may_key) {
                    return Err(condition.blame(
                        Problem::new("an aggregate with no `group by` can read the outer query only as a scalar subquery")
                            .help("compare with it, as in `x = (select max(…) …)`"),
                    ));
                }
                for condition in &mut pulled {
                    let Some([inner, outer]) = self.sides(condition)? else { continue };
                    let key = inner.as_column().unwrap_or_else(|| self.columns.add_for(&inner));
                    *condition =
                        Scalar::made("a = b", &[&Scalar::of(key, inner.place), &outer], condition.place);
                    if keys.iter().all(|(own, _)| *own != key) {
                        keys.push((key, inner));
                    }
                }
            }
            Operator::Over { partition, .. } | Operator::Limit { partition, .. } => {
                for condition in &pulled {
                    partition.by.extend(self.sides(condition)?.map(|[inner, _]| inner));
                }
            }
            _ => {}
        }
        match operator.scalars().into_iter().find(|value| self.is_outer(value)) {
            Some(value) => Err(misplaced(value)),
            None => Ok((Relation { operator, inputs: rest }, pulled)),
        }
    }

    /// The inner and the outer side of an equality. A condition on the outer query alone has none.
    fn sides(&self, condition: &Scalar) -> Result<Option<[Scalar; 2]>> {
        let only_outer = |value: &Scalar| value.columns().is_subset(&self.outer);
        match condition.as_equality() {
            _ if only_outer(condition) => Ok(None),
            Some([inner, outer]) if only_outer(&outer) && !self.is_outer(&inner) => Ok(Some([inner, outer])),
            Some([outer, inner]) if only_outer(&outer) && !self.is_outer(&inner) => Ok(Some([inner, outer])),
            _ => Err(condition.blame(
                Problem::new(
                    "a subquery that gives one value, groups or ranks can be correlated only by equality",
                )
                .help("join the two tables with this condition, and group the result"),
            )),
        }
    }
}

fn misplaced(value: &Scalar) -> Mistake {
    value.blame(
        Problem::new("a subquery cannot read its outer query's columns here").help(
            "read them in the `where` of the subquery that is directly inside that query, or write a join",
        ),
    )
}
