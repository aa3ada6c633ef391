mod differential;
mod lambda;
mod size;

use proptest::prelude::*;

use super::*;
use crate::schema::Rest;
use crate::value::strategies::{record, scalar, seeded, value};

fn sample() -> Record {
    let mut sample = record(
        r#"{"n": 7, "zero": 0, "big": 9223372036854775807, "x": 2.5, "s": "Zürich", "nothing": null,
            "l": [3, null, 1], "o": {"a": {"b": ["p", "q"]}}, "j": "{\"k\": \"v\", \"n\": [10, 20]}"}"#,
    );
    sample.push("t".into(), Value::Timestamp("2024-03-31T14:35:20.25Z".parse().unwrap()));
    sample
}

/// The sample's fields with their types known, beside undeclared text.
fn declared(rest: Rest) -> Schema {
    let mut schema = Schema::new(rest);
    sample().iter().for_each(|(name, value)| schema.set(name, Type::of(value)));
    schema
}

fn result(text: &str, schema: &Schema) -> Result<Value, String> {
    let expression = Expression::compile(text, schema).map_err(|problem| problem.to_string())?;
    let value = expression.eval(&sample())?.into_owned();
    let promised = expression.ty().either(&Type::of(&value));
    let exact = !expression.ty().is_number() || promised.as_ref() == Some(expression.ty());
    assert!(promised.is_some() && exact, "{text} is typed {:?} but gave {value:?}", expression.ty());
    Ok(value)
}

#[test]
fn results_are_those_of_the_table() {
    // JSON has no timestamps, so one is always declared.
    let mut json = Schema::new(Rest::Json);
    json.set(&"t".into(), Type::Timestamp);
    let mut wrong = Vec::new();
    for line in include_str!("results.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let (text, expected) = line.split_once(" => ").unwrap();
        let expected = expected.trim_end_matches(" (PostgreSQL)").trim_end_matches(" (own)");
        let (untyped, typed) = (result(text, &json), result(text, &declared(Rest::Nothing)));
        let right = match (expected.strip_prefix('!'), &untyped) {
            (Some(words), Err(fault)) => fault.contains(words) && typed.is_err(),
            (None, Ok(value)) => serde_json::to_string(value).unwrap() == expected && typed == untyped,
            _ => false,
        };
        if !right {
            wrong.push(format!("{line}\n    untyped {untyped:?}\n    typed {typed:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn mistakes_are_found_before_any_record() {
    for (text, expected) in [
        ("lowr(s)", "unknown function `lowr`; did you mean `lower`?"),
        ("amount > 0", "`amount` is text, but it is used as a number; declare its type in the source"),
        ("2 * amount", "`fields: {amount: float}`"),
        ("round(amount)", "`fields: {amount: float}`"),
        ("coalesce(amount, 0)", "`fields: {amount: float}`"),
        ("amount in (1, 2)", "`fields: {amount: float}`"),
        ("price < cost", "`fields: {price: float}`"),
        ("greatest(price, cost)", "`fields: {price: float}`"),
        ("hour(day)", "`fields: {day: timestamp}`"),
        ("t - born", "`fields: {born: timestamp}`"),
        ("not paid", "`fields: {paid: bool}`"),
        ("payload.id", "`fields: {payload: object}`"),
        ("lower(n)", "`n` is a number, but it is used as text"),
        ("t > 5", "a timestamp cannot be compared or mixed with a number"),
        ("t + 5", "expected an interval"),
        ("t > 'yesterday'", "cannot cast"),
        ("n = 'seven'", "'seven' is not a number"),
        ("{'name': 1}.nmae", "did you mean `name`?"),
        ("cast(n as flaot)", "did you mean `float`?"),
        ("cast(n as decimal(39, 2))", "precision"),
        ("date_trunc('dya', t)", "did you mean `day`?"),
        ("extract(huor from t)", "did you mean `hour`?"),
        ("t at time zone 'Europe/Pariss'", "did you mean `Europe/Paris`?"),
        ("interval '5 parsecs'", "interval '30 minutes'"),
        ("s ~ '('", "unclosed group"),
        ("replace(s)", "`replace` takes 3 arguments, not 1"),
        ("sum(n)", "cannot be used here"),
        ("lower(distinct s)", "not an aggregate"),
        ("1 / 0", "division by zero"),
        ("n xor 1", "the operator `XOR` is not supported"),
        ("s & 1", "`s` is text, but it is used as a number"),
        ("list_filter(l, n > 1)", "must be a lambda"),
        ("list_filter([1], x -> x + 1)", "expected a bool"),
        ("list_filter(l, (a, b, c) -> true)", "takes 1 or 2 parameters, not 3"),
        ("list_filter(l, (a, A) -> true)", "two parameters named `A`"),
        ("list_transform([n], x -> lower(x))", "used as text"),
        ("format('{} {}', n)", "needs 2 values, not 1"),
        ("format('{:q}', n)", "not a valid format"),
        ("format('{}{0}', n)", "not a valid format"),
        ("printf('%99999d', n)", "not a valid format"),
        ("to_char(n, 'RN')", "not a template for a number"),
        ("to_char(born, 'YYYY')", "`fields: {born: timestamp}`"),
        ("try_strptime(s, ['%Y', 'dd/MM'])", "no `%` directive"),
        ("date_add(t, 5)", "expected an interval"),
        ("(select 1)", "not supported"),
        ("n >", "but it ends"),
        ("unit price", "unexpected `price`"),
        ("'open", "not a valid expression"),
        ("", "not a valid expression"),
    ] {
        let problem =
            Expression::compile(text, &declared(Rest::Text)).err().map(|problem| problem.to_string());
        assert!(problem.as_ref().is_some_and(|problem| problem.contains(expected)), "{text}: {problem:?}");
    }
    let unknown = Expression::compile("bgi + 1", &declared(Rest::Nothing)).err().unwrap();
    assert_eq!(unknown.to_string(), "unknown field `bgi`; did you mean `big`?");
}

#[test]
fn everyday_names_are_fields_even_if_sql_knows_them() {
    let names = "user at date time timestamp text type value key order group end start year count position \
        lambda list_filter error format uuid range interval left trim floor source table status from to N1";
    for name in names.split_whitespace() {
        for text in [
            name.to_owned(),
            format!("{name} > 1 and {name} is not null"),
            format!("coalesce(o.{name}, {name})"),
        ] {
            let expression = Expression::compile(&text, &Schema::new(Rest::Json));
            assert!(
                expression.is_ok_and(|expression| expression.reads().names.contains(&name.into())),
                "{text}"
            );
        }
    }
    assert_eq!(
        Expression::compile(r#""unit price" + 1"#, &Schema::new(Rest::Json)).unwrap().reads().names,
        ["unit price"]
    );
}

#[test]
fn depth_is_bounded_and_length_alone_is_not_a_limit() {
    let schema = Schema::new(Rest::Json);
    let nested = |open: &str, close: &str, depth| format!("{}n{}", open.repeat(depth), close.repeat(depth));
    for (open, close) in [
        ("(", ")"),
        ("abs(", ")"),
        ("- ", ""),
        ("[", "]"),
        ("cast(", " as int)"),
        ("case when true then ", " end"),
        ("list_transform(l, x -> ", ")"),
        ("", " + 1"),
        ("", "::int"),
        ("", " is null"),
        ("", "[1]"),
        ("", ".a"),
    ] {
        assert!(Expression::compile(&nested(open, close, 15), &schema).is_ok(), "{open}n{close}");
        for depth in [150, 600, 20_000] {
            assert!(Expression::compile(&nested(open, close, depth), &schema).is_err(), "{open}n{close}");
        }
    }
    assert_eq!(result(&nested("", " + 1", 90), &schema), Ok(Value::Int(97)));
    assert_eq!(
        result(&format!("{}n = 7 or 1 / zero = 1", "n = 1 or ".repeat(600)), &schema),
        Ok(Value::Bool(true))
    );
    let codes: Vec<_> = (0..5000).map(|code| code.to_string()).collect();
    assert_eq!(result(&format!("n in ({})", codes.join(", ")), &schema), Ok(Value::Bool(true)));
}

#[test]
fn the_clock_and_chance_are_volatile_and_never_constant() {
    let compile = |text: &str| Expression::compile(text, &declared(Rest::Nothing)).unwrap();
    for call in
        ["uuid()", "gen_random_uuid()", "random()", "now()", "current_timestamp", "current_date", "today()"]
    {
        for text in
            [call.into(), format!("length({call} || '')"), format!("list_transform([1], x -> {call})")]
        {
            assert!(compile(&text).is_volatile() && compile(&text).constant().is_none(), "{text}");
        }
    }
    assert!(!compile("pi() + n").is_volatile());
    assert_eq!(compile("case when n > 0 then n else error('no') end").ty(), &Type::Int);
}

/// Templates come from records too, and random text seldom makes one.
#[test]
fn no_template_makes_a_function_panic() {
    let calls = ["format(f, v, v)", "printf(f, v, v)", "to_char(v, f)", "v::text like f"]
        .map(|text| Expression::compile(text, &Schema::new(Rest::Json)).unwrap());
    let template = r#"(\{:?|%|FM)?[-+<^é0-9,.$]{0,6}[sdxfegDY"\\_%]?\}?"#;
    let mut written = [0; 4].map(std::cell::Cell::new);
    proptest!(seeded(), |(f in template, v in scalar())| {
        let record = Record::from_iter([("f".into(), Value::string(f)), ("v".into(), v)]);
        for (call, written) in calls.iter().zip(&written) {
            written.set(written.get() + usize::from(call.eval(&record).is_ok()));
        }
    });
    assert!(written.iter_mut().all(|written| *written.get_mut() > 0), "{written:?}");
}

/// Every function with each number of arguments it takes, and every operator.
fn every_call() -> Vec<Expression> {
    let arguments =
        ["", "a", "a, b", "a, b, c", "a, b, c, a", "a, b, c, a, b, c", "'day', a", "'month', a, b"];
    let calls = functions::names().flat_map(|name| arguments.map(|arguments| format!("{name}({arguments})")));
    let operators = "+ - * / // % ^ || = < -> ->> ~ & | << >> like and"
        .split(' ')
        .map(|operator| format!("a {operator} b"));
    let casts = "int float decimal decimal(38,38) text bool date interval json"
        .split(' ')
        .map(|to| format!("a::{to}"));
    let all = calls.chain(operators).chain(casts).chain(
        [
            "a[b]",
            "a[b:c]",
            "-a",
            "~a",
            "list_transform(a, x -> [x, b])",
            "list_filter(a, x -> x > b)",
            "list_reduce(a, (x, y) -> x || y, b)",
        ]
        .map(String::from),
    );
    all.filter_map(|text| Expression::compile(&text, &Schema::new(Rest::Json)).ok()).collect()
}

#[test]
fn no_arguments_make_a_function_panic_or_give_a_value_that_cannot_be_stored() {
    let calls = every_call();
    assert!(calls.len() > 200);
    let arguments = (prop_oneof![value(), scalar()], scalar(), scalar());
    proptest!(seeded(), |((a, b, c) in arguments)| {
        let record = Record::from_iter([("a".into(), a), ("b".into(), b), ("c".into(), c)]);
        for value in calls.iter().filter_map(|call| call.eval(&record).ok()) {
            let stored = rmp_serde::to_vec_named(&value).unwrap();
            prop_assert_eq!(&rmp_serde::from_slice::<Value>(&stored).unwrap(), &*value);
        }
    });
}
