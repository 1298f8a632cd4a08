//! A run, for people.

use std::collections::VecDeque;

use console::{StyledObject, style};
use droveway_proto::Client;
use droveway_proto::v1::value::Form;
use droveway_proto::v1::{Approval, LogsRequest, Node, Run, Status};
use droveway_workflow::code;
use futures_util::TryStreamExt;

use crate::output::{duration, indented, local_time, now_ms, plain, print, table, tell, warn};
use crate::run_json::{outputs, print_json};
use crate::{Error, Result};

const TAIL_LINES: usize = 15;
const TAIL_BYTES: usize = 8 << 10;
const FAILURES_NAMED_MAX: usize = 10;
const NESTED_SHOWN_MAX: usize = 20;
const NODES_EXPLAINED_MAX: usize = 3;

pub fn mark(status: Status) -> StyledObject<&'static str> {
    match status {
        Status::Succeeded => style("✓").green(),
        Status::Failed => style("✗").red(),
        Status::Running => style("●").cyan(),
        Status::Skipped | Status::Cancelled => style("–").dim(),
        _ => style("○").dim(),
    }
}

pub fn elapsed(from_ms: u64, to_ms: u64) -> String {
    if from_ms == 0 {
        String::new()
    } else {
        duration(if to_ms == 0 { now_ms() } else { to_ms }.saturating_sub(from_ms))
    }
}

pub fn approval_hint(run: &str, path: &str, approval: &Approval) -> String {
    let command = format!("  droveway approve {run} '{path}' --digest {}", approval.digest);
    match &approval.schema {
        Some(schema) => format!("{command} --value JSON\n  The value must fit the schema {}", plain(schema)),
        None => command,
    }
}

/// What the exit status says of a run that has ended.
pub fn verdict(run: &Run) -> Result<()> {
    match &run.error {
        _ if run.status() == Status::Succeeded => Ok(()),
        Some(error) if error.code == code::DAMAGED => {
            Err(Error::unavailable(format!("the run {} needs stored data that is damaged", run.id())))
        }
        _ => Err(Error::Failed),
    }
}

/// What `get` shows.
pub async fn print_details(client: &Client, run: &Run) -> Result<()> {
    let summary = run.summary.clone().unwrap_or_default();
    let time = duration(summary.elapsed_ms(now_ms()));
    let created = local_time(summary.created_at_ms);
    print(format!(
        "{} {}  {}  {}  {time}, from {created}\n",
        mark(run.status()),
        plain(&summary.name),
        summary.id,
        summary.state()
    ))?;
    let origins = [
        (summary.version > 0).then(|| format!("version {}", summary.version)),
        (!summary.batch.is_empty()).then(|| format!("in the batch {}", summary.batch)),
        (!summary.parent.is_empty()).then(|| format!("called by the run {}", summary.parent)),
    ];
    if origins.iter().any(Option::is_some) {
        print(format!("{}\n", origins.into_iter().flatten().collect::<Vec<_>>().join(", ")))?;
    }
    print_inputs(run)?;
    if !run.reason.is_empty() {
        print(format!("{}\n", plain(&run.reason)))?;
    }
    let row = |node: &Node| {
        let failed = if node.items_failed > 0 { format!(", {} failed", node.items_failed) } else { String::new() };
        let items = node
            .items
            .map(|items| format!("{}/{items} items{failed}", node.items_succeeded))
            .or(node.cached.then(|| "from the cache".to_owned()))
            .or((node.status() == Status::Succeeded && !node.child.is_empty())
                .then(|| format!("the run {}", node.child)));
        let error =
            node.error.as_ref().filter(|_| node.status() != Status::Cancelled).map(|error| error.message.clone());
        let notes: Vec<String> = items
            .into_iter()
            .chain(Some(node.reason.clone()).filter(|reason| !reason.is_empty()))
            .chain(error)
            .collect();
        let name = format!("{} {}", mark(node.status()), node.path);
        let time = if node.started_at_ms == 0 { String::new() } else { duration(node.elapsed_ms) };
        vec![name, node.status().name(), node.attempts.to_string(), time, plain(&node.worker), plain(&notes.join("; "))]
    };
    let heading = ["  NODE", "STATUS", "ATTEMPTS", "TIME", "WORKER"].map(String::from).into();
    print(table(
        [heading].into_iter().chain(run.nodes.iter().chain(run.nested.iter().take(NESTED_SHOWN_MAX)).map(row)),
    ))?;
    if run.nested.len() > NESTED_SHOWN_MAX {
        print(format!(
            "These are {NESTED_SHOWN_MAX} of {} pieces of nested work that have failed or not ended; `droveway events {}` has all.",
            run.nested_total,
            run.id()
        ))?;
    }
    for node in
        run.nodes.iter().chain(run.nested.iter().take(NESTED_SHOWN_MAX)).filter(|node| node.status() == Status::Waiting)
    {
        if let Some(approval) = &node.approval {
            let payload = indented(&client.json_text(approval.payload.as_ref()).await?)?;
            print(format!(
                "\n{} asks for approval of {payload}\n{}",
                node.path,
                approval_hint(run.id(), &node.path, approval)
            ))?;
        }
    }
    let outputs = outputs(client, run).await?;
    if outputs != "{}" {
        print(format!("\noutputs: {}", indented(&outputs)?))?;
    }
    warn(&run.warnings);
    explain_failure(client, run).await
}

fn print_inputs(run: &Run) -> Result<()> {
    match run.inputs.as_ref().and_then(|inputs| inputs.form.as_ref()) {
        Some(Form::Blob(blob)) => print(format!("inputs: {}, which --json shows\n", bytesize::ByteSize(blob.size))),
        Some(Form::Json(json)) if json != "{}" => print(format!("inputs: {}\n", indented(json)?)),
        _ => Ok(()),
    }
}

/// What `run` and `wait` show at the end: the outputs on stdout, and the rest on stderr.
pub async fn print_ending(client: &Client, run: &Run, as_json: bool) -> Result<()> {
    let summary = run.summary.clone().unwrap_or_default();
    warn(&run.warnings);
    explain_failure(client, run).await?;
    let time = duration(summary.elapsed_ms(now_ms()));
    let closing = || {
        tell!(
            "{} {} {} in {time} (run {})",
            mark(run.status()).for_stderr(),
            plain(&summary.name),
            run.status().name(),
            summary.id
        )
    };
    if as_json {
        closing();
        return print_json(client, run).await;
    }
    let outputs = outputs(client, run).await?;
    // With no outputs, what the tasks printed is what the user came for.
    if outputs == "{}" && run.status() == Status::Succeeded {
        let tasks: Vec<_> = run.nodes.iter().filter(|node| !node.worker.is_empty()).collect();
        for node in &tasks[tasks.len().saturating_sub(NODES_EXPLAINED_MAX)..] {
            let tail = log_tail(client, run, node).await?;
            if !tail.is_empty() {
                tell!("{} printed:\n{tail}", node.path);
            }
        }
    }
    closing();
    if outputs == "{}" { Ok(()) } else { print(indented(&outputs)?) }
}

async fn explain_failure(client: &Client, run: &Run) -> Result<()> {
    let all = || run.nodes.iter().chain(&run.nested).filter(|node| node.status() == Status::Failed);
    let holds_another = |node: &Node| {
        all().any(|other| other.path.strip_prefix(&node.path).is_some_and(|rest| rest.starts_with(['[', '.'])))
    };
    // The one that failed the run comes first, as the others may have been allowed to fail.
    let is_cause =
        |node: &Node| run.error.as_ref().is_some_and(|error| error.message.starts_with(&format!("{}: ", node.path)));
    let mut innermost: Vec<&Node> = all().filter(|node| !holds_another(node)).collect();
    innermost.sort_by_key(|node| !is_cause(node));
    let has_more = innermost.len() > FAILURES_NAMED_MAX;
    innermost.truncate(FAILURES_NAMED_MAX);
    let label = style("error:").for_stderr().red().bold();
    if run.status() != Status::Failed {
        return Ok(());
    }
    if innermost.is_empty() || run.error.as_ref().is_some_and(|error| error.message.starts_with("ran past")) {
        run.error.iter().for_each(|error| tell!("\n{label} {}", plain(&error.message)));
    }
    for (rank, node) in innermost.into_iter().enumerate() {
        let tries = if node.attempts > 1 { format!(" (attempt {})", node.attempts) } else { String::new() };
        tell!(
            "\n{label} {}{tries}: {}",
            node.path,
            plain(node.error.as_ref().map_or("failed", |error| &error.message))
        );
        let tail = if node.worker.is_empty() || rank >= NODES_EXPLAINED_MAX {
            String::new()
        } else {
            log_tail(client, run, node).await?
        };
        if !node.child.is_empty() {
            tell!("  what happened there: droveway get {}", node.child);
        }
        if !tail.is_empty() {
            tell!("{tail}\n  the whole log: droveway logs {} '{}'", run.id(), node.path);
        }
    }
    if has_more {
        tell!("\nMore has failed than these; `droveway events {}` has all of it.", run.id());
    }
    tell!();
    Ok(())
}

pub async fn log_tail(client: &Client, run: &Run, node: &Node) -> Result<String> {
    let mut chunks =
        client.logs(LogsRequest { id: run.id().to_owned(), path: node.path.clone(), ..LogsRequest::default() }).await?;
    let mut tail = VecDeque::new();
    while let Some(chunk) = chunks.try_next().await? {
        tail.extend(&chunk.data[chunk.data.len().saturating_sub(TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    let text = plain(&String::from_utf8_lossy(tail.make_contiguous()));
    let lines: Vec<_> = text.lines().map(|line| format!("  │ {line}")).collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}
