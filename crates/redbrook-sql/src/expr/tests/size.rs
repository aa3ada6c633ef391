//! One record can make an expression neither slow nor large.

use super::*;

fn eval(text: &str, record: &Record) -> Result<Value, String> {
    let expression =
        Expression::compile(text, &Schema::new(Rest::Json)).map_err(|problem| problem.to_string())?;
    expression.eval(record).map(std::borrow::Cow::into_owned)
}

fn with(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Record {
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

#[test]
fn a_value_that_grows_at_each_step_is_refused() {
    let text = Value::string("\"".repeat(100_000));
    let list = Value::list([text.clone()]);
    for (step, start, cause) in [
        ("v || v", &list, "16 MiB"),
        ("[v, v]", &list, "16 MiB"),
        ("{'a': v, 'b': v}", &list, "16 MiB"),
        ("json_object('a', v, 'b', v)", &list, "16 MiB"),
        ("list_append(v, v)", &list, "16 MiB"),
        ("list_concat(v, v, v)", &list, "16 MiB"),
        ("lpad(v, 20000000, 'x')", &text, "16 MiB"),
        ("to_json(repeat(v, 100))", &text, "16 MiB"),
        ("list_transform(range(200), x -> v)", &text, "16 MiB"),
        ("format('{0}{0}', v)", &text, "16 MiB"),
        ("hex(v)", &text, "16 MiB"),
        ("range(len(v) * 3000000)", &list, "16 MiB"),
        ("[v]", &Value::Int(1), "100 levels"),
    ] {
        let grown = (0..101).try_fold(start.clone(), |value, _| eval(step, &with([("v", value)])));
        assert!(grown.as_ref().is_err_and(|fault| fault.contains(cause)), "{step}: {:?}", grown.err());
    }
}

#[test]
fn text_is_not_split_into_a_list_past_the_limit() {
    let fault = eval("string_split(repeat(v, 2000000), '')", &with([("v", Value::string("x"))])).unwrap_err();
    assert!(fault.contains("16 MiB"), "{fault}");
}

/// With quadratic time, each of these would take billions of steps.
#[test]
fn functions_of_two_long_arguments_end() {
    const LONG: i64 = 50_000;
    let field = |number| (format!("f{number}").into(), Value::Int(0));
    let wide = Value::object((0..LONG).map(field).collect());
    let narrow = (1..=LONG).map(|number| Value::object(Record::from_iter([field(number)])));
    let record = with([
        ("low", Value::list((0..LONG).map(Value::Int))),
        ("high", Value::list((LONG..2 * LONG).map(Value::Int))),
        ("objects", Value::list(std::iter::once(wide.clone()).chain(narrow.clone()))),
        ("narrow", Value::list(narrow)),
        ("wide", wide),
        ("text", Value::string("é".repeat(LONG as usize))),
        ("letters", Value::string("è".repeat(LONG as usize) + "é")),
    ]);
    for condition in [
        "not list_has_any(low, high)",
        "list_has_all(low, low)",
        "not list_contains(narrow, wide)",
        "len(list_distinct(narrow)) = 50000",
        "list_min(objects) = wide",
        "list_sort(objects)[1] = wide",
        "list_intersect(low, low) = list_filter(low, (x, i) -> x = low[i])",
        "trim(text, letters) = ''",
        "translate(text, letters, letters) = text",
    ] {
        assert_eq!(eval(condition, &record), Ok(Value::Bool(true)), "{condition}");
    }
}

#[test]
fn a_lambda_that_scans_a_long_value_for_each_item_is_stopped() {
    let record = with([("text", Value::string("a".repeat(1 << 20)))]);
    let scans =
        |items| eval(&format!("len(list_filter(range({items}), x -> try(ascii(text)) > 0))"), &record);
    assert!(scans(2000).is_err_and(|fault| fault.contains("1 GiB")));
    assert_eq!(scans(1000), Ok(Value::Int(1000)));
}
