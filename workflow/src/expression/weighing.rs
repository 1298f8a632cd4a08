//! MiniJinja charges for a list by its own slots, and for a lazy one not at all; yet printing or comparing one visits
//! all beneath it. So whatever can repeat a value is made to pay for its whole result.

use minijinja::machinery::ast::{BinOpKind, Expr};
use minijinja::value::ValueKind;
use minijinja::{ErrorKind, State, Value};

use super::budget::{Budget, FUEL_BYTES};
use super::mentions::push_parts;

pub const WEIGHED: &str = "_weighed";
const REPEATING_FILTERS: [&str; 6] = ["batch", "chain", "groupby", "map", "slice", "zip"];

/// Both a function and a filter.
pub fn weighed(state: &State, value: &Value) -> Result<Value, minijinja::Error> {
    if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
        let left = Budget::of(state.fuel_levels().map_or(0, |(_, left)| left * FUEL_BYTES));
        left.spend_on(value).map_err(|_| ErrorKind::OutOfFuel)?;
        state.consume_fuel(left.spent() / FUEL_BYTES)?;
    }
    Ok(value.clone())
}

/// The same expression, with each part that can repeat a value passed through [`weighed`].
pub fn with_weighing(source: &str) -> Result<String, minijinja::Error> {
    let root = minijinja::machinery::parse_expr(source)?;
    let (mut unseen, mut insertions) = (vec![&root], Vec::new());
    let (opening, as_filter) = (format!(" {WEIGHED}("), format!("|{WEIGHED} "));
    while let Some(mut expr) = unseen.pop() {
        let (start, end) = (expr.span().start_offset, expr.span().end_offset);
        let mut wrap = |start| insertions.extend([(start, &*opening), (end, ")")]);
        match expr {
            Expr::List(_) | Expr::Tuple(_) | Expr::Map(_) => wrap(start),
            Expr::BinOp(e) if matches!(e.op, BinOpKind::Add | BinOpKind::Mul) => wrap(start),
            Expr::Call(e) if matches!(e.expr, Expr::Var(_)) => wrap(e.expr.span().start_offset),
            Expr::Filter(e) if REPEATING_FILTERS.contains(&e.name) => insertions.push((end, &as_filter)),
            _ => {}
        }
        // A long sum is weighed once, or it would nest past the parser's limit.
        while let Expr::BinOp(sum) = expr
            && let (BinOpKind::Add, Expr::BinOp(left)) = (&sum.op, &sum.left)
            && matches!(left.op, BinOpKind::Add)
        {
            unseen.push(&sum.right);
            expr = &sum.left;
        }
        push_parts(expr, &mut unseen);
    }
    // Of those at one place, a part's comes before that of the whole.
    insertions.reverse();
    insertions.sort_by_key(|(at, _)| *at);
    let (mut text, mut done) = (String::new(), 0);
    for (at, inserted) in insertions {
        text.extend([source.get(done..at as usize).unwrap_or_default(), inserted]);
        done = at as usize;
    }
    Ok(text + source.get(done..).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::super::ENVIRONMENT;
    use super::*;

    #[test]
    fn weighing_changes_no_result() {
        let sum = vec!["[1]"; 200].join("+");
        let sources = [
            "(1 + 2) * (3 - 1) / 2 * -2 ** 2 + 1",
            "(['é', [2]][1][0] + {'a': (1, 2)}.a[1]) ~ ()",
            "2 * range(7) | batch(2) | map('sum') | sum + [[1], [2]] | map('first') | sum",
            "[0] + [1, 2] | map('string') | list if not[] else dict(a=[1]).a",
            "1 in[1]and [1, 2] | zip([3] * 2) is iterable and 2 is in [1 + 1]",
            "dict(*[{'a': 1}], b=2) | items | list + [1] | chain([2])",
            "[nothing, 1][1] + [nothing | default(2)][0]",
            &sum,
        ];
        let result = |source: &str| ENVIRONMENT.compile_expression(source).and_then(|each| each.eval(())).unwrap();
        for source in sources {
            let weighing = with_weighing(source).unwrap();
            assert!(weighing.contains(WEIGHED));
            assert_eq!(result(&weighing).to_string(), result(source).to_string(), "{weighing}");
        }
    }
}
