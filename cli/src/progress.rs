//! Shows a run's events as they come: live on a terminal, and as plain lines elsewhere.

use std::collections::BTreeMap;
use std::time::Duration;

use console::style;
use droveway_proto::Client;
use droveway_proto::v1::{Event, Node, Run, Status};
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressFinish};

use crate::Result;
use crate::output::{duration, now_ms, plain, tell};
use crate::report::{approval_hint, mark};

const ROWS_MAX: usize = 12;
const BAR_WIDTH: u64 = 20;
/// A wait shorter than this is not worth a line of its own.
const NOTABLE_WAIT_MS: u64 = 2000;

/// A top-level node that is under way.
#[derive(Default)]
struct Row {
    node: Node,
    order: u64,
    since_ms: u64,
    started_ms: Option<u64>,
    items_ended: u64,
    reason_was_told: bool,
}

pub struct Progress {
    id: String,
    title: String,
    rows: BTreeMap<String, Row>,
    name_width: usize,
    live: ProgressBar,
}

impl Progress {
    pub fn new(run: &Run) -> Self {
        let title = format!("{} (run {})", plain(run.summary.as_ref().map_or("", |summary| &summary.name)), run.id());
        let live = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if live.is_hidden() {
            tell!("{title}");
        }
        let name_width = run.nodes.iter().map(|node| node.path.len()).max().unwrap_or(0);
        Self { id: run.id().to_owned(), title, rows: BTreeMap::new(), name_width, live }
    }

    /// Shows the events after this sequence number, and returns when the run has ended.
    pub async fn follow(mut self, client: &Client, after: u64) -> Result<()> {
        let mut events = client.watch(&self.id, after);
        let mut frames = tokio::time::interval(Duration::from_millis(100));
        loop {
            tokio::select! {
                event = events.try_next() => match event? {
                    Some(event) => self.take(event),
                    None => return Ok(()),
                },
                _ = frames.tick() => self.draw(),
            }
        }
    }

    fn say(&self, line: &str) {
        self.live.suspend(|| tell!("{line}"));
    }

    fn take(&mut self, event: Event) {
        let Some(node) = event.node.filter(|node| node.status() != Status::Pending) else { return };
        if node.path.is_empty() {
            return Some(&node.reason)
                .filter(|reason| reason.starts_with("waiting"))
                .into_iter()
                .for_each(|reason| self.say(&plain(reason)));
        }
        if let Some(approval) = node.approval.as_ref().filter(|_| node.status() == Status::Waiting) {
            let (id, hint) = (&self.id, approval_hint(&self.id, &node.path, approval));
            self.say(&format!(
                "{} {} waits for approval; `droveway get {id}` shows of what\n{hint}",
                mark(Status::Waiting).for_stderr(),
                node.path
            ));
        }
        let status = node.status();
        let width = self.name_width;
        if let (Status::Waiting | Status::Queued, Some(error)) = (status, &node.error)
            && (status == Status::Waiting || error.code == "worker_lost")
        {
            self.say(&format!(
                "{} {:width$}  attempt {}: {}; trying again",
                style("↻").for_stderr().yellow(),
                node.path,
                node.attempts,
                plain(&error.message)
            ));
        }
        let (top, rest) = node.path.split_at(node.path.find(['[', '.']).unwrap_or(node.path.len()));
        let row = self.rows.entry(top.to_owned()).or_insert_with(|| Row { order: event.sequence, ..Row::default() });
        row.since_ms = now_ms();
        row.reason_was_told = false;
        if !rest.is_empty() {
            let is_item = rest.starts_with('[') && rest.find(']') == Some(rest.len() - 1);
            row.items_ended += u64::from(is_item && status.has_ended());
            row.node.reason = if row.node.reason.starts_with("no worker") || status == Status::Queued {
                node.reason
            } else {
                String::new()
            };
            return;
        }
        if matches!(status, Status::Running | Status::Waiting) {
            row.started_ms.get_or_insert(event.at_ms);
        }
        if !status.has_ended() {
            row.node = node;
            return;
        }
        let took = row.started_ms.map(|at| duration(event.at_ms.saturating_sub(at)));
        let items = node.items.map(|items| format!("{items} item{}", if items == 1 { "" } else { "s" }));
        let words: Vec<String> = (status != Status::Succeeded)
            .then(|| status.name())
            .into_iter()
            .chain(items)
            .chain(node.cached.then(|| "from the cache".to_owned()))
            .chain(took)
            .collect();
        self.rows.remove(top);
        self.say(
            format!("{} {top:width$}  {}", mark(status).for_stderr(), style(words.join(", ")).for_stderr().dim())
                .trim_end(),
        );
    }

    fn draw(&mut self) {
        let now = now_ms();
        let width = self.name_width;
        if self.live.is_hidden() {
            for (name, row) in self
                .rows
                .iter_mut()
                .filter(|(_, row)| row.node.reason.starts_with("no worker") && now > row.since_ms + NOTABLE_WAIT_MS)
            {
                if !std::mem::replace(&mut row.reason_was_told, true) {
                    tell!("{} {name:width$}  {}", mark(Status::Queued), row.node.reason);
                }
            }
            return;
        }
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|(_, row)| (row.node.status() != Status::Running, row.order));
        let columns = usize::from(console::Term::stderr().size().1).saturating_sub(1);
        let mut lines = vec![self.title.clone()];
        lines.extend(rows.iter().take(ROWS_MAX).map(|(name, row)| {
            let line = format!("{} {name:width$}  {}", mark(row.node.status()).for_stderr(), row.detail(now));
            console::truncate_str(&line, columns, "…").into_owned()
        }));
        lines.extend((rows.len() > ROWS_MAX).then(|| format!("  and {} more", rows.len() - ROWS_MAX)));
        self.live.set_message(lines.join("\n"));
        self.live.tick();
    }
}

impl Row {
    fn detail(&self, now: u64) -> String {
        let elapsed = self.started_ms.map(|at| duration(now.saturating_sub(at) / 100 * 100)).unwrap_or_default();
        let reason = if now > self.since_ms + NOTABLE_WAIT_MS / 4 { plain(&self.node.reason) } else { String::new() };
        match self.node.items {
            Some(items) => {
                let filled = (self.items_ended * BAR_WIDTH / items.max(1)).min(BAR_WIDTH);
                let done = "━".repeat(filled as usize);
                let left = "─".repeat((BAR_WIDTH - filled) as usize);
                let done = style(done).for_stderr().cyan();
                let left = style(left).for_stderr().dim();
                format!("{done}{left} {}/{items}  {elapsed}  {reason}", self.items_ended)
            }
            None if self.node.status() == Status::Running => format!("{elapsed}  {reason}"),
            // Its reason tells the time that was left when it began to wait.
            None if self.node.status() == Status::Waiting => format!("waiting  {elapsed}"),
            None => format!("{}  {reason}", self.node.status().name()),
        }
    }
}
