use std::collections::BTreeMap;

use redbrook_connectors::format;
use redbrook_core::Timestamp;
use serde::Deserialize;

use crate::support::{Input, assert_says, read, try_read};

#[derive(Debug, Deserialize, PartialEq)]
struct Sale {
    at: Timestamp,
    #[serde(rename = "shop code")]
    shop: String,
    amount: f64,
    items: Option<u8>,
    paid: bool,
    kind: Kind,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Web,
    Till,
}

#[tokio::test]
async fn fields_find_their_columns_and_take_their_types() {
    let input = Input::new(
        "Sales\nKind;Note;At;Shop Code;Amount;Items;Paid\n\
         web;x;1970-01-01T00:00:01Z;00501;10,5; 3 ;TRUE\n\
         till;;1970-01-01T00:00:02Z;;4;NA;false\n",
    );
    let outcome = read(input.source(format::csv::<Sale>().nulls(["NA"]))).await;
    let at = Timestamp::from_secs;
    let expected = [
        Sale { at: at(1), shop: "00501".into(), amount: 10.5, items: Some(3), paid: true, kind: Kind::Web },
        Sale { at: at(2), shop: String::new(), amount: 4.0, items: None, paid: false, kind: Kind::Till },
    ];
    assert_eq!(outcome.records, expected);
}

#[derive(Debug, Deserialize, PartialEq)]
struct Line {
    amount: f64,
    items: u8,
}

#[tokio::test]
async fn a_cell_that_does_not_fit_names_its_column() {
    let input = Input::new("amount,items\n\"1,234\",1\n1,256\n,1\n2,2\n");
    let outcome = read(input.source(format::csv::<Line>())).await;
    assert_eq!(outcome.records, [Line { amount: 2.0, items: 2 }]);
    outcome.assert_rejected(&[
        ("in:2", "amount: \"1,234\""),
        ("in:3", "items: \"256\""),
        ("in:4", "amount: the cell is null"),
    ]);
}

#[tokio::test]
async fn a_field_without_a_column_stops_the_job() {
    let error = try_read(Input::new("price,items\n").source(format::csv::<Line>())).await.unwrap_err();
    assert_says(error, &["missing: \"amount\"", "\"price\""]);
}

#[tokio::test]
async fn a_map_takes_every_named_column() {
    let outcome =
        read(Input::new(",a,b,\n0,1,,\n").source(format::csv::<BTreeMap<String, Option<u8>>>())).await;
    assert_eq!(outcome.records, [BTreeMap::from([("a".into(), Some(1)), ("b".into(), None)])]);
}
