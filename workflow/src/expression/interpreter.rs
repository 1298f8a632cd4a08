//! Evaluates the tree that MiniJinja's parser makes. MiniJinja's own machine would compare and convert across types.

use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::{State, Value};

use super::arguments::Arguments;
use super::budget::charge_whole;
use super::compare::compare;
use super::operators::{Arithmetic, index, slice};
use super::types::{Result, Type, boolean, expect, items, mismatch, number, refusal, spelled_out, text, whole};
use super::{filters, predicates};
use crate::json::Number;

pub struct Interpreter<'a> {
    /// Holds the fuel, and MiniJinja's own filters.
    pub state: State<'static, 'static>,
    pub context: &'a Value,
    pub source: &'a str,
}

impl Interpreter<'_> {
    pub fn evaluate(&mut self, expr: &Expr) -> Result<Value> {
        self.state.consume_fuel(1)?;
        match expr {
            Expr::Const(constant) => Ok(self.constant(constant)),
            Expr::Var(variable) => self.variable(variable.id),
            Expr::GetAttr(e) => index(&self.evaluate(&e.expr)?, &e.name.into()),
            Expr::GetItem(e) => index(&self.evaluate(&e.expr)?, &self.evaluate(&e.subscript_expr)?),
            Expr::Slice(e) => self.slice(e),
            Expr::UnaryOp(e) => self.unary(e),
            Expr::BinOp(e) => self.binary(e),
            Expr::Compare(e) => self.chain_of_comparisons(e),
            Expr::IfExpr(e) => self.choice(e),
            Expr::Filter(e) => self.filter(e),
            Expr::Test(e) => self.test(e),
            Expr::Call(e) => self.call(e),
            Expr::List(e) => self.list(&e.items),
            Expr::Tuple(e) => self.list(&e.items),
            Expr::Map(e) => self.map(e),
        }
    }

    /// The parser has made a float of `3.10`, so its spelling comes from the source.
    fn constant(&self, constant: &ast::Spanned<ast::Const>) -> Value {
        let value = &constant.value;
        let span = constant.span();
        let written = self.source.get(span.start_offset as usize..span.end_offset as usize);
        let spelled = written.filter(|_| value.is_number() && !value.is_integer()).map(crate::json::parse);
        spelled.and_then(Result::ok).unwrap_or_else(|| value.clone())
    }

    fn variable(&self, name: &str) -> Result<Value> {
        let own = self.context.get_attr(name)?;
        Ok(if own.is_undefined() { self.state.lookup(name).unwrap_or_default() } else { own })
    }

    fn or_null(&mut self, expr: &Option<Expr>) -> Result<Value> {
        expr.as_ref().map_or(Ok(().into()), |expr| self.evaluate(expr))
    }

    fn slice(&mut self, e: &ast::Slice) -> Result<Value> {
        let value = self.evaluate(&e.expr)?;
        let bounds = [self.or_null(&e.start)?, self.or_null(&e.stop)?, self.or_null(&e.step)?];
        slice(&self.state, &value, &bounds)
    }

    fn unary(&mut self, e: &ast::UnaryOp) -> Result<Value> {
        let value = self.evaluate(&e.expr)?;
        match e.op {
            UnaryOpKind::Not => Ok((!boolean("not", &value)?).into()),
            UnaryOpKind::Neg => Arithmetic::Subtract.compute(Number::Whole(0), number("-", &value)?).map(Value::from),
        }
    }

    fn binary(&mut self, e: &ast::BinOp) -> Result<Value> {
        let left = self.evaluate(&e.left)?;
        let arithmetic = match e.op {
            BinOpKind::Add => Arithmetic::Add,
            BinOpKind::Sub => Arithmetic::Subtract,
            BinOpKind::Mul => Arithmetic::Multiply,
            BinOpKind::Div => Arithmetic::Divide,
            BinOpKind::FloorDiv => Arithmetic::FloorDivide,
            BinOpKind::Rem => Arithmetic::Remainder,
            BinOpKind::Pow => Arithmetic::Power,
            BinOpKind::ScAnd => return self.and(&left, &e.right),
            BinOpKind::ScOr => return self.or(left, &e.right),
            BinOpKind::Concat => return self.concatenate(&left, e),
            BinOpKind::Eq => return self.comparison(&CompareOpKind::Eq, &left, &e.right),
            BinOpKind::Ne => return self.comparison(&CompareOpKind::Ne, &left, &e.right),
            BinOpKind::Lt => return self.comparison(&CompareOpKind::Lt, &left, &e.right),
            BinOpKind::Lte => return self.comparison(&CompareOpKind::Lte, &left, &e.right),
            BinOpKind::Gt => return self.comparison(&CompareOpKind::Gt, &left, &e.right),
            BinOpKind::Gte => return self.comparison(&CompareOpKind::Gte, &left, &e.right),
            BinOpKind::In => return self.comparison(&CompareOpKind::In, &left, &e.right),
        };
        let right = self.evaluate(&e.right)?;
        arithmetic.apply(&self.state, &left, &right)
    }

    fn and(&mut self, left: &Value, right: &Expr) -> Result<Value> {
        Ok((boolean("and", left)? && boolean("and", &self.evaluate(right)?)?).into())
    }

    /// Beside its logic, `a or b` gives `b` in place of an `a` that is null, or is empty and of the same type.
    fn or(&mut self, left: Value, right: &Expr) -> Result<Value> {
        match Type::of(&left) {
            Type::Boolean => Ok((left.is_true() || boolean("or", &self.evaluate(right)?)?).into()),
            Type::Null => self.evaluate(right),
            Type::Missing => Err(mismatch("or", Type::Missing, Type::Missing)),
            own => match self.evaluate(right) {
                Ok(right) if ![own, Type::Null, Type::Missing].contains(&Type::of(&right)) => {
                    Err(mismatch("or", own, Type::of(&right)))
                }
                _ if left.is_true() => Ok(left),
                right => right,
            },
        }
    }

    fn concatenate(&mut self, left: &Value, e: &ast::BinOp) -> Result<Value> {
        let right = self.evaluate(&e.right)?;
        let mut text = String::new();
        for (value, expr) in [(left, &e.left), (&right, &e.right)] {
            let lacks_its_else = value.is_undefined() && matches!(expr, Expr::IfExpr(e) if e.false_expr.is_none());
            if !lacks_its_else {
                text += &spelled_out(&self.state, value)?;
            }
        }
        Ok(text.into())
    }

    fn comparison(&mut self, operator: &CompareOpKind, left: &Value, right: &Expr) -> Result<Value> {
        let right = self.evaluate(right)?;
        compare(&self.state, operator, left, &right).map(Value::from)
    }

    fn chain_of_comparisons(&mut self, e: &ast::Compare) -> Result<Value> {
        let mut left = self.evaluate(&e.expr)?;
        for step in &e.ops {
            let right = self.evaluate(&step.expr)?;
            if !compare(&self.state, &step.op, &left, &right)? {
                return Ok(false.into());
            }
            left = right;
        }
        Ok(true.into())
    }

    fn choice(&mut self, e: &ast::IfExpr) -> Result<Value> {
        let test = self.evaluate(&e.test_expr)?;
        // "Is there anything" has one reading. A string or a number, such as "false" or "0", has two.
        let holds = match Type::of(&test) {
            Type::Null | Type::List | Type::Map => test.is_true(),
            _ => boolean("if", &test)?,
        };
        match (holds, &e.false_expr) {
            (true, _) => self.evaluate(&e.true_expr),
            (false, Some(otherwise)) => self.evaluate(otherwise),
            (false, None) => Ok(Value::UNDEFINED),
        }
    }

    fn filter(&mut self, e: &ast::Filter) -> Result<Value> {
        let value = self.or_null(&e.expr)?;
        let arguments = self.arguments(&e.args)?;
        filters::apply(&mut self.state, e.name, &value, arguments)
    }

    fn test(&mut self, e: &ast::Test) -> Result<Value> {
        let value = self.evaluate(&e.expr)?;
        let arguments = self.arguments(&e.args)?;
        predicates::holds(&mut self.state, e.name, &value, arguments).map(Value::from)
    }

    fn call(&mut self, e: &ast::Call) -> Result<Value> {
        let Expr::Var(function) = &e.expr else {
            return Err(refusal("a value has no methods; use a filter, as in `name | upper`"));
        };
        let mut arguments = self.arguments(&e.args)?;
        for argument in &mut arguments.positional {
            match function.id {
                "range" => *argument = Number::Whole(whole("range", argument)?).into(),
                name => drop(expect(name, &[Type::Map], argument)?),
            }
        }
        let result = self.variable(function.id)?.call(&mut self.state, &arguments.take_all(None))?;
        charge_whole(&self.state, result)
    }

    fn arguments(&mut self, written: &[CallArg]) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for argument in written {
            match argument {
                CallArg::Pos(expr) => arguments.positional.push_back(self.evaluate(expr)?),
                CallArg::Kwarg(name, expr) => arguments.named.push(((*name).to_owned(), self.evaluate(expr)?)),
                CallArg::PosSplat(expr) => {
                    let list = self.evaluate(expr)?;
                    arguments.positional.extend(items(&self.state, "*", &[Type::List], &list)?);
                }
                CallArg::KwargSplat(expr) => {
                    let map = self.evaluate(expr)?;
                    for name in items(&self.state, "**", &[Type::Map], &map)? {
                        arguments.named.push((text("**", &name)?.to_owned(), map.get_item(&name)?));
                    }
                }
            }
        }
        Ok(arguments)
    }

    fn list(&mut self, items: &[Expr]) -> Result<Value> {
        let items = items.iter().map(|item| self.evaluate(item)).collect::<Result<Vec<_>>>()?;
        charge_whole(&self.state, items.into())
    }

    fn map(&mut self, e: &ast::Map) -> Result<Value> {
        let mut entries: Vec<(Value, Value)> = Vec::new();
        for (key, value) in e.keys.iter().zip(&e.values) {
            let key = self.evaluate(key)?;
            let kind = expect("{ }", &[Type::Text, Type::Number, Type::Boolean], &key)?;
            if let Some(first) = entries.first().map(|(first, _)| Type::of(first)).filter(|first| *first != kind) {
                return Err(mismatch("{ }", first, kind));
            }
            entries.push((Number::of(&key).map_or(key, Value::from), self.evaluate(value)?));
        }
        charge_whole(&self.state, Value::from_pairs(entries))
    }
}
