//! `protocol` and `aimd`, which print airalogy-engine's result objects.

use std::io::Write;
use std::path::{Path, PathBuf};

use droveway_airalogy::aimd::{Definition, USUAL_FILE};
use droveway_proto::airalogy::{Call, Options, Package};
use droveway_proto::v1::{Limits, LogsRequest};
use futures_util::TryStreamExt;
use serde_json::{Map, Value, json};

use super::run::{cancelling_on_interruption, with_engine};
use crate::args::{AimdCommand, CallArgs, Global, ProtocolCommand};
use crate::engine::Engine;
use crate::output::show;
use crate::submission::{pin_image, read_json, read_text};
use crate::{Error, Result, interruptible};

pub async fn protocol(global: &Global, command: ProtocolCommand, args: &CallArgs) -> Result<()> {
    let (dir, call) = match command {
        ProtocolCommand::Parse { dir } => (dir, Call::Parse),
        ProtocolCommand::Assign { dir, var, data } => {
            (dir, Call::Assign { var, data: json_or_empty(data.as_deref())? })
        }
        ProtocolCommand::Validate { dir, data } => (dir, Call::Validate { data: read_json(&data)? }),
        ProtocolCommand::Migrate { dir, data, manifest } => {
            (dir, Call::Migrate { data: read_json(&data)?, manifest: read_json(&manifest)? })
        }
        ProtocolCommand::ImportRecords {
            dir,
            file,
            format,
            allow_extra_var_fields,
            require_complete_quiz,
            no_template_defaults,
            no_validate_model_sync,
        } => {
            let arguments = json!({
                "input_filename": file,
                "input_format": format,
                "allow_extra_var_fields": allow_extra_var_fields,
                "require_complete_quiz": require_complete_quiz,
                "include_template_defaults": !no_template_defaults,
                "validate_model_sync": !no_validate_model_sync,
            });
            (dir, Call::ImportRecords { arguments })
        }
    };
    check_package(&dir)?;
    perform(global, &dir, call, options(args)?, args).await
}

pub fn check_package(dir: &Path) -> Result<()> {
    if !dir.is_dir() {
        return Err(Error::input(format!("protocol_path must be a directory: {}", dir.display())));
    }
    if !dir.join("protocol.aimd").is_file() {
        return Err(Error::input(format!("protocol.aimd not found in protocol_path: {}", dir.display())));
    }
    Ok(())
}

/// Returns the workflow's file too.
pub fn read_workflow(path: &Path, options: &Options) -> Result<(PathBuf, Definition)> {
    let file = if path.is_dir() { path.join(USUAL_FILE) } else { path.to_owned() };
    if !file.is_file() {
        return Err(Error::input(format!("workflow_path must be a workflow file: {}", path.display())));
    }
    let id = options.engine.get("workflowId").and_then(Value::as_str);
    let definition = Definition::read(&read_text(&file, Limits::USUAL.workflow_bytes)?, id).map_err(Error::input)?;
    Ok((file, definition))
}

pub async fn aimd(global: &Global, command: AimdCommand, args: &CallArgs) -> Result<()> {
    let (AimdCommand::Run { path, .. } | AimdCommand::Transition { path, .. } | AimdCommand::Check { path }) = &command;
    let options = options(args)?;
    let (file, definition) = read_workflow(path, &options)?;
    let records = |file: &Option<PathBuf>| object(file.as_deref()).map(Value::from);
    let call = match &command {
        AimdCommand::Check { .. } => return show(global, json!(definition)),
        AimdCommand::Run { records: file, .. } => Call::RunWorkflow { records: records(file)? },
        AimdCommand::Transition { id, records: file, .. } => {
            Call::RunTransition { id: id.clone(), records: records(file)? }
        }
    };
    perform(global, &file, call, options, args).await
}

fn json_or_empty(file: Option<&Path>) -> Result<Value> {
    file.map_or(Ok(json!({})), read_json)
}

fn object(file: Option<&Path>) -> Result<Map<String, Value>> {
    match (json_or_empty(file)?, file) {
        (Value::Object(object), _) => Ok(object),
        (_, file) => Err(Error::input(format!("{} is not a JSON object", file.unwrap_or(Path::new("")).display()))),
    }
}

/// The command line goes over `--options`.
fn options(args: &CallArgs) -> Result<Options> {
    let mut options = Options::default();
    options.env = args.env.iter().cloned().collect();
    options.secrets = args.secrets.iter().map(|name| (name.clone(), std::env::var(name).ok())).collect();
    if !args.secrets.iter().all(|name| droveway_workflow::Workflow::is_secret_name(name)) {
        return Err(Error::input("--secret takes the name of a variable, and no value"));
    }
    options.allow = args.allow.clone();
    options.queue = args.queue.clone();
    options.engine = object(args.options.as_deref())?;
    let given = [
        ("fileBridge", json!(args.file_bridge.as_deref().map(|file| object(Some(file))).transpose()?)),
        ("timeout", json!(args.timeout.map(|timeout| timeout.as_secs_f64()))),
        ("memoryMib", json!(args.memory.map(|size| size.as_u64() >> 20))),
        ("cpus", json!(args.cpus)),
        ("debug", json!((args.debug || args.log_file.is_some()).then_some(true))),
        ("logFile", json!(args.log_file.as_deref().map(Path::to_string_lossy))),
    ];
    options
        .engine
        .extend(given.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)));
    check_numbers(&options).map(|()| options)
}

pub fn check_numbers(options: &Options) -> Result<()> {
    for (key, least) in [("timeout", 0.001), ("memoryMib", 1.0), ("cpus", 0.01)] {
        if options.engine.get(key).is_some_and(|value| !value.is_null() && value.as_f64().is_none_or(|n| n < least)) {
            return Err(Error::input(format!("the option {key} must be a number of at least {least}")));
        }
    }
    Ok(())
}

/// `given` goes before the options.
pub fn image(given: Option<&str>, options: &Options) -> Result<String> {
    let option = |key| options.engine.get(key).and_then(Value::as_str);
    let is_layout = |path: &str| Path::new(path).join("oci-layout").is_file();
    match (given, option("rootfsPath")) {
        (Some(path), _) | (None, Some(path)) if is_layout(path) => Ok(format!("oci:{path}")),
        (None, Some(path)) => Err(Error::input(format!("rootfs_path must be an OCI layout directory: {path}"))),
        (given, _) => Ok(given.or(option("image")).unwrap_or("airalogy").to_owned()),
    }
}

async fn perform(global: &Global, path: &Path, call: Call, options: Options, args: &CallArgs) -> Result<()> {
    let image = image(args.image.as_deref(), &options)?;
    with_engine(global, &args.engine, async |engine, _| {
        let start = async {
            let digest = pin_image(engine, &image, Path::new(""), &args.engine.platform).await?;
            Ok(Package::upload(&engine.client, path, &digest).await?.start(call, &options).await?)
        };
        let started = interruptible(start).await?;
        let result = cancelling_on_interruption(engine, started.id(), async { Ok(started.result().await?) }).await?;
        show(global, &result)?;
        append_log_if_asked(engine, started.id(), &options).await?;
        if result["success"] == true { Ok(()) } else { Err(Error::Failed) }
    })
    .await
}

pub async fn append_log_if_asked(engine: &Engine, id: &str, options: &Options) -> Result<()> {
    if options.engine.get("debug") != Some(&json!(true)) {
        return Ok(());
    }
    let path = options.engine.get("logFile").and_then(Value::as_str).unwrap_or("protocol_debug.log");
    let unwritable = |cause| Error::input(format!("cannot write the log to {path}: {cause}"));
    let mut file = std::fs::File::options().create(true).append(true).open(path).map_err(unwritable)?;
    let request = LogsRequest { id: id.to_owned(), path: "call".to_owned(), ..LogsRequest::default() };
    let mut chunks = engine.client.logs(request).await?;
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk.data).map_err(unwritable)?;
    }
    Ok(())
}
