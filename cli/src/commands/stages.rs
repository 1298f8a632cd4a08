//! `stages run`, which stands in for `aether run`.

use std::collections::BTreeMap;
use std::path::Path;

use droveway_agent::stages::{Records, new_run_id};
use droveway_proto::v1::{Limits, Submission, Target, WatchSessionRequest, Workflow};
use droveway_runtime_api::{Folder, Refusal};
use droveway_workflow::agent::Place;
use droveway_workflow::conversation::data::lenient;
use droveway_workflow::conversation::{Event, text};
use droveway_workflow::stages::Definition;
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::artifacts::unpack_artifact;
use super::run::{cancelling_on_interruption, with_engine};
use crate::args::{EngineArgs, Global};
use crate::engine::{Engine, is_model_setting, model_settings};
use crate::output::{plain, print, tell};
use crate::stage_log::Entry;
use crate::submission::{pin_image, read_text, upload_files};
use crate::{Error, Result, dotenv, interruptible};

/// The project's `.env`, beneath the environment.
fn settings() -> Result<BTreeMap<String, String>> {
    let file = if Path::new(".env").exists() { read_text(".env".as_ref(), 1 << 20)? } else { String::new() };
    Ok(dotenv::read(&file, is_model_setting)?.into_iter().chain(model_settings()).collect())
}

pub async fn run(global: &Global, name: &str, vars: Vec<(String, String)>, mut args: EngineArgs) -> Result<()> {
    if Path::new(name).file_name().is_none_or(|own| own != name) {
        return Err(Error::input(format!("{name:?} is not the name of a folder in .aether/workflows")));
    }
    let cwd = std::env::current_dir().map_err(Error::unavailable)?;
    let file = cwd.join(format!(".aether/workflows/{name}/{name}.workflow.yaml"));
    Definition::parse(&read_text(&file, Limits::USUAL.workflow_bytes)?)
        .map_err(|cause| Error::input(format!("{}: {cause}", file.display())))?;
    args.variables = settings()?;
    let word = |name: &str| args.variables.get(name).map(|value| value.trim().to_lowercase()).unwrap_or_default();
    let level = word("AETHER_LOG_LEVEL");
    let as_json = global.json || word("AETHER_OUTPUT_FORMAT") == "json";
    let run_id = new_run_id();
    let folder = cwd.join(format!(".aether/runs/{name}_{run_id}"));
    let place =
        Place { name: name.to_owned(), run_id, run_dir: folder.display().to_string(), cwd: cwd.display().to_string() };
    with_engine(global, &args, async |engine @ Engine { client, .. }, limits| {
        let id = interruptible(start(engine, &args, &file, &place, vars, &limits)).await?;
        let follow = async {
            let target = Some(Target { id: id.clone(), path: "stages".to_owned() });
            let mut events = client.watch_agent(WatchSessionRequest { target, ..Default::default() });
            let mut records = Records::default();
            while let Some(event) = events.try_next().await? {
                let data = client.json(event.data.as_ref()).await?;
                let entry: Entry = lenient(&data);
                if entry.run_id.is_some() {
                    let event = Event::read(&event.name, data);
                    records.apply(&event, &place.run_dir);
                    if !matches!(event, Event::AssistantDelta(_)) {
                        save(&folder, &records, entry.stage_index).map_err(Error::input)?;
                    }
                    entry.show(&event, &level);
                }
            }
            Ok(client.wait(&id).await?)
        };
        let run = cancelling_on_interruption(engine, &id, follow).await?;
        let Some(output) = run.nodes.first().and_then(|node| node.output.as_ref()) else {
            Error::input(run.error.map_or("cancelled".to_owned(), |error| error.message.replacen("stages: ", "", 1)))
                .print();
            return Err(Error::Failed);
        };
        for artifact in client.artifacts(&id).await? {
            unpack_artifact(client, &artifact.digest, &folder).await?;
        }
        let result = client.json(Some(output)).await?;
        if as_json {
            print(format!("{result:#}")).inspect(|()| tell!("Run directory: {}", place.run_dir))?;
        } else {
            print(format!("{}Run directory: {}", summary(&result), place.run_dir))?;
        }
        if result["ok"] == true { Ok(()) } else { Err(Error::Failed) }
    })
    .await
}

async fn start(
    engine: &Engine,
    args: &EngineArgs,
    file: &Path,
    place: &Place,
    vars: Vec<(String, String)>,
    limits: &Limits,
) -> Result<String> {
    // A cluster's worker has settings of its own. The project's go with the run, and their addresses pass the guard.
    let is_sent = |name: &String| {
        engine.is_remote()
            && ["AETHER_LLM_", "AETHER_MCP_", "SERPAPI_", "GITHUB_"].iter().any(|start| name.starts_with(start))
    };
    let sent = args.variables.clone().into_iter().filter(|(name, value)| is_sent(name) && !value.is_empty());
    let (secrets, env): (BTreeMap<_, _>, BTreeMap<_, _>) =
        sent.partition(|(name, _)| ["_KEY", "_TOKEN", "MCP_URL"].iter().any(|end| name.ends_with(end)));
    let node = json!({
        "stages": {"path": "/in/workflow", "vars": "${{ inputs.vars }}", "place": "${{ inputs.place }}", "lenient": true},
        "env": env.keys().map(|name| (name, format!("${{{{ inputs.env['{name}'] }}}}"))).collect::<BTreeMap<_, _>>(),
        "secrets": secrets.keys().collect::<Vec<_>>(),
    });
    let text = json!({"name": "stages", "inputs": {"vars": {}, "place": {}, "env": {}}, "nodes": {"stages": node}});
    let images = [("base".to_owned(), pin_image(engine, "base", Path::new(""), &args.platform).await?)].into();
    let submission = Submission {
        workflow: Some(Workflow { images, ..Workflow::from_text(text.to_string()) }),
        secrets,
        ..upload_files(engine, &[("workflow".to_owned(), file.display().to_string())], limits).await?
    };
    Ok(engine
        .client
        .submit(&submission, &json!({"vars": BTreeMap::from_iter(vars), "place": place, "env": env}))
        .await?)
}

fn save(run_dir: &Path, records: &Records, stage_index: Option<usize>) -> Result<(), Refusal> {
    let stage = stage_index.map(|index| format!("workspace/stages/{index}"));
    for folder in ["workspace/shared".to_owned()].into_iter().chain(stage).map(|folder| run_dir.join(folder)) {
        std::fs::create_dir_all(&folder).map_err(Refusal::of_io("make", &folder))?;
    }
    let folder = Folder::open(run_dir)?;
    records.files(1).iter().try_for_each(|(path, text)| folder.write(path, text.as_bytes()).map(drop))
}

fn summary(result: &Value) -> String {
    let verdict = |of: &Value| if of["ok"] == true { "OK" } else { "FAIL" };
    let line = |stage: &Value| {
        let words: Vec<_> = stage["error"].as_str().unwrap_or(text(stage, "output")).split_whitespace().collect();
        let most = if stage["ok"] == true { 180 } else { usize::MAX };
        format!(
            "- {}: {} {}\n",
            text(stage, "id"),
            verdict(stage),
            words.join(" ").chars().take(most).collect::<String>()
        )
    };
    plain(&format!(
        "Workflow {}: {}\n{}",
        text(result, "name"),
        verdict(result),
        result["stages"].as_array().into_iter().flatten().map(line).collect::<String>()
    ))
}
