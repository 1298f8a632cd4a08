//! One script in a new QuickJS, from its text to its result.

use std::rc::Rc;

use droveway_workflow::json;
use rquickjs::context::EvalOptions;
use rquickjs::{Context, Ctx, Function, Object, Runtime, Value};

use crate::heap::Heap;
use crate::natives;
use crate::project::Project;
use crate::report::{Place, Report};
use crate::rewrite::{Rewritten, Unparsed, rewrite};

/// Half of the usual stack of a process.
const STACK_BYTES: usize = 4 << 20;
/// Loading a library makes no garbage, and the collector would walk all of it several times.
const FIRST_COLLECTION_BYTES: usize = 8 << 20;
const FILE: &str = "<script>";
const PRELUDE: &str = concat!(
    "(function (host) {'use strict';",
    include_str!("../js/bytes.js"),
    include_str!("../js/compression.js"),
    include_str!("../js/files.js"),
    include_str!("../js/paths.js"),
    include_str!("../js/streams.js"),
    include_str!("../js/timers.js"),
    include_str!("../js/modules.js"),
    include_str!("../js/values.js"),
    include_str!("../js/entry.js"),
    "return driver})"
);

pub struct Call<'a> {
    pub source: &'a str,
    /// JSON, for the global `input`.
    pub input: &'a str,
    pub env: Vec<(String, String)>,
}

pub fn evaluate<'js>(ctx: &Ctx<'js>, name: &str, text: String) -> rquickjs::Result<Value<'js>> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(name.to_owned());
    ctx.eval_with_options(text, options)
}

/// Returns the result as JSON.
pub fn run(call: &Call, project: &Rc<Project>) -> Result<String, Box<Report>> {
    let source = call.source.trim_start_matches('\u{feff}');
    let unparsed = |Unparsed { message, offset }| Report::new(true, &message, offset.map(|at| Place::at(source, at)));
    let rewritten = rewrite(source).map_err(unparsed)?;
    check_numbers(call.input).map_err(|cause| Report::new(false, &cause, None))?;
    let broken = |cause: rquickjs::Error| Report::new(false, &format!("the engine failed: {cause}"), None);
    let runtime = Runtime::new_with_alloc(Heap).map_err(broken)?;
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_gc_threshold(FIRST_COLLECTION_BYTES);
    runtime.set_host_promise_rejection_tracker(Some(Box::new(|ctx, promise, reason, is_handled| {
        // It only keeps a list, which is read when the script has ended.
        let _ = ctx
            .globals()
            .get("__rejected")
            .and_then(|note: Function| note.call::<_, ()>((promise, reason, is_handled)));
    })));
    let context = Context::full(&runtime).map_err(broken)?;
    let done = context.with(|ctx| {
        let ending = drive(&ctx, call, &rewritten, project).map_err(|cause| match cause {
            rquickjs::Error::Exception => Report::new(false, &format!("the engine failed: {:?}", ctx.catch()), None),
            cause => broken(cause),
        })?;
        if let Ok(json) = ending.get("json") {
            return Ok(json);
        }
        let text = |key| ending.get::<_, String>(key).unwrap_or_default();
        let offset = first_frame(&text("stack")).map(|(line, column)| rewritten.origin(line, column));
        // A frame past the author's text is the wrapper's, as for an import, which runs before that text.
        let offset = offset.filter(|at| *at < source.len());
        let place = offset.or_else(|| ending.get("offset").ok()).map(|at| Place::at(source, at));
        Err(Report::new(ending.get("isSyntax").unwrap_or(false), &text("message"), place).into())
    });
    // The process ends next, and freeing a large heap takes as long as a small script.
    std::mem::forget((context, runtime));
    done
}

/// JavaScript has only 64-bit floats.
fn check_numbers(input: &str) -> Result<(), String> {
    let is_rounded = |number: &&str| {
        let is_unsafe_integer = number.parse::<i128>().is_ok_and(|whole| whole.unsigned_abs() >= 1 << 53);
        is_unsafe_integer || json::check_digits(number).is_err()
    };
    match json::numbers(input).find(is_rounded) {
        Some(number) => Err(format!(
            "the input holds {number:.60}, which JavaScript would round; pass it as a string, as `| string` makes one"
        )),
        None => Ok(()),
    }
}

/// Returns the `Ending` of entry.js.
fn drive<'js>(ctx: &Ctx<'js>, call: &Call, script: &Rewritten, project: &Rc<Project>) -> rquickjs::Result<Object<'js>> {
    let host = natives::host(ctx, project)?;
    host.set("input", ctx.json_parse(call.input)?)?;
    host.set("env", call.env.iter().cloned().collect::<std::collections::HashMap<_, _>>())?;
    host.set("cwd", project.folder.name().to_string_lossy().into_owned())?;
    host.set("mayCallMain", script.may_call_main)?;
    let driver: Object = evaluate(ctx, "<runtime>", PRELUDE.to_owned())?.get::<Function>()?.call((host,))?;
    let method = |name| driver.get::<_, Function>(name);
    match evaluate(ctx, FILE, script.text.clone()) {
        Ok(function) => method("start")?.call::<_, ()>((function,))?,
        Err(_) => return method("unparsed")?.call((ctx.catch(),)),
    }
    let step = method("step")?;
    loop {
        match ctx.drain_jobs() {
            Err(thrown) => method("fail")?.call::<_, ()>((thrown.into_value(ctx)?,))?,
            Ok(()) if step.call(())? => {}
            Ok(()) => return method("ending")?.call(()),
        }
    }
}

/// The line and the column of the innermost frame that is the script's own.
fn first_frame(stack: &str) -> Option<(usize, usize)> {
    stack.lines().find_map(|frame| {
        let (line, column) = frame.split_once(FILE)?.1.trim_matches([':', ')']).split_once(':')?;
        // The first line is not the author's.
        Some((line.parse().ok().filter(|line| *line > 1)?, column.parse().ok()?))
    })
}

#[cfg(test)]
mod tests;
