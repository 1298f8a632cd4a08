//! Cancels, resumes or deletes all the runs that a filter finds.

use std::time::Duration;

use droveway_proto::v1::{ListRequest, ManyRequest, Status};
use droveway_proto::{Action, Client};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::args::{EngineArgs, Filter, Global};
use crate::engine::{Embedded, Engine};
use crate::output::{bar, plain, print, tell};
use crate::{Error, Result, interruptible};

const REFUSALS_SHOWN: u64 = 10;
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub struct Order<'a> {
    pub action: Action,
    pub filter: &'a Filter,
    pub dry_run: bool,
    pub force: bool,
    /// For working on local runs afterwards.
    pub engine: Option<&'a EngineArgs>,
}

#[derive(Default)]
struct Outcome {
    done: u64,
    refused: u64,
}

struct Words {
    plain: &'static str,
    present: &'static str,
    past: &'static str,
}

fn words_for(action: Action) -> Words {
    match action {
        Action::Cancel => Words { plain: "cancel", present: "cancelling", past: "cancelled" },
        Action::Resume => Words { plain: "resume", present: "resuming", past: "resumed" },
        Action::Delete => Words { plain: "delete", present: "deleting", past: "deleted" },
    }
}

fn runs(count: u64) -> String {
    format!("{count} run{}", if count == 1 { "" } else { "s" })
}

impl Order<'_> {
    fn request(&self, dry_run: bool) -> ManyRequest {
        ManyRequest { filter: Some(self.filter.request()), dry_run, force: self.force }
    }

    /// `None` for a store that does not have the filter's batch.
    async fn count(&self, client: &Client) -> Result<Option<u64>> {
        match client.act_on_many(self.action, self.request(true)).await {
            Err(droveway_proto::Error::NotFound(_)) => Ok(None),
            answers => Ok(answers?.try_next().await?.map(|first| first.total)),
        }
    }

    async fn carry_out(&self, client: &Client, outcome: &mut Outcome) -> Result<()> {
        let before = outcome.done;
        let progress = bar(words_for(self.action).present, 0);
        let mut answers = client.act_on_many(self.action, self.request(false)).await?;
        while let Some(answer) = answers.try_next().await? {
            outcome.done = before + answer.done;
            progress.set_length(answer.total);
            progress.set_position(answer.done);
            for refusal in answer.refusals {
                outcome.refused += 1;
                if outcome.refused <= REFUSALS_SHOWN {
                    progress.suspend(|| tell!("{}: {}", refusal.id, plain(&refusal.message)));
                }
            }
        }
        Ok(())
    }

    /// Nobody else would work on the runs of a local store, or run their `finally`.
    async fn see_to_their_end(&self, tag: &str) -> Result<()> {
        let Some(args) = self.engine else { return Ok(()) };
        let engine = Engine::local(tag, &Embedded::working(args)).await?;
        let running = ListRequest { limit: 1, status: Status::Running.into(), ..self.filter.request() };
        let ended = interruptible(async {
            while !engine.client.list(running.clone()).await?.runs.is_empty() {
                tokio::time::sleep(LOOK_AGAIN).await;
            }
            Ok(())
        });
        let ended = ended.await;
        engine.close(ended).await
    }
}

pub async fn act_on_many(global: &Global, order: Order<'_>) -> Result<()> {
    let words = words_for(order.action);
    let counts = Engine::with_each_store(global, async |engine| order.count(&engine.client).await).await?;
    if let Some(batch) = order.filter.batch.as_ref().filter(|_| counts.iter().all(|(_, count)| count.is_none())) {
        return Err(Error::input(format!("there is no batch {batch:?}")));
    }
    let total: u64 = counts.iter().filter_map(|(_, count)| *count).sum();
    let mut outcome = Outcome::default();
    if order.dry_run {
        tell!("it would {} {}", words.plain, runs(total));
    } else {
        tell!("{} {}", words.present, runs(total));
        for (tag, _) in counts.iter().filter(|(_, count)| count.is_some_and(|count| count > 0)) {
            let engine = Engine::of_store(global, tag, &Embedded::LOOK).await?;
            let is_unattended = engine.is_in_this_process();
            let done = interruptible(order.carry_out(&engine.client, &mut outcome)).await;
            let cut_short =
                |_: &Error| tell!("it was cut short after {}; the same command does the rest", runs(outcome.done));
            engine.close(done).await.inspect_err(cut_short)?;
            if is_unattended {
                order.see_to_their_end(tag).await?;
            }
        }
        tell!("{} {}", words.past, runs(outcome.done));
    }
    if global.json {
        print(json!({"total": total, "done": outcome.done, "refused": outcome.refused}))?;
    }
    match outcome.refused {
        0 => Ok(()),
        refused => Err(Error::input(format!("cannot {} {}", words.plain, runs(refused)))),
    }
}
