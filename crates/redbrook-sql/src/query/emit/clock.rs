//! Conditions on `now()`, by which rows come and go as the clock passes.

use std::sync::Arc;

use sqlparser::ast::{BinaryOperator, Expr};

use super::{Emitted, Emitter};
use crate::expr::Want;
use crate::plan::{Expire, Op};
use crate::problem::Problem;
use crate::query::mistake::Result;
use crate::query::scalar::{NOW, Scalar, as_call};
use crate::value::Interval;

impl Emitter<'_> {
    pub(super) fn expire(&mut self, rows: Emitted, conditions: &[Scalar]) -> Result<Emitted> {
        let Some(first) = conditions.first() else { return Ok(rows) };
        let (mut from, mut until) = (Vec::new(), Vec::new());
        for condition in conditions {
            let (time, shift, is_end) = self.turning_point(condition).ok_or_else(|| {
                condition.blame(Problem::new("the result could not follow this condition as the clock goes on").help(
                    "compare a row's time with `now()` and an interval with no months, as in `at > now() - interval '15 minutes'`, \
                     and join that to other conditions with `and`",
                ))
            })?;
            let (sign, length) =
                (if shift < 0 { '-' } else { '+' }, Interval::from_micros(shift.saturating_abs()));
            let time = if shift == 0 {
                time
            } else {
                Scalar::made(&format!("a {sign} interval '{length}'"), &[&time], time.place)
            };
            let compiled =
                self.compile_in(&time, &rows.fields, &self.known(&rows).schema, Some("beside `now()`"))?;
            let compiled = Arc::new(compiled.expect(Want::Timestamp).map_err(|problem| time.blame(problem))?);
            if is_end { until.push(compiled) } else { from.push(compiled) }
        }
        self.then(Op::Expire(Expire { from, until }), rows, first.place)
    }

    /// When the clock makes a condition change: at a row's time plus some microseconds. Also whether it then stops holding.
    fn turning_point(&self, condition: &Scalar) -> Option<(Scalar, i64, bool)> {
        let (earlier, later, is_strict) = as_inequality(condition)?;
        let clock = |side: &Scalar| {
            let (base, shift) = self.shifted(side);
            as_call(base.tree()).filter(|(name, _)| NOW.contains(name)).and_then(|_| shift.checked_neg())
        };
        match (clock(&earlier), clock(&later)) {
            (Some(shift), None) => Some((later, shift.checked_add(i64::from(!is_strict))?, true)),
            (None, Some(shift)) => Some((earlier, shift.checked_add(i64::from(is_strict))?, false)),
            _ => None,
        }
    }
}

/// The side that is to be less, the other, and whether they may not be equal.
pub(super) fn as_inequality(condition: &Scalar) -> Option<(Scalar, Scalar, bool)> {
    let Expr::BinaryOp { left, op, right } = condition.tree() else { return None };
    let (less, more) = match op {
        BinaryOperator::Lt | BinaryOperator::LtEq => (left, right),
        BinaryOperator::Gt | BinaryOperator::GtEq => (right, left),
        _ => return None,
    };
    Some((condition.part(less), condition.part(more), matches!(op, BinaryOperator::Lt | BinaryOperator::Gt)))
}
