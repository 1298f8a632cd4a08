//! The names in an expression, so that a wrong one is refused before anything runs.

use minijinja::machinery::ast::{CallArg, Expr};

#[derive(Debug, PartialEq)]
pub enum Mention {
    /// A variable and the constant keys that follow it, such as `nodes["a"].output`.
    Path(Vec<String>),
    Filter(String),
    Test(String),
}

/// The source must compile.
pub fn mentions(source: &str) -> Vec<Mention> {
    let mut found = Vec::new();
    let Ok(root) = minijinja::machinery::parse_expr(source) else { return found };
    let mut unseen = vec![&root];
    while let Some(expr) = unseen.pop() {
        if let Some(path) = path_of(expr) {
            found.push(Mention::Path(path));
            continue;
        }
        match expr {
            Expr::Filter(e) => found.push(Mention::Filter(e.name.to_owned())),
            Expr::Test(e) => found.push(Mention::Test(e.name.to_owned())),
            _ => {}
        }
        push_parts(expr, &mut unseen);
    }
    found
}

fn push_parts<'a, 'source>(expr: &'a Expr<'source>, parts: &mut Vec<&'a Expr<'source>>) {
    match expr {
        Expr::Var(_) | Expr::Const(_) => {}
        Expr::Slice(e) => parts.extend([&e.expr].into_iter().chain(&e.start).chain(&e.stop).chain(&e.step)),
        Expr::UnaryOp(e) => parts.push(&e.expr),
        Expr::BinOp(e) => parts.extend([&e.left, &e.right]),
        Expr::Compare(e) => parts.extend(e.ops.iter().map(|op| &op.expr).chain([&e.expr])),
        Expr::IfExpr(e) => parts.extend([&e.test_expr, &e.true_expr].into_iter().chain(&e.false_expr)),
        Expr::Filter(e) => parts.extend(e.args.iter().map(argument).chain(&e.expr)),
        Expr::Test(e) => parts.extend(e.args.iter().map(argument).chain([&e.expr])),
        Expr::GetAttr(e) => parts.push(&e.expr),
        Expr::GetItem(e) => parts.extend([&e.expr, &e.subscript_expr]),
        Expr::Call(e) => parts.extend(e.args.iter().map(argument).chain([&e.expr])),
        Expr::List(e) => parts.extend(&e.items),
        Expr::Tuple(e) => parts.extend(&e.items),
        Expr::Map(e) => parts.extend(e.keys.iter().chain(&e.values)),
    }
}

/// Whether it is a variable with keys and indices only, such as `inputs.rows[index]`.
pub fn is_lookup(source: &str) -> bool {
    fn picks(expr: &Expr) -> bool {
        match expr {
            Expr::Var(_) | Expr::Const(_) => true,
            Expr::GetAttr(e) => picks(&e.expr),
            Expr::GetItem(e) => picks(&e.expr) && picks(&e.subscript_expr),
            _ => false,
        }
    }
    minijinja::machinery::parse_expr(source).is_ok_and(|root| picks(&root))
}

fn argument<'a, 'source>(argument: &'a CallArg<'source>) -> &'a Expr<'source> {
    let (CallArg::Pos(expr) | CallArg::Kwarg(_, expr) | CallArg::PosSplat(expr) | CallArg::KwargSplat(expr)) = argument;
    expr
}

fn path_of(mut expr: &Expr) -> Option<Vec<String>> {
    let mut path = Vec::new();
    loop {
        let (key, inner) = match expr {
            Expr::Var(variable) => {
                return Some([variable.id].into_iter().chain(path.into_iter().rev()).map(str::to_owned).collect());
            }
            Expr::GetAttr(e) => (e.name, &e.expr),
            Expr::GetItem(e) => match &e.subscript_expr {
                Expr::Const(key) => (key.value.as_str()?, &e.expr),
                _ => return None,
            },
            _ => return None,
        };
        path.push(key);
        expr = inner;
    }
}
