//! Walks a syntax tree and hands each construct to the module that gives it meaning.

use sqlparser::ast::{BinaryOperator, CastKind, Expr, InTarget, UnaryOperator};

use super::arithmetic::{self, Operator};
use super::call::Aggregation;
use super::code::Code;
use super::functions::Bitwise;
use super::lambda::Scope;
use super::logic::{self, Comparison};
use super::typed::{Typed, Want};
use super::{Expression, access, cast, functions, literal, parse};
use crate::problem::Problem;
use crate::schema::{FieldSet, Schema};
use crate::value::{Field, Value};

/// Compiling and evaluating both recurse once for each level.
const MAX_DEPTH: usize = 100;

pub(super) struct Compiler<'a> {
    schema: &'a Schema,
    /// Present where aggregates are allowed.
    pub(super) aggregation: Option<&'a mut dyn Aggregation>,
    pub(super) reads: FieldSet,
    pub(super) depth: usize,
    /// The lambdas around the part at hand, the innermost last.
    pub(super) scopes: Vec<Scope>,
    pub(super) is_volatile: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(schema: &'a Schema, aggregation: Option<&'a mut dyn Aggregation>) -> Self {
        Self {
            schema,
            aggregation,
            reads: FieldSet::default(),
            depth: 0,
            scopes: Vec::new(),
            is_volatile: false,
        }
    }

    pub(super) fn finish(mut self, text: &str, tree: &Expr) -> Result<Expression, Problem> {
        let typed = self.compile(tree)?;
        let path = access::plain_path(tree).unwrap_or_default();
        let path = path.iter().map(|name| name.value.as_str().into()).collect();
        Ok(Expression {
            text: text.trim().into(),
            typed,
            reads: self.reads,
            path,
            is_volatile: self.is_volatile,
        })
    }

    pub(super) fn compile(&mut self, tree: &Expr) -> Result<Typed, Problem> {
        if self.depth == MAX_DEPTH {
            return Err(parse::too_complex());
        }
        self.depth += 1;
        // A chain of operators goes deeper than brackets may, so it avoids the large frames below.
        let typed = match tree {
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.chain(tree, op)
            }
            Expr::BinaryOp { left, op, right } => {
                self.all([&**left, right]).and_then(|operands| binary(op, operands))
            }
            _ => self.construct(tree),
        };
        self.depth -= 1;
        if self.scopes.is_empty() { typed } else { typed.map(|part| self.within_lambda(part)) }
    }

    /// `a or b or c …` is parsed as a tree as deep as it is long. It is compiled as a balanced one, in the same order.
    fn chain(&mut self, mut tree: &Expr, operator: &BinaryOperator) -> Result<Typed, Problem> {
        fn balanced(operator: &BinaryOperator, mut terms: Vec<Typed>) -> Result<Typed, Problem> {
            if terms.len() == 1 {
                return Ok(terms.remove(0));
            }
            let later = terms.split_off(terms.len() / 2);
            binary(operator, vec![balanced(operator, terms)?, balanced(operator, later)?])
        }

        let mut terms = Vec::new();
        while let Expr::BinaryOp { left, op, right } = tree
            && op == operator
        {
            terms.push(&**right);
            tree = left;
        }
        terms.push(tree);
        balanced(operator, self.all(terms.into_iter().rev())?)
    }

    pub(super) fn all<'t>(
        &mut self,
        trees: impl IntoIterator<Item = &'t Expr>,
    ) -> Result<Vec<Typed>, Problem> {
        let mut parts = Vec::new();
        for tree in trees {
            parts.push(self.compile(tree)?);
        }
        Ok(parts)
    }

    pub(super) fn field(&mut self, name: &str) -> Result<Typed, Problem> {
        if let Some((name, ty)) = self.parameter(name) {
            self.capture(&name);
            return Ok(Typed::new(Code::Field(Field::new(name)), ty));
        }
        let ty = self.schema.field(name).map_err(|unknown| match &self.aggregation {
            Some(aggregation) if aggregation.input().field(name).is_ok() => {
                Problem::new(format!("`{name}` is neither inside an aggregate nor listed in `by`"))
                    .help(format!("aggregate it, as in `max({name})`, or add it to `by`"))
                    .about(name)
            }
            _ => unknown,
        })?;
        self.reads.insert(&name.into());
        self.capture(&name.into());
        Ok(Typed::new(Code::Field(Field::new(name)), ty))
    }

    fn construct(&mut self, tree: &Expr) -> Result<Typed, Problem> {
        match tree {
            Expr::Nested(inner) => self.compile(inner),
            Expr::Identifier(name) => self.path(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(path) => self.path(path),
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Expr::Value(value) => literal::scalar(&value.value),
            Expr::TypedString(typed) => {
                literal::scalar(&typed.value.value).and_then(|text| cast::cast(text, &typed.data_type, false))
            }
            Expr::Interval(interval) => self.interval(interval),
            Expr::Array(list) => self.all(&list.elem).and_then(literal::list),
            Expr::Dictionary(fields) => self.object(fields),
            Expr::UnaryOp { op, expr } => self.compile(expr).and_then(|operand| unary(op, operand)),
            Expr::Cast { kind, expr, data_type, format: None } => {
                let lenient = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                self.compile(expr).and_then(|value| cast::cast(value, data_type, lenient))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Function(call) => self.call(call),
            _ => self.predicate(tree),
        }
    }

    fn predicate(&mut self, tree: &Expr) -> Result<Typed, Problem> {
        let (test, negated) = match tree {
            Expr::IsNull(value) | Expr::IsNotNull(value) => {
                (self.compile(value).map(logic::is_null), matches!(tree, Expr::IsNotNull(_)))
            }
            Expr::IsTrue(value) | Expr::IsNotTrue(value) => {
                (self.is(value, Some(true)), matches!(tree, Expr::IsNotTrue(_)))
            }
            Expr::IsFalse(value) | Expr::IsNotFalse(value) => {
                (self.is(value, Some(false)), matches!(tree, Expr::IsNotFalse(_)))
            }
            Expr::IsUnknown(value) | Expr::IsNotUnknown(value) => {
                (self.is(value, None), matches!(tree, Expr::IsNotUnknown(_)))
            }
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                (self.all([&**left, right]).and_then(logic::same), matches!(tree, Expr::IsDistinctFrom(..)))
            }
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                (self.all(std::iter::once(&**expr).chain(list)).and_then(logic::is_in), *negated)
            }
            Expr::Between { expr, negated, low, high } => {
                (self.all([&**expr, low, high]).and_then(logic::between), *negated)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let name = if matches!(tree, Expr::Like { .. }) { "like_escape" } else { "ilike_escape" };
                let arguments = self.all([&**expr, pattern].into_iter().chain(escape_char.as_deref()));
                (arguments.and_then(|arguments| functions::call(name, arguments)), *negated)
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char: None } => {
                let arguments = self.all([&**expr, pattern]);
                (arguments.and_then(|arguments| functions::call("regexp_full_match", arguments)), *negated)
            }
            _ => return self.keyword_call(tree),
        };
        if negated { test.and_then(logic::not) } else { test }
    }

    fn is(&mut self, value: &Expr, truth: Option<bool>) -> Result<Typed, Problem> {
        logic::is(self.compile(value)?, truth)
    }
}

fn unary(operator: &UnaryOperator, operand: Typed) -> Result<Typed, Problem> {
    match operator {
        UnaryOperator::Not => logic::not(operand),
        UnaryOperator::Minus => arithmetic::negate(operand),
        UnaryOperator::Plus => operand.expect(Want::Number),
        UnaryOperator::BitwiseNot => Bitwise::Not.of(vec![operand]),
        other => Err(unsupported_operator(other)),
    }
}

fn binary(operator: &BinaryOperator, mut operands: Vec<Typed>) -> Result<Typed, Problem> {
    use BinaryOperator as Sql;
    match operator {
        Sql::And => logic::connect(operands, false),
        Sql::Or => logic::connect(operands, true),
        Sql::Eq => logic::compare(operands, Comparison::Equal),
        Sql::NotEq => logic::compare(operands, Comparison::NotEqual),
        Sql::Lt => logic::compare(operands, Comparison::Less),
        Sql::LtEq => logic::compare(operands, Comparison::LessOrEqual),
        Sql::Gt => logic::compare(operands, Comparison::Greater),
        Sql::GtEq => logic::compare(operands, Comparison::GreaterOrEqual),
        Sql::Plus => arithmetic::binary(Operator::Add, operands),
        Sql::Minus => arithmetic::binary(Operator::Subtract, operands),
        Sql::Multiply => arithmetic::binary(Operator::Multiply, operands),
        Sql::Divide => arithmetic::binary(Operator::Divide, operands),
        Sql::DuckIntegerDivide => arithmetic::binary(Operator::DivideWhole, operands),
        Sql::Modulo => arithmetic::binary(Operator::Remainder, operands),
        // The parser's name for `^`.
        Sql::BitwiseXor => functions::call("pow", operands),
        Sql::BitwiseAnd => Bitwise::And.of(operands),
        Sql::BitwiseOr => Bitwise::Or.of(operands),
        Sql::PGBitwiseShiftLeft => Bitwise::ShiftLeft.of(operands),
        Sql::PGBitwiseShiftRight => Bitwise::ShiftRight.of(operands),
        Sql::StringConcat => functions::join(operands),
        Sql::Arrow => functions::call("json_extract", operands),
        Sql::LongArrow => functions::call("json_extract_string", operands),
        Sql::PGRegexMatch | Sql::PGRegexNotMatch | Sql::PGRegexIMatch | Sql::PGRegexNotIMatch => {
            if matches!(operator, Sql::PGRegexIMatch | Sql::PGRegexNotIMatch) {
                operands.push(Typed::constant(Value::string("i")));
            }
            let matches = functions::call("regexp_matches", operands)?;
            let negated = matches!(operator, Sql::PGRegexNotMatch | Sql::PGRegexNotIMatch);
            if negated { logic::not(matches) } else { Ok(matches) }
        }
        other => Err(unsupported_operator(other)),
    }
}

fn unsupported_operator(operator: &impl ToString) -> Problem {
    let operator = operator.to_string();
    Problem::new(format!("the operator `{operator}` is not supported")).about(&operator)
}

pub(super) fn unsupported() -> Problem {
    Problem::new("this kind of SQL is not supported in an expression").help(
        "an expression reads one record: it has no subqueries, tuples, `over` clauses or named arguments",
    )
}

/// The operands of a construct that the grammar gives exactly `N`.
pub(super) fn exactly<T, const N: usize>(operands: Vec<T>) -> Result<[T; N], Problem> {
    operands.try_into().map_err(|_| Problem::new(format!("expected {N} operands")))
}
