//! What `join` and `lookup` share: a `match`, and an `as` that names the field for the other side's record.

use redbrook_sql::plan::Pairing;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Nesting, Schema, Type};
use smol_str::SmolStr;

use crate::projection;
use crate::yaml::{Entries, Spanned};

/// Fields of the step's input, each with the other side's field that it must equal.
pub(super) type Match = Spanned<Entries<Spanned<SmolStr>>>;

pub(super) fn bind(
    model: &Match,
    alias: &Spanned<SmolStr>,
    left: &Schema,
    right: Schema,
    nesting: Nesting,
) -> Result<Pairing, Problem> {
    if model.0.is_empty() {
        return Err(model
            .problem("`match` has no fields")
            .help("write them as `match: {own_field: other_field}`"));
    }
    let mut on = Vec::new();
    for (left_name, right_name) in &model.0 {
        let (_, left) = left_name.check(|name| projection::field(name, left))?;
        let (_, right) = right_name.check(|name| projection::field(name, &right))?;
        if left.ty().either(right.ty()).is_none() {
            return Err(mismatch((left_name, left.ty()), (right_name, right.ty())));
        }
        on.push((left, right));
    }
    if alias.is_empty() {
        return Err(alias.problem("`as` is empty").help("name the field that gets the other record"));
    }
    Ok(Pairing::new(on, (**alias).clone(), right, nesting))
}

/// Values of different types are never equal, so such a step would match nothing, and not say why.
fn mismatch(left: (&Spanned<SmolStr>, &Type), right: (&Spanned<SmolStr>, &Type)) -> Problem {
    let ((name, ty), (other, wanted)) =
        if matches!(left.1, Type::Undeclared(_)) { (left, right) } else { (right, left) };
    let declared = match wanted {
        Type::Bool => "bool",
        Type::Int => "int",
        Type::Float | Type::Number => "float",
        Type::Decimal => "decimal",
        Type::Timestamp => "timestamp",
        _ => "TYPE",
    };
    let cause = format!(
        "`{}` is {}, so it can never match `{}`, which is {}",
        **name,
        ty.describe(),
        **other,
        wanted.describe()
    );
    name.problem(cause).help(match ty {
        Type::Undeclared(column) => {
            format!("declare its type in its source, as in `fields: {{{column}: {declared}}}`")
        }
        _ => "give them one type, under `fields` or with `cast` in an earlier step".into(),
    })
}
