//! A condition is split into parts that must all hold, so that each can move by itself.

use sqlparser::ast::{BinaryOperator, Expr};

use crate::query::scalar::{Scalar, bare};

pub(in crate::query) fn conjuncts(condition: &Scalar) -> Vec<Scalar> {
    operands(condition, &BinaryOperator::And).iter().flat_map(split).collect()
}

fn split(condition: &Scalar) -> Vec<Scalar> {
    match condition.tree() {
        Expr::Between { expr, negated: false, low, high } if condition.part(expr).as_column().is_some() => {
            let [value, low, high] = [expr, low, high].map(|tree| condition.part(tree));
            let compare = |template, bound| Scalar::made(template, &[&value, bound], condition.place);
            vec![compare("a >= b", &low), compare("a <= b", &high)]
        }
        Expr::BinaryOp { op: BinaryOperator::Or, .. } => {
            // An equality that every alternative has may be the key of a join.
            let alternatives = operands(condition, &BinaryOperator::Or);
            let mut alternatives = alternatives.iter().map(|it| operands(it, &BinaryOperator::And));
            let mut common = alternatives.next().unwrap_or_default();
            let is_of_columns = |sides: [Scalar; 2]| sides.iter().all(|side| side.as_column().is_some());
            common.retain(|part| part.as_equality().is_some_and(is_of_columns));
            alternatives.for_each(|other| common.retain(|part| other.contains(part)));
            common.into_iter().chain([condition.clone()]).collect()
        }
        _ => vec![condition.clone()],
    }
}

/// Those of a chain of one operator, in order.
fn operands(chain: &Scalar, operator: &BinaryOperator) -> Vec<Scalar> {
    let (mut found, mut rest) = (Vec::new(), vec![chain.tree()]);
    while let Some(tree) = rest.pop() {
        match bare(tree) {
            Expr::BinaryOp { left, op, right } if op == operator => rest.extend([&**right, &**left]),
            operand => found.push(chain.part(operand)),
        }
    }
    found
}
