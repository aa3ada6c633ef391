//! Records that are taken back, and accumulators that are stored in pieces.

use redbrook_flow::aggregate::Retract;

use super::*;

fn partial(aggregates: &Compiled, changes: impl IntoIterator<Item = (Record, i64)>) -> Accumulators {
    let mut accumulators = Accumulators::default();
    for (record, weight) in changes {
        aggregates.add_weighted(
            &mut accumulators,
            &aggregates.0.contribution(&record).unwrap(),
            weight,
            stamp(0),
        );
    }
    stored(&accumulators)
}

/// The results once `gone` have left, by way of another accumulator.
fn without(outputs: &[&str], kept: &[&str], gone: &[&str]) -> String {
    let aggregates = compile_for(Usage::Changes, outputs, Rest::Json).unwrap();
    let mut accumulators = fold(&aggregates, of_x(&[gone, kept].concat()));
    aggregates.merge(&mut accumulators, &partial(&aggregates, of_x(gone).into_iter().map(|gone| (gone, -1))));
    results(&aggregates, accumulators).unwrap()
}

/// Keeps an accumulator as a step's state does.
#[derive(Default)]
struct Store {
    head: Vec<u8>,
    pieces: Vec<Vec<u8>>,
}

impl Store {
    /// Says how many bytes it wrote.
    fn save(&mut self, aggregates: &Compiled, accumulators: &mut Accumulators) -> usize {
        if aggregates.is_worth_rewriting(accumulators) {
            self.pieces.clear();
            let old = std::mem::take(accumulators);
            aggregates.merge(accumulators, &old);
        }
        let Parts { head, growth } = aggregates.parts(accumulators).unwrap();
        let growth = growth.map(|growth| rmp_serde::to_vec_named(&growth).unwrap());
        self.head = rmp_serde::to_vec_named(&head).unwrap();
        self.pieces.extend(growth.clone());
        self.head.len() + growth.map_or(0, |growth| growth.len())
    }

    fn load(&self, aggregates: &Compiled) -> Accumulators {
        let mut accumulators = rmp_serde::from_slice(&self.head).unwrap();
        aggregates.parts(&mut accumulators);
        for piece in &self.pieces {
            aggregates.merge(&mut accumulators, &rmp_serde::from_slice(piece).unwrap());
            aggregates.parts(&mut accumulators);
        }
        accumulators
    }

    fn size(&self) -> usize {
        self.head.len() + self.pieces.iter().map(Vec::len).sum::<usize>()
    }
}

#[test]
fn a_result_does_not_remember_what_has_left() {
    let outputs = ["sum(x)", "avg(x)", "var_pop(x)"];
    assert_eq!(without(&outputs, &["1", "2"], &["1e300", "0.1", "1e-300"]), "[3,1.5,0.25]");
    assert_eq!(without(&outputs, &["0.5", "0.5"], &["9223372036854775807", "7"]), "[1.0,0.5,0.0]");
    assert_eq!(without(&outputs, &[], &["0.1", "3"]), "[null,null,null]");
    assert_eq!(without(&["sum(cast(x as decimal))"], &[r#""1.50""#, "2"], &[r#""0.00001""#]), "[3.50]");
    assert_eq!(without(&["min(x)", "sum(distinct x)"], &["1.0"], &["1"]), "[1.0,1.0]");
    assert_eq!(without(&["max(x)"], &[r#"{"a":1,"b":2}"#], &[r#"{"b":2,"a":1}"#]), r#"[{"a":1,"b":2}]"#);
}

#[test]
fn the_estimates_are_exact() {
    assert_eq!(
        without(SKETCHES, &["3", "null", "1", "-2", "1.0"], &["3", "3", "8"]),
        r#"[3,3,1.0,[{"value":1,"count":2},{"value":-2,"count":1}]]"#
    );
}

#[test]
fn first_and_last_need_an_order() {
    let problem = compile_for(Usage::Changes, &["last(x)"], Rest::Json).err().unwrap().to_string();
    assert!(problem.contains("`last(status order by updated_at)`"), "{problem}");
}

#[test]
fn a_long_history_gives_what_its_last_rows_would() {
    let outputs = [
        "min(x)",
        "max(x)",
        "median(x)",
        "median(distinct x)",
        "approx_quantile(x, 0.9)",
        "count(distinct x)",
        "sum(distinct x)",
        "stddev(distinct x)",
        "top_k(x, 3)",
        "arg_max(x, x % 7)",
        "list(distinct x order by x desc)",
    ];
    for usage in [Usage::Changes, Usage::Groups { has_order: false }] {
        let aggregates = compile_for(usage, &outputs, Rest::Json).unwrap();
        let (mut dice, mut rows) = (fastrand::Rng::with_seed(1), Vec::new());
        let (mut accumulators, mut store) = (Accumulators::default(), Store::default());
        for step in 0..120 {
            let changes = Vec::from_iter((0..dice.usize(1..12)).map(|_| {
                // The rows grow in number and dwindle, twice.
                let is_deletion = dice.u8(..10) < if step % 60 < 30 { 2 } else { 9 };
                if usage == Usage::Changes && is_deletion && !rows.is_empty() {
                    return (rows.swap_remove(dice.usize(..rows.len())), -1);
                }
                let fraction = dice.choice(["", "", ".0", ".1"]).unwrap();
                rows.push(record(&format!(r#"{{"x": {}{fraction}}}"#, dice.i32(-40..40))));
                (rows[rows.len() - 1].clone(), 1)
            }));
            aggregates.merge(&mut accumulators, &partial(&aggregates, changes));
            let expected = results(&aggregates, fold(&aggregates, rows.clone())).unwrap();
            assert_eq!(results(&aggregates, &accumulators).unwrap(), expected, "step {step}");
            store.save(&aggregates, &mut accumulators);
            if dice.u8(..8) == 0 {
                accumulators = store.load(&aggregates);
            }
        }
    }
}

#[test]
fn a_commit_costs_what_changed_and_what_has_left_is_not_kept() {
    let aggregates = compile_for(Usage::Changes, &["median(x)"], Rest::Json).unwrap();
    let row = |x| Record::from_iter([("x".into(), Value::Int(x))]);
    let (mut accumulators, mut store) = (fold(&aggregates, (1000..2000).map(row)), Store::default());
    let (whole, mut written) = (store.save(&aggregates, &mut accumulators), 0);
    for x in 1000..4000 {
        aggregates.merge(&mut accumulators, &partial(&aggregates, [(row(x), -1), (row(x + 1000), 1)]));
        written += store.save(&aggregates, &mut accumulators);
        assert!(store.size() < 3 * whole, "{} of {whole}", store.size());
    }
    assert!(written < 3000 * 100, "{written}");
    assert_eq!(results(&aggregates, store.load(&aggregates)).unwrap(), "[4499.5]");

    aggregates.merge(&mut accumulators, &partial(&aggregates, (4001..5000).map(|x| (row(x), -1))));
    store.save(&aggregates, &mut accumulators);
    assert!(store.size() < 100, "{}", store.size());
}
