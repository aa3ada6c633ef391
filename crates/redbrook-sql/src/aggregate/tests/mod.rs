mod changes;

use proptest::prelude::*;
use redbrook_flow::aggregate::Parts;
use redbrook_flow::{Aggregate, GroupBy, Stamp};

use super::function::Usage;
use super::totalling::Totalling;
use super::*;
use crate::projection::Projection;
use crate::schema::Rest;
use crate::value::Key;
use crate::value::strategies::{decimal, int, record, seeded};

/// A grouping by nothing.
struct Compiled(Grouping, Totalling);

impl std::ops::Deref for Compiled {
    type Target = Totalling;

    fn deref(&self) -> &Totalling {
        &self.1
    }
}

fn compile(outputs: &[&str], input: Rest) -> Result<Compiled, Problem> {
    compile_for(Usage::Appends, outputs, input)
}

fn compile_for(usage: Usage, outputs: &[&str], input: Rest) -> Result<Compiled, Problem> {
    let by = Projection::new(Vec::<(SmolStr, Expression)>::new());
    let builder = GroupingBuilder::new(by, &[], &Schema::new(input))?;
    let mut builder = if usage == Usage::Changes { builder.retracting() } else { builder };
    for (index, text) in outputs.iter().enumerate() {
        let output = builder.compile(text)?;
        builder.add_output(&index.to_string().into(), output)?;
    }
    let grouping = builder.finish();
    let totalling = grouping.totalling(usage);
    Ok(Compiled(grouping, totalling))
}

fn stamp(position: u64) -> Stamp {
    Stamp::new(redbrook_core::Timestamp::MIN, 0, position)
}

fn stored(accumulators: &Accumulators) -> Accumulators {
    rmp_serde::from_slice(&rmp_serde::to_vec_named(accumulators).unwrap()).unwrap()
}

fn fold(aggregates: &Compiled, records: impl IntoIterator<Item = Record>) -> Accumulators {
    let mut accumulators = Accumulators::default();
    for (position, record) in (0..).zip(records) {
        aggregates.add(&mut accumulators, &aggregates.0.contribution(&record).unwrap(), stamp(position));
    }
    stored(&accumulators)
}

fn results(
    aggregates: &Compiled,
    accumulators: impl std::borrow::Borrow<Accumulators>,
) -> Result<String, Fault> {
    let totals = aggregates.finish(accumulators.borrow());
    let row = totals.and_then(|totals| aggregates.row(&Key::of(&Value::Null), &totals));
    let row = row.map_err(|cause| cause.to_string())?;
    Ok(Value::list(row.iter().map(|(_, value)| value.clone())).to_string())
}

fn of_x(values: &[&str]) -> Vec<Record> {
    values.iter().map(|value| record(&format!(r#"{{"x": {value}}}"#))).collect()
}

fn run(outputs: &[&str], values: &[&str]) -> Result<String, Fault> {
    let aggregates = compile(outputs, Rest::Json).unwrap();
    results(&aggregates, fold(&aggregates, of_x(values)))
}

const ALL: &[&str] = &["count(*)", "count(x)", "sum(x)", "avg(x)", "min(x)", "max(x)"];

#[test]
fn nulls_are_skipped() {
    assert_eq!(run(ALL, &["1", "null", "4"]).unwrap(), "[3,2,5,2.5,1,4]");
    assert_eq!(run(ALL, &["null"]).unwrap(), "[1,0,null,null,null,null]");
    assert_eq!(run(ALL, &["1", "0.5"]).unwrap(), "[2,2,1.5,0.75,0.5,1]");
}

const SKETCHES: &[&str] =
    &["count(distinct x)", "approx_count_distinct(x)", "approx_quantile(x, 0.5)", "top_k(x, 2)"];

#[test]
fn sketches_skip_nulls_and_take_one_number_as_one_value() {
    assert_eq!(
        run(SKETCHES, &["3", "null", "1", "-2", "1.0"]).unwrap(),
        r#"[3,3,1.0,[{"value":1,"count":2},{"value":-2,"count":1}]]"#
    );
    assert_eq!(run(SKETCHES, &["null"]).unwrap(), "[0,0,null,[]]");
    assert_eq!(run(&["top_k(cast(x as float), 1)[1].value"], &["1"]).unwrap(), "[1.0]");
}

#[test]
fn first_and_last_skip_nulls() {
    let outputs = ["first(x)", "last(x)", "first(x) filter (where x > 9)"];
    assert_eq!(run(&outputs, &["null", "5", "9", "2", "null"]).unwrap(), "[5,2,null]");
}

#[test]
fn lists_with_no_order_follow_the_records() {
    let outputs = ["list(x)", "string_agg(x)", "list(distinct x)", "string_agg(x, null)", "any_value(x)"];
    assert_eq!(
        run(&outputs, &["5", "null", "2", "5.0"]).unwrap(),
        r#"[[5,null,2,5.0],"5,2,5.0",[2,5,null],null,2]"#
    );
}

#[test]
fn a_running_step_rejects_the_record_that_would_make_a_list_too_long() {
    let aggregates = compile(&["string_agg(x)"], Rest::Json).unwrap();
    let long = Record::from_iter([("x".into(), Value::string("x".repeat(9 << 20)))]);
    let accumulators = fold(&aggregates, [long.clone()]);
    let admit = |record: &Record| {
        aggregates.admit(&accumulators, &aggregates.0.contribution(record).unwrap(), stamp(1))
    };
    assert!(admit(&long).unwrap_err().to_string().contains("16 MiB"));
    assert!(admit(&record(r#"{"x": "short"}"#)).is_ok());
}

#[test]
fn a_commit_holds_only_the_new_members_of_a_distinct_count() {
    let aggregates = compile(&["count(*)", "count(distinct x)", "count(x)"], Rest::Json).unwrap();
    let mut accumulators = fold(&aggregates, of_x(&["1", "2"]));
    let old = aggregates.parts(&mut accumulators).unwrap().growth.unwrap();
    aggregates.merge(&mut accumulators, &fold(&aggregates, of_x(&["2", "3"])));
    let Parts { head, growth } = aggregates.parts(&mut accumulators).unwrap();
    let mut restored = growth.unwrap();
    assert_eq!(results(&aggregates, restored.clone()).unwrap(), "[0,1,0]");
    [head, old].iter().for_each(|piece| aggregates.merge(&mut restored, piece));
    assert_eq!(results(&aggregates, restored).unwrap(), "[4,3,4]");
}

#[test]
fn a_filter_guards_its_argument() {
    let outputs = ["count(*) filter (where x > 1)", "sum(8 // x) filter (where x <> 0)"];
    assert_eq!(run(&outputs, &["0", "1", "null", "4"]).unwrap(), "[1,10]");
}

#[test]
fn outputs_compute_with_aggregates() {
    assert_eq!(
        run(&["round(sum(x) / count(*), 1)", "MAX(x) - min( x )"], &["1", "1", "3"]).unwrap(),
        "[1.7,2]"
    );
}

#[test]
fn only_the_result_of_a_sum_can_overflow() {
    let most = "9223372036854775807";
    assert_eq!(run(&["sum(x)"], &[most, most, "-9223372036854775807"]).unwrap(), format!("[{most}]"));
    assert!(run(&["sum(x)"], &[most, "1"]).unwrap_err().starts_with("in `sum(x)`: overflow"));
    assert!(run(&["sum(x)"], &["1e308", "1e308"]).unwrap_err().contains("overflow"));
    assert_eq!(run(&["sum(cast(x as decimal))"], &[most, "0.1", "1"]).unwrap(), "[9223372036854775808.1]");
}

#[test]
fn text_in_a_sum_is_a_fault_of_its_record() {
    let fault =
        compile(&["sum(x)"], Rest::Json).unwrap().0.contribution(&record(r#"{"x": "5"}"#)).err().unwrap();
    assert!(fault.starts_with("in `sum(x)`: expected a number") && fault.contains("`fields`"), "{fault}");
}

#[test]
fn state_follows_its_call_when_the_job_is_edited() {
    let stored = fold(&compile(&["sum(x)", "count(*)", "min(x)"], Rest::Json).unwrap(), of_x(&["2", "3"]));
    let edited = compile(&["max(x)", "COUNT( * )", "sum(x)"], Rest::Json).unwrap();
    let mut accumulators = fold(&edited, of_x(&["1"]));
    edited.merge(&mut accumulators, &stored);
    assert_eq!(results(&edited, accumulators).unwrap(), "[1,3,6]");
}

#[test]
fn counts_and_sums_of_ints_are_read_with_and_without_their_names() {
    let aggregates = compile(&["count(*)", "sum(x)"], Rest::Json).unwrap();
    let [count, sum] = ["count(*)", "sum(x)"].map(|call| xxhash_rust::xxh3::xxh3_64(call.as_bytes()));
    let short = serde_json::json!([[count, 2], [sum, [2, 5]]]);
    assert_eq!(serde_json::to_value(fold(&aggregates, of_x(&["2", "3"]))).unwrap(), short);
    for stored in [short, serde_json::json!([[count, {"count": 2}], [sum, {"sum": {"n": 2, "i": 5}}]])] {
        let accumulators: Accumulators = rmp_serde::from_slice(&rmp_serde::to_vec(&stored).unwrap()).unwrap();
        assert_eq!(results(&aggregates, accumulators).unwrap(), "[2,5]");
    }
}

#[test]
fn mistakes_name_their_fix() {
    for (text, expected) in [
        ("sum(amount)", "`fields: {amount: float}`"),
        ("max(amount)", "`fields: {amount: float}`"),
        ("summ(amount)", "did you mean `sum`?"),
        ("amount", "neither inside an aggregate nor listed in `by`"),
        ("sum(count(*))", "not inside one another"),
        ("sum(*)", "takes one argument"),
        ("count(*) filter (where 1)", "expected a bool"),
        ("count(*) over ()", "not supported"),
        ("count(distinct *)", "takes one argument"),
        ("list(distinct a order by b)", "only by its argument"),
        ("list(a order by amount)", "`fields: {amount: float}`"),
        ("arg_max(a)", "two arguments, as in `arg_max(bidder, price)`"),
        ("string_agg(a, b)", "constant text"),
        ("count_if(1)", "expected a bool"),
        ("upper(a order by b)", "not an aggregate"),
        ("count(distinct a, b)", "takes one argument"),
        ("approx_quantile(amount, 0.5)", "`fields: {amount: float}`"),
        ("approx_quantile(1, 90)", "from 0 to 1"),
        ("top_k(page)", "two arguments, as in `top_k(page, 3)`"),
        ("top_k(page, 0)", "from 1 to 1000"),
        ("top_k(page, len(page))", "a constant"),
    ] {
        let problem = compile(&[text], Rest::Text).err().unwrap().to_string();
        assert!(problem.contains(expected), "{text}: {problem}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn exact_results_do_not_depend_on_order_or_on_merging(
        values in prop::collection::vec(
            prop_oneof![8 => int().prop_map(Value::Int), 1 => decimal().prop_map(Value::Decimal), 1 => Just(Value::Null)],
            0..12,
        ),
        chunk in 1..5usize,
    ) {
        let aggregates = compile(&[ALL, SKETCHES].concat(), Rest::Json).unwrap();
        let records: Vec<_> = values.into_iter().map(|value| Record::from_iter([("x".into(), value)])).collect();
        let mut merged = Accumulators::default();
        for part in records.rchunks(chunk) {
            aggregates.merge(&mut merged, &fold(&aggregates, part.iter().rev().cloned()));
        }
        prop_assert_eq!(results(&aggregates, merged), results(&aggregates, fold(&aggregates, records)));
    }
}
