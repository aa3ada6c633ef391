use super::*;

fn reader(declared: &[(&str, Conversion)], required: &FieldSet) -> RecordReader {
    let declared =
        declared.iter().map(|(name, conversion)| (SmolStr::new(name), conversion.clone())).collect();
    RecordReader::new(&Decoding { declared, nulls: vec!["NA".into()], ..Decoding::default() }, required)
}

fn shown(result: Result<Record, Fault>) -> String {
    result.map_or_else(|fault| fault, |record| serde_json::to_string(&record).unwrap())
}

fn from_json(conversion: Conversion, value: &str) -> String {
    shown(reader(&[("x", conversion)], &FieldSet::default()).json(format!(r#"{{"x": {value}}}"#).as_bytes()))
}

fn from_text(conversion: Conversion, text: &str) -> String {
    shown(reader(&[("x", conversion)], &FieldSet::default()).texts([(&b"x"[..], text.as_bytes())]))
}

#[test]
fn only_needed_fields_are_built_but_the_whole_line_is_checked() {
    let reader = reader(&[], &FieldSet::default().with(&["b".into(), "z".into()]));
    assert_eq!(shown(reader.json(br#"{"a": {"b": [1e999]}, "\u0062": 2}"#)), r#"{"b":2,"z":null}"#);
    for line in [&br#"{"b": 2, "a": tru}"#[..], br#"{"b": 2} x"#, b"1", b""] {
        assert!(shown(reader.json(line)).starts_with("not valid JSON"));
    }
    assert!(shown(reader.json(b"{\"a\": \"\xff\"}")).contains("not UTF-8"));
}

#[test]
fn an_array_is_told_apart_from_broken_json() {
    assert!(shown(reader(&[], &FieldSet::whole()).json(br#" [{"a": 1},"#)).contains("format: json"));
}

#[test]
fn a_whole_record_keeps_its_order_and_gains_no_field() {
    let reader = reader(&[("n", Conversion::Int), ("absent", Conversion::Int)], &FieldSet::whole());
    assert_eq!(
        shown(reader.json(br#"{"z": 1.0, "n": "7", "a": "NA", "z": 2.0}"#)),
        r#"{"z":2.0,"n":7,"a":null}"#
    );
}

#[test]
fn json_values_are_converted_without_loss() {
    let digits = "12345678901234567890123456.7890";
    assert_eq!(from_json(Conversion::Decimal, digits), format!(r#"{{"x":{digits}}}"#));
    assert_eq!(from_json(Conversion::Int, "9007199254740993.0"), r#"{"x":9007199254740993}"#);
    assert_eq!(from_json(Conversion::Float, "1"), r#"{"x":1.0}"#);
    assert_eq!(from_json(Conversion::String, "1.50"), r#"{"x":"1.50"}"#);
    assert_eq!(from_json(Conversion::Bool, "0"), r#"{"x":false}"#);
    assert_eq!(from_json(Conversion::Int, "null"), r#"{"x":null}"#);
    assert_eq!(from_json(Conversion::Keep, r#""""#), r#"{"x":""}"#);
}

#[test]
fn a_value_of_another_type_names_its_field() {
    for (conversion, value, cause) in [
        (Conversion::Float, r#""ten""#, "not a number"),
        (Conversion::Float, r#""""#, "not a number"),
        (Conversion::Int, "1.5", "not a whole number"),
        (Conversion::Int, "9223372036854775808", "not a whole number"),
        (Conversion::Int, "true", "expected a number"),
        (Conversion::List, "{}", "expected a list"),
        (Conversion::Timestamp(TimeReader::default()), "1714557605", "`unit`"),
    ] {
        let fault = from_json(conversion, value);
        assert!(fault.starts_with("field `x`: ") && fault.contains(cause), "{fault}");
    }
}

#[test]
fn text_stays_text_until_it_is_declared() {
    assert_eq!(from_text(Conversion::Keep, " 00501"), r#"{"x":" 00501"}"#);
    assert_eq!(from_text(Conversion::Int, " 00501 "), r#"{"x":501}"#);
    assert_eq!(from_text(Conversion::Bool, "YES"), r#"{"x":true}"#);
    assert_eq!(from_text(Conversion::List, "[1, 2]"), r#"{"x":[1,2]}"#);
    for (conversion, text) in [(Conversion::Keep, ""), (Conversion::String, "NA"), (Conversion::Int, " ")] {
        assert_eq!(from_text(conversion, text), r#"{"x":null}"#);
    }
    assert!(from_text(Conversion::Float, "1,234").contains("`decimal`"));
}

#[test]
fn semicolons_make_the_comma_a_decimal_mark() {
    let reader = reader(&[("amount", Conversion::Decimal)], &FieldSet::default().with(&["shop".into()]));
    let row = |separator| {
        let columns = reader.under_header(["shop", "note", "amount"], separator);
        shown(reader.row(&columns, |index| ["a", "unused", "1,250"][index]))
    };
    assert_eq!(row(b';'), r#"{"shop":"a","amount":1.250}"#);
    assert!(row(b'\t').contains("`decimal`"));
}

#[test]
fn a_name_in_another_case_is_read_where_the_exact_one_is_absent() {
    let required = FieldSet::whole().with(&["größe".into()]);
    for (text, expected) in [
        (r#"{"x": 0, "Amount": "1", "GRÖßE": 2, "Y": 3}"#, r#"{"x":0,"amount":1,"größe":2,"Y":3}"#),
        (r#"{"Amount": "no number", "amount": null}"#, r#"{"Amount":"no number","amount":null}"#),
        (r#"{"Amount": 1, "Amount": 2}"#, r#"{"amount":2}"#),
        (r#"{"Amount": "ten"}"#, "field `Amount`: "),
        (r#"{"Amount": 1, "AMOUNT": 2}"#, r#""amount" could be "Amount" or "AMOUNT""#),
    ] {
        let read = shown(reader(&[("amount", Conversion::Int)], &required).json(text.as_bytes()));
        assert!(read.starts_with(expected), "{text}: {read}");
    }
    let entry = reader(&[("n", Conversion::Int)], &FieldSet::default()).texts([(&b"N"[..], &b"7"[..])]);
    assert_eq!(shown(entry), r#"{"n":7}"#);
}

#[test]
fn names_in_another_case_take_the_fast_path() {
    let reader = reader(&[("amount", Conversion::Int)], &FieldSet::default());
    reader.json(br#"{"Amount":1}"#).unwrap();
    let mut record = reader.start_json();
    assert_eq!(reader.key_order().unwrap().read(r#"{"Amount":2}"#, &reader, &mut record), Some(()));
    assert_eq!(shown(Ok(record)), r#"{"amount":2}"#);
}

#[test]
fn two_spellings_are_one_field_unless_both_are_declared() {
    let required = FieldSet::default().with(&["t".into(), "T".into()]);
    let read = |declared: &[_]| shown(reader(declared, &required).json(br#"{"T": 1}"#));
    assert_eq!(read(&[]), r#"{"t":1,"T":1}"#);
    assert_eq!(read(&[("t", Conversion::Int), ("T", Conversion::Int)]), r#"{"t":null,"T":1}"#);
}

#[test]
fn a_reader_gives_the_same_whatever_it_has_read_before() {
    let texts = [
        r#"{"a":1,"b":"x","c":[1]}"#,
        r#"{"a":007,"b":"x","c":[1]}"#,
        r#"{"a":1.5,"b":"\n","c":{"d":null}}"#,
        r#"{"a":9223372036854775808,"b":2,"c":3} "#,
        r#"{"a":-1,"b":"x","c":[1]},"#,
        r#"{"a":1,"b":"x","c":[1],"a":2}"#,
        r#" { "b" : "x" , "a" : 12e1 }"#,
        r#"{"a":1,"b":"x"}"#,
        r#"{"A":1,"b":"x","Z":2}"#,
        r#"{"A":1,"a":2,"B":3}"#,
        r#"{"a":"#,
        "{}",
    ];
    let names = ["a", "b", "z", "A"].map(SmolStr::new);
    for required in [
        FieldSet::whole(),
        FieldSet::default().with(&names[..3]),
        FieldSet::whole().with(&names[..3]),
        FieldSet::whole().with(&names),
    ] {
        let reader = || RecordReader::new(&Decoding::default(), &required);
        for first in texts {
            let used = reader();
            drop(used.json(first.as_bytes()));
            texts
                .iter()
                .for_each(|text| assert_eq!(used.json(text.as_bytes()), reader().json(text.as_bytes())));
        }
    }
}
