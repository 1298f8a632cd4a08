//! Turns a script, as people write it for Node or as a module, into one async function.
//!
//! Text is blanked out or inserted, and never moved, so each place in the result leads back to the author's.

use oxc_allocator::Allocator;
use oxc_ast::ast::{
    BindingPattern, Declaration, ExportDefaultDeclarationKind, Expression, Function, ImportDeclaration,
    ImportDeclarationSpecifier, Statement, ThrowStatement, VariableDeclaration,
};
use oxc_ast_visit::{Visit, walk};
use oxc_parser::{ParseOptions, Parser};
use oxc_span::{GetSpan, SourceType, Span};
use serde_json::json;

const MAIN: &str = "main";
const WRAP_MAIN: &str = ";main=__rt.entry(main);";
/// The globals that `require` gives too. Declaring one again from its module does nothing.
const GLOBALS: [&str; 6] = ["ExcelJS", "docx", "PptxGenJS", "PDFLib", "fs", "path"];

pub struct Rewritten {
    /// A function of `__rt`, `require`, `module` and `exports`.
    pub text: String,
    /// The script names `main` outside its declaration, and so may call it itself.
    pub may_call_main: bool,
    /// Where in the original each was inserted, and its length; in order.
    insertions: Vec<(usize, usize)>,
}

pub struct Unparsed {
    pub message: String,
    pub offset: Option<usize>,
}

impl Rewritten {
    /// The offset in the original of a line and a column of the result, both from 1 and the latter in bytes.
    pub fn origin(&self, line: usize, column: usize) -> usize {
        let start: usize = self.text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        let mut offset = start + column.saturating_sub(1);
        for &(at, length) in &self.insertions {
            if offset < at {
                break;
            }
            offset = offset.saturating_sub(length).max(at);
        }
        offset
    }
}

struct Editor {
    bytes: Vec<u8>,
    insertions: Vec<(u32, String)>,
    /// What runs first, as imports and function declarations are hoisted.
    head: String,
    has_main: bool,
}

pub fn rewrite(source: &str) -> Result<Rewritten, Unparsed> {
    let allocator = Allocator::default();
    let options = ParseOptions { allow_return_outside_function: true, ..ParseOptions::default() };
    let parse = |kind| Parser::new(&allocator, source, kind).with_options(options).parse();
    let mut parsed = parse(SourceType::mjs());
    let unparsed = parsed.diagnostics.errors().next().map(|error| {
        let label = error.labels.iter().find(|label| label.primary()).or(error.labels.first());
        Unparsed {
            message: format!("SyntaxError: {}", error.message),
            offset: label.map(|label| label.offset() as usize),
        }
    });
    if let Some(unparsed) = unparsed {
        parsed = Some(parse(SourceType::cjs())).filter(|parsed| !parsed.diagnostics.has_errors()).ok_or(unparsed)?;
    }
    let program = &parsed.program;
    let mut editor = Editor { bytes: source.into(), insertions: Vec::new(), head: String::new(), has_main: false };
    program.hashbang.iter().for_each(|line| editor.replace(line.span, ""));
    editor.visit_program(program);
    let mut may_call_main = false;
    for statement in &program.body {
        let declares_main = editor.statement(statement, source)?;
        may_call_main |= !declares_main && statement.span().source_text(source).contains(MAIN);
        editor.has_main |= declares_main;
    }
    if let Some(Statement::ExpressionStatement(last)) = program.body.last()
        && !editor.has_main
        && calls_a_literal(&last.expression)
    {
        editor.insertions.push((last.span.start, ";return ".to_owned()));
    }
    parsed.module_record.import_metas.iter().for_each(|span| editor.replace(*span, "__rt.meta"));
    for import in &parsed.module_record.dynamic_imports {
        editor.replace(Span::sized(import.span.start, "import".len() as u32), "__rt.i");
    }
    let strict = if program.has_use_strict_directive() { "'use strict';" } else { "" };
    let head =
        format!("(async function (__rt, require, module, exports) {{{strict}return (async () => {{{}\n", editor.head);
    editor.insertions.insert(0, (0, head));
    editor.insertions.sort_by_key(|(at, _)| *at);
    let mut text = Vec::new();
    let mut copied = 0;
    for (at, inserted) in &editor.insertions {
        text.extend([&editor.bytes[copied..*at as usize], inserted.as_bytes()].concat());
        copied = *at as usize;
    }
    text.extend([&editor.bytes[copied..], b"\n})()})"].concat());
    let insertions = editor.insertions.iter().map(|(at, inserted)| (*at as usize, inserted.len())).collect();
    Ok(Rewritten { text: String::from_utf8_lossy(&text).into_owned(), may_call_main, insertions })
}

/// As in `(async () => { ... })()`, with or without `await` before it and `.catch(...)` after it.
fn calls_a_literal(expression: &Expression) -> bool {
    match expression.without_parentheses() {
        Expression::AwaitExpression(awaited) => calls_a_literal(&awaited.argument),
        Expression::CallExpression(call) => match call.callee.without_parentheses() {
            Expression::StaticMemberExpression(member) => calls_a_literal(&member.object),
            callee => callee.is_function(),
        },
        _ => false,
    }
}

fn is_main(function: &Function) -> bool {
    function.id.as_ref().is_some_and(|id| id.name == MAIN)
}

impl Editor {
    /// `text` is no longer than the span, whose lines stay.
    fn replace(&mut self, span: Span, text: &str) {
        let old = self.bytes[span.start as usize..span.end as usize].iter_mut().filter(|byte| **byte != b'\n');
        old.zip(text.bytes().chain(std::iter::repeat(b' '))).for_each(|(old, new)| *old = new);
    }

    /// Returns whether it declares `main`.
    fn statement(&mut self, statement: &Statement, source: &str) -> Result<bool, Unparsed> {
        let whole = statement.span();
        match statement {
            Statement::ImportDeclaration(import) => self.import(import),
            Statement::ExportNamedDeclaration(_) => self.replace(whole, ";"),
            Statement::ExportAllDeclaration(_) | Statement::ExportFromDeclaration(_) => {
                let message = "SyntaxError: a script cannot export from another module".to_owned();
                return Err(Unparsed { message, offset: Some(whole.start as usize) });
            }
            Statement::ExportDeclaration(export) => {
                self.replace(Span::new(whole.start, export.declaration.span().start), ";");
                return Ok(self.declaration(&export.declaration, source));
            }
            Statement::ExportDefaultDeclaration(export) => {
                let keywords = Span::new(whole.start, export.declaration.span().start);
                match &export.declaration {
                    ExportDefaultDeclarationKind::FunctionDeclaration(function) if function.id.is_some() => {
                        self.replace(keywords, ";");
                        let name = function.id.iter().map(|id| id.name.as_str()).collect::<String>();
                        self.head +=
                            &if is_main(function) { WRAP_MAIN.to_owned() } else { format!("__rt.main={name};") };
                        return Ok(is_main(function));
                    }
                    _ => {
                        self.replace(keywords, ";__rt.main=");
                        self.insertions.push((whole.end, ";".to_owned()));
                    }
                }
            }
            _ => return Ok(statement.as_declaration().is_some_and(|declared| self.declaration(declared, source))),
        }
        Ok(false)
    }

    fn import(&mut self, import: &ImportDeclaration) {
        let module = format!("__rt.imported({},{})", json!(import.source.value.as_str()), import.source.span.start);
        self.head += &format!("{module};");
        for specifier in import.specifiers.iter().flatten() {
            let member = match specifier {
                ImportDeclarationSpecifier::ImportSpecifier(named) if named.imported.name() != "default" => {
                    format!("[{}]", json!(named.imported.name().as_str()))
                }
                _ => String::new(),
            };
            self.head += &format!("var {}={module}{member};", specifier.local().name);
        }
        self.replace(import.span, ";");
    }

    fn declaration(&mut self, declaration: &Declaration, source: &str) -> bool {
        match declaration {
            Declaration::FunctionDeclaration(function) if is_main(function) => {
                self.head += WRAP_MAIN;
                true
            }
            Declaration::VariableDeclaration(variables) => self.variables(variables, source),
            _ => false,
        }
    }

    fn variables(&mut self, variables: &VariableDeclaration, source: &str) -> bool {
        let keyword = Span::sized(variables.span.start, "const".len() as u32);
        let mut declares_main = false;
        for variable in &variables.declarations {
            let (BindingPattern::BindingIdentifier(id), Some(value)) = (&variable.id, &variable.init) else { continue };
            declares_main |= id.name == MAIN;
            if let (Expression::CallExpression(call), 1) = (value, variables.declarations.len())
                && let Some(module) = call.common_js_require()
                && GLOBALS.contains(&id.name.as_str())
                && module.value.replace('-', "").eq_ignore_ascii_case(&id.name)
            {
                self.replace(variables.span, ";");
            }
        }
        if declares_main {
            if keyword.source_text(source) == "const" {
                self.replace(keyword, "let");
            }
            self.insertions.push((variables.span.end, WRAP_MAIN.to_owned()));
        }
        declares_main
    }
}

impl<'a> Visit<'a> for Editor {
    /// The engine knows no place for a thrown value that is not an `Error`.
    fn visit_throw_statement(&mut self, throw: &ThrowStatement<'a>) {
        let value = throw.argument.span();
        self.insertions.push((value.start, format!(" __rt.thrown({},(", throw.span.start)));
        walk::walk_throw_statement(self, throw);
        self.insertions.push((value.end, "))".to_owned()));
    }
}
