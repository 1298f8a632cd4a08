//! `script`: the script works on a copy of the folder, and what it wrote comes back only if it succeeds.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use droveway_proto::Client;
use droveway_proto::v1::{Limits, LogsRequest, Submission, Workflow};
use droveway_runtime_api::{Folder, Refusal};
use droveway_sandbox::files::Cause;
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::artifacts::unpack_artifact;
use super::run::{cancelling_on_interruption, with_engine};
use crate::args::{Global, ScriptArgs};
use crate::engine::{Engine, home};
use crate::output::show;
use crate::source::Packed;
use crate::submission::{pin_image, read_json, read_text, upload_files};
use crate::{Error, Result, interruptible, source};

pub async fn script(global: &Global, args: &ScriptArgs) -> Result<()> {
    let project = args.project.canonicalize().ok().filter(|project| project.is_dir());
    let project =
        project.ok_or_else(|| Error::input(format!("--project {} is not a folder", args.project.display())))?;
    let file = Some(project.join(&args.file)).filter(|file| !args.file.exists() && file.exists());
    let file = file.unwrap_or(args.file.clone());
    let code = read_text(&file, Limits::USUAL.value_bytes)?;
    let input = args.input.as_deref().map_or(Ok(json!({})), read_json)?;
    with_engine(global, &args.engine, async |engine @ Engine { client, .. }, limits| {
        let folder = project.clone();
        let own = home()?;
        let limit = limits.source_bytes;
        let packing = tokio::task::spawn_blocking(move || source::pack_project(&folder, &own, limit));
        let packed = interruptible(async { packing.await? }).await?;
        let id = interruptible(start(engine, args, (&project, &packed), &code, input, &limits)).await?;
        let ended = async {
            let request =
                LogsRequest { id: id.clone(), path: "script".to_owned(), follow: true, ..LogsRequest::default() };
            let mut chunks = client.logs(request).await?;
            while let Some(chunk) = chunks.try_next().await? {
                std::io::stderr().write_all(&chunk.data).map_err(Error::unavailable)?;
            }
            Ok(client.wait(&id).await?)
        };
        let run = cancelling_on_interruption(engine, &id, ended).await?;
        let mut reply = match (run.nodes.first().and_then(|node| node.output.as_ref()), run.error) {
            (None, Some(error)) if error.code != "cancelled" => {
                json!({"error": "JavaScript runtime error", "detail": error.message, "code": error.code})
            }
            (None, _) => return Err(Error::Interrupted),
            (output, _) => client.json(output).await?,
        };
        let has_failed = reply.get("error").is_some();
        if !has_failed {
            bring_back(client, &id, &project, &packed.paths, &reply).await?;
        } else if let Some(inside) = file.canonicalize().ok().as_ref().and_then(|file| file.strip_prefix(&project).ok())
        {
            reply["script_path"] = json!(inside.to_string_lossy());
        }
        if engine.is_in_this_process() {
            // It holds a copy of the whole folder.
            client.delete(&id).await?;
        }
        show(global, &reply).and(if has_failed { Err(Error::Failed) } else { Ok(()) })
    })
    .await
}

async fn start(
    engine: &Engine,
    args: &ScriptArgs,
    (project, packed): (&Path, &Packed),
    code: &str,
    input: Value,
    limits: &Limits,
) -> Result<String> {
    let mut file = tempfile::NamedTempFile::new_in(home()?).map_err(Error::unavailable)?;
    file.write_all(code.as_bytes()).map_err(Error::unavailable)?;
    let mut node = json!({
        "script": {"path": "/in/code", "project": "${{ inputs.project }}"},
        "with": "${{ inputs.input }}",
        "timeout": format!("{}ms", args.timeout.as_millis().max(1)),
    });
    args.memory.iter().for_each(|size| node["resources"] = json!({"memory": size.as_u64().to_string()}));
    let text = json!({"name": "script", "inputs": {"project": {}, "input": {}}, "nodes": {"script": node}});
    let workflow = Workflow {
        source: engine.client.upload_file(packed.archive.path()).await?.digest,
        images: [("office".to_owned(), pin_image(engine, "office", project, &args.engine.platform).await?)].into(),
        ..Workflow::from_text(text.to_string())
    };
    let files = upload_files(engine, &[("code".to_owned(), file.path().display().to_string())], limits).await?;
    let closed = packed.omissions.iter().filter(|omission| omission.cause != Cause::SetIdBit);
    let closed: Vec<_> = closed.map(|omission| omission.path.to_string_lossy()).collect();
    let inputs = json!({"project": {"name": project.to_string_lossy(), "closed": closed}, "input": input});
    Ok(engine.client.submit(&Submission { workflow: Some(workflow), ..files }, &inputs).await?)
}

async fn bring_back(client: &Client, id: &str, project: &Path, sent: &BTreeSet<PathBuf>, reply: &Value) -> Result<()> {
    let Some(artifact) = client.artifacts(id).await?.pop() else { return Ok(()) };
    let fetched = tempfile::tempdir_in(home()?).map_err(Error::unavailable)?;
    unpack_artifact(client, &artifact.digest, fetched.path()).await?;
    let replaced: Vec<PathBuf> = serde_json::from_value(reply["unpacked_dirs"].clone()).unwrap_or_default();
    let copy = || {
        let from = Folder::open(fetched.path())?;
        let to = Folder::open(project)?;
        let files = from.files_beneath(".")?;
        for path in files.iter().chain(&replaced) {
            // These were never sent, and a file in .git could run as code on this host.
            if to.resolved(path)?.iter().any(|step| source::NEVER.iter().any(|never| step == *never)) {
                return Err(Refusal(format!("a script may not write {}, so nothing was saved", path.display())));
            }
            if let Some(unseen) = source::first_unsent(project, path, sent) {
                return Err(Refusal(format!(
                    "the script would replace {}, which it was not shown, so nothing was saved",
                    unseen.display()
                )));
            }
        }
        replaced.iter().filter(|folder| to.exists(folder)).try_for_each(|folder| to.remove(folder))?;
        files.iter().try_for_each(|path| to.write(path, &from.read(path)?).map(drop))
    };
    copy().map_err(Error::input)
}
