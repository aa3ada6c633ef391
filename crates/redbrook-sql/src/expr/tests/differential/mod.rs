//! Every function and operator, against DuckDB and PostgreSQL themselves.

mod columns;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;

use redbrook_core::Timestamp;
use redbrook_flow::Stamp;
use redbrook_flow::aggregate::Retract;
use redbrook_testkit::{DatabaseServer, Engine, Sql, python, soak};

use self::columns::{COLUMNS, Column};
use super::*;
use crate::aggregate::{self, Contribution, Grouping, GroupingBuilder, Totals};
use crate::projection::Projection;
use crate::value::{Interval, json};

const DUCKDB: &str = include_str!("duckdb.txt");
const POSTGRES: &str = include_str!("postgres.txt");
const AGGREGATES: &str = include_str!("aggregates.txt");
/// Their results are this project's own, estimates or random, and have tests of their own.
const OWN_FUNCTIONS: &[&str] = &[
    "hash",
    "typeof",
    "omit_fields",
    "approx_count_distinct",
    "approx_quantile",
    "top_k",
    "random",
    "uuid",
    "gen_random_uuid",
];

/// For each row, `{"v": result}` as JSON, or `None` for an error. Or why the whole query failed.
type Answers = Result<Vec<Option<String>>, String>;

/// Each expression of a list, and the database's words for it.
fn expressions(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split_once(" => ").unwrap_or((line, line)))
}

/// Rows of SQL literals.
struct Table(Vec<Vec<String>>);

impl Table {
    fn new() -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let row = |row| COLUMNS.iter().map(|column| column.literal(row, &mut rng)).collect();
        Self((0..if soak() { 5000 } else { 250 }).map(row).collect())
    }

    /// Makes it as `r`, with the type `timestamp` for its times.
    fn sql(&self, timestamp: &str) -> String {
        let ty = |column: &Column| column.ty.replace("timestamp", timestamp);
        let columns: Vec<_> =
            COLUMNS.iter().map(|column| format!("{} {}", column.name, ty(column))).collect();
        let row = |(id, row): (usize, &Vec<String>)| {
            let values = row.iter().zip(COLUMNS).map(|(value, column)| format!("{value}::{}", ty(column)));
            format!("({id}, {})", values.collect::<Vec<_>>().join(", "))
        };
        let rows: Vec<_> = self.0.iter().enumerate().map(row).collect();
        format!(
            "set timezone = 'UTC'; create table r (id int, {}); insert into r values {}",
            columns.join(", "),
            rows.join(", ")
        )
    }

    /// Runs a query in DuckDB for each expression of a list.
    fn ask_duckdb(&self, list: &str, select: fn(&str) -> String) -> Vec<Answers> {
        let mut command = python();
        command.args(["-c", include_str!("run_duckdb.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut duckdb = command.spawn().unwrap();
        for statement in
            std::iter::once(self.sql("timestamp")).chain(expressions(list).map(|(_, text)| select(text)))
        {
            writeln!(duckdb.stdin.as_ref().unwrap(), "{}", serde_json::Value::from(statement)).unwrap();
        }
        drop(duckdb.stdin.take());
        let output = String::from_utf8(duckdb.wait_with_output().unwrap().stdout).unwrap();
        let mut answers = output.lines().map(|line| serde_json::from_str::<Answers>(line).unwrap());
        answers.next().expect("DuckDB has not run").unwrap();
        answers.collect()
    }

    fn records(&self) -> Vec<Record> {
        let field = |(literal, column): (&String, &Column)| {
            let text =
                if column.ty.ends_with("[]") { literal.clone() } else { format!("{literal}::{}", column.ty) };
            let expression = Expression::compile(&text, &Schema::new(Rest::Nothing)).unwrap();
            (column.name.into(), expression.eval(&Record::default()).unwrap().into_owned())
        };
        self.0.iter().map(|row| row.iter().zip(COLUMNS).map(field).collect()).collect()
    }

    /// Rows take turns at having their types declared, and at having them known only from their values.
    fn assert_agrees(&self, list: &str, answers: impl IntoIterator<Item = Answers>) {
        let (records, mut answers, mut wrong) = (self.records(), answers.into_iter(), Vec::new());
        let mut schemas = [Schema::new(Rest::Nothing), Schema::new(Rest::Json)];
        for (name, value) in records[0].iter() {
            schemas[0].set(name, Type::of(value));
            if matches!(value, Value::Timestamp(_)) {
                schemas[1].set(name, Type::Timestamp);
            }
        }
        for (text, _) in expressions(list) {
            if let Err(why) = compare(text, &schemas, &records, answers.next().expect("an answer is missing"))
            {
                wrong.push(format!("{text}\n    {why}"));
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

fn compare(text: &str, schemas: &[Schema], records: &[Record], answers: Answers) -> Result<(), String> {
    let compiled =
        schemas.iter().map(|schema| Expression::compile(text, schema).map_err(|problem| problem.to_string()));
    let (compiled, answers) = (compiled.collect::<Result<Vec<_>, _>>()?, answers?);
    assert_eq!(answers.len(), records.len(), "{text}");
    let mut has_value = false;
    for ((record, answer), expression) in records.iter().zip(answers).zip(compiled.iter().cycle()) {
        let ours = expression.eval(record);
        let agrees = match (&ours, answer.as_deref().and_then(value_of)) {
            (Ok(ours), Some(theirs)) => is_same(ours, &theirs),
            (ours, theirs) => ours.is_err() && theirs.is_none(),
        };
        if !agrees {
            let read: Record = expression
                .reads()
                .names
                .iter()
                .map(|name| (name.clone(), record.get(name).clone()))
                .collect();
            return Err(format!("{} gives {ours:?}, not {answer:?}", Value::object(read)));
        }
        has_value |= ours.is_ok_and(|value| !value.is_null());
    }
    if has_value { Ok(()) } else { Err("no row gives a value".into()) }
}

/// NaN, infinity and a time after the year 9999 are no values here: they reject the record.
fn value_of(answer: &str) -> Option<Value> {
    let Ok(Value::Object(answer)) = json::parse(answer) else { return None };
    let is_far =
        |text: &str| text.split_once('-').is_some_and(|(year, _)| year.len() == 5 && year.starts_with("100"));
    Some(answer.get("v").clone()).filter(|value| !matches!(value, Value::String(text) if is_far(text)))
}

fn is_same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Timestamp(ours), Value::String(theirs)) => {
            let theirs = theirs.trim_end_matches("+00:00").trim_end_matches("+00").replace(' ', "T");
            [format!("{theirs}Z"), format!("{theirs}T00:00:00Z")].contains(&ours.to_string())
        }
        (Value::Interval(ours), Value::String(theirs)) => Interval::parse(theirs) == Some(*ours),
        (Value::Float(_), _) | (_, Value::Float(_)) => {
            let floats = ours.to_f64().zip(theirs.to_f64());
            floats.is_some_and(|(ours, theirs)| (ours - theirs).abs() <= 1e-13 * ours.abs())
        }
        _ => ours.is_same(theirs),
    }
}

#[test]
fn results_are_those_of_duckdb() {
    let table = Table::new();
    let answers =
        table.ask_duckdb(DUCKDB, |text| format!("select try(to_json({{'v': {text}}})) from r order by id"));
    table.assert_agrees(DUCKDB, answers);
}

#[test]
fn aggregates_are_those_of_duckdb() {
    let table = Table::new();
    let (records, mut input) = (table.records(), Schema::new(Rest::Json));
    input.set(&"d".into(), Type::Decimal);
    input.set(&"t".into(), Type::Timestamp);
    let select = |text: &str| format!("select to_json({{'v': {text}}}) from r group by n, k order by n, k");
    let mut answers = table.ask_duckdb(AGGREGATES, select).into_iter();
    for (text, _) in expressions(AGGREGATES) {
        let by = ["n", "k"].map(|name| (name.into(), Expression::path(&[name], &input).unwrap()));
        let mut grouping = GroupingBuilder::new(Projection::new(by), &[], &input).unwrap();
        let output = grouping.compile(text).unwrap();
        grouping.add_output(&"v".into(), output).unwrap();
        let grouping = grouping.finish();
        let appends = Vec::from_iter(records.iter().map(|record| (record.clone(), 1)));
        let mut results = vec![
            rows(&grouping, &grouping.aggregate(), &appends),
            rows(&grouping, &grouping.groups(false, true).unwrap(), &appends),
        ];
        if let Ok(groups) = grouping.groups(true, false) {
            // Each group also has the values of the next record for a while.
            let strays = records.iter().zip(&records[1..]).map(|(record, next)| {
                let mut stray = next.clone();
                ["n", "k"].into_iter().for_each(|name| stray.set(name.into(), record.get(name).clone()));
                stray
            });
            let strays = |weight| strays.clone().map(move |stray| (stray, weight));
            results.push(rows(
                &grouping,
                &groups,
                &Vec::from_iter(strays(2).chain(appends).chain(strays(-2))),
            ));
        }
        let answers = answers.next().unwrap().unwrap_or_else(|cause| panic!("{text}: {cause}"));
        for rows in results {
            assert_eq!(rows.len(), answers.len(), "{text}");
            for (row, answer) in rows.iter().zip(answers.iter().flatten()) {
                assert!(is_same(row.get("v"), &value_of(answer).unwrap()), "{text}: {row:?}, not {answer}");
            }
        }
    }
}

/// The row of each group, in the order of their keys.
fn rows(
    grouping: &Grouping,
    aggregate: &impl Retract<Contribution, Output = Totals>,
    changes: &[(Record, i64)],
) -> Vec<Record> {
    let mut groups = BTreeMap::new();
    for (position, (record, weight)) in (0..).zip(changes) {
        let contribution = grouping.contribution(record).unwrap();
        let group = groups.entry(contribution.key()).or_insert_with(|| aggregate.start());
        aggregate.add_weighted(group, &contribution, *weight, Stamp::new(Timestamp::MIN, 0, position));
    }
    groups
        .iter()
        .map(|(key, group)| grouping.row(key, [], &aggregate.finish(group).unwrap()).unwrap())
        .collect()
}

#[test]
fn results_are_those_of_postgres() {
    let (table, server) = (Table::new(), DatabaseServer::start(Engine::Postgres));
    let mut sql = Sql::connect(&server.create_database()).unwrap();
    sql.run("set extra_float_digits = 1");
    sql.run(&table.sql("timestamptz"));
    let answers = expressions(POSTGRES).map(|(_, text)| {
        let rows = sql.try_run(&format!(
            "create or replace function answer(given r) returns json language plpgsql as $$ begin
                 return (select json_build_object('v', {text}) from (select given.*) as one_row);
             exception when data_exception then return null; end $$;
             select answer(r) from r order by id"
        ))?;
        Ok(rows.into_iter().flatten().map(|answer| Some(answer).filter(|answer| answer != "NULL")).collect())
    });
    table.assert_agrees(POSTGRES, answers);
}

#[test]
fn every_function_and_operator_is_compared() {
    let texts: Vec<_> =
        [DUCKDB, POSTGRES, AGGREGATES].into_iter().flat_map(expressions).map(|(text, _)| text).collect();
    let words =
        texts.iter().flat_map(|text| text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_'));
    let called: Vec<_> = words.filter_map(|word| word.strip_suffix('(')).collect();
    let is_covered = |name: &str| {
        called.contains(&name)
            || OWN_FUNCTIONS.contains(&name)
            || texts.iter().any(|text| text.starts_with(&format!("{name} ")))
    };
    let mut missing: Vec<_> = functions::names()
        .chain(aggregate::NAMES.iter().copied())
        .filter(|name| !is_covered(name))
        .map(String::from)
        .collect();

    let signs = || "+ - * / % ^ | & # < > = ! ~ @ ? ".split(' ');
    for sign in signs().flat_map(|a| signs().flat_map(move |b| signs().map(move |c| [a, b, c].concat()))) {
        let text = format!("a {sign} b");
        if let Ok(Expr::BinaryOp { op, .. }) = parse::parse(&text)
            && Expression::compile(&text, &Schema::new(Rest::Json)).is_ok()
            && !texts.iter().any(|text| text.contains(&format!(" {op} ")))
        {
            missing.push(op.to_string());
        }
    }
    assert!(missing.is_empty(), "add these to a list of expressions: {missing:?}");
}
