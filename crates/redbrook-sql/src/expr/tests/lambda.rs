use redbrook_core::Timestamp;
use redbrook_flow::{Aggregate, Stamp};

use super::*;
use crate::aggregate::GroupingBuilder;
use crate::projection::Projection;

#[test]
fn a_lambda_reads_the_fields_that_are_not_its_parameters() {
    let reads = |text| Expression::compile(text, &Schema::new(Rest::Json)).unwrap().reads().names.clone();
    assert_eq!(
        reads("list_transform(l, x -> list_filter(x.items, lambda y, i: Y > x.least + n * i))"),
        ["l", "n"]
    );
    assert_eq!(reads("list_filter(x, x -> x -> 'a' = y)"), ["x", "y"]);
    assert_eq!(reads("list_filter(x -> 'a', y -> true) || coalesce(null, z -> 'a')"), ["x", "z"]);
}

#[test]
fn a_lambda_reads_the_results_of_aggregates_but_they_read_none_of_its_parameters() {
    let input = Schema::new(Rest::Json);
    let mut grouping =
        GroupingBuilder::new(Projection::new(Vec::<(_, Expression)>::new()), &[], &input).unwrap();
    let problem = grouping.compile("list_transform([1], x -> sum(x))").err().unwrap();
    assert!(problem.cause.contains("parameter `x`"), "{problem}");

    let output = grouping.compile("list_transform([1, 2], x -> x * sum(n))").unwrap();
    grouping.add_output(&"v".into(), output).unwrap();
    let grouping = grouping.finish();
    let (aggregate, contribution) = (grouping.aggregate(), grouping.contribution(&sample()).unwrap());
    let mut group = aggregate.start();
    aggregate.add(&mut group, &contribution, Stamp::new(Timestamp::MIN, 0, 0));
    let row = grouping.row(&contribution.key(), [], &aggregate.finish(&group).unwrap()).unwrap();
    assert_eq!(row.get("v").to_string(), "[7,14]");
}
