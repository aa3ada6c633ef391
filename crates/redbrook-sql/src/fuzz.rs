//! What must hold for any expression, any query, and any JSON text.

use redbrook_core::{Permits, Timestamp};
use redbrook_flow::{Items, Job, Stream};

use crate::expr::Expression;
use crate::lower::{Connectors, Rows, lower};
use crate::plan::{EventTime, Op, Plan, Scan, Sink};
use crate::problem::Problem;
use crate::query::{Catalog, tables_in};
use crate::rewrite::rewrite;
use crate::schema::{FieldSet, Rest, Schema, Type};
use crate::value::{Record, Value, json};

const SAMPLE: &str = r#"{"n": 7, "zero": 0, "big": 9223372036854775807, "x": 2.5, "s": "Zürich", "nothing": null,
    "l": [3, null, 1], "o": {"a": {"b": ["p", "q"]}}, "j": "{\"k\": \"v\", \"n\": [10, 20]}"}"#;

/// An expression that compiles, with types declared or not, gives a value of the type that it promised.
pub fn expression(text: &str) {
    let Ok(Value::Object(sample)) = json::parse(SAMPLE) else { unreachable!("the sample is an object") };
    let mut sample = (*sample).clone();
    sample.push("t".into(), Value::Timestamp(Timestamp::from_millis(1_711_895_720_250)));
    let mut declared = Schema::new(Rest::Text);
    sample.iter().for_each(|(name, value)| declared.set(name, Type::of(value)));

    for schema in [declared, Schema::new(Rest::Json)] {
        let Ok(expression) = Expression::compile(text, &schema) else { continue };
        let Ok(value) = expression.eval(&sample) else { continue };
        let promised = expression.ty();
        assert!(promised.either(&Type::of(&value)).is_some(), "typed {promised:?}, but gave {value:?}");
        assert!(serde_json::to_vec(&*value).is_ok());
    }
}

/// What is read as JSON is JSON to an independent parser too, and reads the same once it is printed.
pub fn json(text: &str) {
    let Ok(value) = json::parse(text) else { return };
    assert!(serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
    let printed = serde_json::to_string(&value).ok().and_then(|printed| json::parse(&printed).ok());
    assert_eq!(printed, Some(value));
}

/// A query is bound and lowered, or else refused with a place in its text.
pub fn query(text: &str) {
    let (mut plan, mut catalog, mut schema) = (Plan::default(), Catalog::default(), Schema::new(Rest::Json));
    schema.set(&"date_time".into(), Type::Timestamp);
    for name in ["bid", "auction", "person", "orders", "customers"] {
        let (schema, time) = (schema.clone().into(), EventTime::Column("date_time".into()));
        let scan = Scan {
            source: 0,
            name: name.into(),
            schema,
            time,
            declared: Vec::new(),
            fields: FieldSet::whole(),
        };
        catalog.add_table(name, plan.add(None, Op::Scan(scan), &[]).expect("a scan has no input"));
    }
    let changing = "select date_time, id, status, max(cents) as cents from orders group by all";
    catalog.add_view("items", changing, &mut plan).expect("the view is valid");
    match tables_in(text).and_then(|_| catalog.bind(text, &mut plan)) {
        Err(problem) => assert!(problem.span.is_some_and(|span| text.get(span).is_some())),
        Ok(rows) => {
            let sink = Sink { sink: 0, name: "nowhere".into(), fields: FieldSet::whole(), keeps_rows: false };
            plan.add(None, Op::Sink(sink), &[rows]).expect("a sink takes any rows");
            let (plan, job) = (rewrite(plan), Job::new("fuzz"));
            assert!(!plan.explain().to_string().is_empty());
            _ = lower(&plan, &job, &mut Nowhere(&job)).map(|()| job.check());
        }
    }
}

/// Sources with no records, and sinks that drop them.
struct Nowhere<'a>(&'a Job);

impl<'a> Connectors for Nowhere<'a> {
    fn scan(&mut self, _: &Scan) -> Result<Stream<Record>, Problem> {
        Ok(self.0.read(Items::new([])).event_time(|_| Timestamp::MIN, std::time::Duration::ZERO))
    }

    fn sink(&mut self, _: &Sink, rows: Rows) -> Result<(), Problem> {
        match rows {
            Rows::Appends(records) => records.discard(),
            Rows::Changes(changes) => changes.discard(),
        }
        Ok(())
    }

    fn permits(&self, _: usize, _: Option<&str>) -> impl Permits + use<'a> {
        Unlimited
    }
}

struct Unlimited;

impl Permits for Unlimited {
    async fn permit(&self, _: &str) -> redbrook_core::Result<()> {
        Ok(())
    }
}
