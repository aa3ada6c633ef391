//! The bits of an int, in two's complement.

use super::{Function, INT, apply_strictly, count, strict};
use crate::expr::Want::Number;
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    strict("xor", &[Number, Number], INT, |a| Ok(Value::Int(a.int(0)? ^ a.int(1)?))),
    strict("bit_count", &[Number], INT, |a| Ok(count(a.int(0)?.count_ones() as usize))),
];

#[derive(Clone, Copy)]
pub(in crate::expr) enum Bitwise {
    Not,
    And,
    Or,
    ShiftLeft,
    ShiftRight,
}

impl Bitwise {
    pub(in crate::expr) fn of(self, operands: Vec<Typed>) -> Result<Typed, Problem> {
        let operands =
            operands.into_iter().map(|operand| operand.expect(Number)).collect::<Result<_, _>>()?;
        apply_strictly(operands, Type::Int, move |a| {
            let number = a.int(0)?;
            Ok(Value::Int(match self {
                Self::Not => !number,
                Self::And => number & a.int(1)?,
                Self::Or => number | a.int(1)?,
                Self::ShiftLeft => shift_left(number, a.int(1)?)?,
                Self::ShiftRight => match a.int(1)? {
                    places @ 0..64 => number >> places,
                    _ => 0,
                },
            }))
        })
    }
}

fn shift_left(number: i64, places: i64) -> Result<i64, Fault> {
    match (number, places) {
        (..0, _) | (_, ..0) => Err(format!("cannot shift left with a negative number: {number} << {places}")),
        (0, _) => Ok(0),
        _ if places < number.leading_zeros().into() => Ok(number << places),
        _ => Err(format!("overflow in {number} << {places}")),
    }
}
