//! Tries every operator and filter on every pair of types, against a plain model. `SEED=n` runs one case.

mod filters;
mod operators;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Budget, ENVIRONMENT, Expression};
use crate::code;

const SEEDS: u64 = 40;
const TEXTS: [&str; 10] = ["", "a", "B", "b", "3", "2.5", "true", "FALSE", "a,B", "2026-03-04"];

/// An expression of `a` and `b`, and its value; `None` where it must be refused.
type Form = (&'static str, fn(&Value, &Value) -> Option<Value>);

fn one_of_each_type(rng: &mut Rng) -> Vec<Value> {
    let text = |rng: &mut Rng| TEXTS[rng.usize(..TEXTS.len())];
    vec![
        Value::Null,
        json!(rng.bool()),
        json!(rng.i64(-3..=4)),
        json!(rng.i64(-3..=3) as f64 + 0.5),
        json!(text(rng)),
        (0..rng.usize(1..4)).map(|_| rng.i64(0..4)).collect(),
        (0..rng.usize(1..4)).map(|_| text(rng)).collect(),
        (0..rng.usize(1..4)).map(|_| json!({"a": rng.i64(0..3)})).collect(),
        json!({"a": rng.i64(0..3), "b": rng.i64(0..3)}),
    ]
}

fn evaluate(source: &str, a: &Value, b: &Value) -> Result<Value, crate::Failure> {
    let context = crate::json::parse(&json!({"a": a, "b": b}).to_string()).unwrap();
    let value = Expression::compile(source).unwrap().evaluate(&context, &Budget::heavy(1 << 20))?;
    Ok(serde_json::from_str(&crate::json::to_json(&value, "it", 1 << 20)?).unwrap())
}

#[test]
fn each_operation_gives_the_right_value_or_an_expression_error() {
    let seeds = std::env::var("SEED").map_or(0..SEEDS, |seed| seed.parse().map(|seed: u64| seed..seed + 1).unwrap());
    let mut faults = std::collections::BTreeMap::new();
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let lefts = one_of_each_type(&mut rng);
        let rights = one_of_each_type(&mut rng);
        for (source, model) in operators::FORMS.iter().chain(filters::FORMS) {
            for (a, b) in lefts.iter().flat_map(|a| rights.iter().map(move |b| (a, b))) {
                let found = evaluate(source, a, b).map_err(|failure| assert_eq!(failure.code, code::EXPRESSION)).ok();
                let wanted = model(a, b);
                if found != wanted {
                    faults.entry(source).or_insert(format!("a={a} b={b}: {found:?}, not {wanted:?}; SEED={seed}"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn numbers_and_times_keep_what_was_written() {
    let cases = [
        ("'v' ~ 3.10", json!("v3.10")),
        ("[3.9, 3.10] | join(' ')", json!("3.9 3.10")),
        ("range(6 / 2)", json!([0, 1, 2])),
        ("'0.33333333333333333333' | fromjson | round(2)", json!(0.33)),
        ("'2026-03-04T06:00:00+09:00' | date", json!("2026-03-04")),
        ("'2026-03-04T06:00:00+09:00' | date('%d %H', 'UTC')", json!("03 21")),
        ("'2026-03-04T06:00:00[Asia/Tokyo]' | date('%d %H', 'America/New_York')", json!("03 16")),
        ("'2026-03-29' | date('%H:%M %z', 'Europe/Paris', '1d')", json!("00:00 +0200")),
    ];
    for (source, wanted) in cases {
        assert_eq!(evaluate(source, &Value::Null, &Value::Null), Ok(wanted), "{source}");
    }
    for source in ["'12345678901234567.89' | int(0)", "9007199254740993 / 1", "9007199254740993.0 + 1"] {
        assert!(evaluate(source, &Value::Null, &Value::Null).is_err(), "{source}");
    }
}

#[test]
fn the_model_has_every_filter() {
    // MiniJinja lists its filters nowhere else.
    let described = format!("{:?}", *ENVIRONMENT);
    let (_, listed) = described.split_once("filters: [").unwrap();
    let stock: Vec<_> = listed.split(']').next().unwrap().split(", ").map(|name| name.trim_matches('"')).collect();
    assert!(stock.contains(&"sum"), "{described}");
    for name in stock.into_iter().chain(super::filters::OWN) {
        let names_it = |(source, _): &Form| source.split(['(', ' ']).nth(2) == Some(name);
        assert!(filters::FORMS.iter().any(names_it), "{name}");
    }
}
