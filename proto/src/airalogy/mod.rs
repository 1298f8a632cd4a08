//! The calls of airalogy-engine, each as a run of one node.
//!
//! ```no_run
//! use droveway_proto::airalogy::{Call, Options, Package};
//! use serde_json::json;
//!
//! # async fn example(client: droveway_proto::Client, image: &str) -> Result<(), droveway_proto::Error> {
//! // `droveway image push airalogy` prints the image's digest.
//! let package = Package::upload(&client, "titration".as_ref(), image).await?;
//! let call = Call::Assign { var: "molarity".to_owned(), data: json!({"volume_ml": 21.4}) };
//! println!("{}", package.call(call, &Options::default()).await?["data"]);
//! # Ok(())
//! # }
//! ```

mod archives;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::v1::{Limits, Submission, Workflow};
use crate::{Client, Error};

type Result<T> = std::result::Result<T, Error>;

const WARNINGS_MAX: usize = 20;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Call {
    Parse,
    Assign {
        var: String,
        data: Value,
    },
    Validate {
        data: Value,
    },
    /// `input_filename` and the rest.
    ImportRecords {
        arguments: Value,
    },
    Migrate {
        data: Value,
        manifest: Value,
    },
    RunWorkflow {
        records: Value,
    },
    RunTransition {
        id: String,
        records: Value,
    },
}

/// Start from `Options::default()`.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// They are stored with the run, in the clear.
    pub env: BTreeMap<String, String>,
    /// Variables that are kept secret. With no value, it is the namespace's secret of that name.
    pub secrets: BTreeMap<String, Option<String>>,
    /// The entries of `network.allow`.
    pub allow: Vec<String>,
    pub queue: Option<String>,
    /// airalogy-engine's options object, such as `{"timeout": 60, "maxPasses": 3}`.
    pub engine: Map<String, Value>,
}

/// A protocol package, or the root of an AIMD workflow, that the coordinator has.
#[derive(Clone)]
pub struct Package {
    client: Client,
    /// With no text yet.
    workflow: Workflow,
    name: String,
}

/// A call that is under way.
pub struct Started {
    client: Client,
    id: String,
    output_dir: Option<PathBuf>,
}

async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}

impl Client {
    /// Uploads a folder, or the folder of a file, and adds it to [`Workflow::packages`] under this name.
    pub async fn upload_package(&self, path: &Path, name: &str, workflow: &mut Workflow) -> Result<()> {
        let limit = self.describe().await?.limits.unwrap_or(Limits::USUAL).source_bytes;
        let missing = |cause| Error::Invalid(format!("cannot read {}: {cause}", path.display()));
        let mut folder = std::path::absolute(path).map_err(missing)?;
        if !folder.metadata().map_err(missing)?.is_dir() {
            folder.pop();
        }
        let (entries, omitted) = off_runtime(move || archives::package_entries(&folder, limit)).await?;
        let archive = off_runtime(move || Ok(archives::pack(entries)?)).await?;
        workflow.packages.insert(name.to_owned(), self.upload_file(archive.path()).await?.digest);
        workflow.warnings.extend(omitted.iter().take(WARNINGS_MAX).map(|path| {
            format!("{} of the package is not kept: it is a special file, or a link that leads out", path.display())
        }));
        Ok(())
    }
}

impl Package {
    /// `path` is a protocol's folder, or a workflow's file or folder. `image` is the digest of an uploaded image.
    pub async fn upload(client: &Client, path: &Path, image: &str) -> Result<Self> {
        let name = path.file_name().filter(|_| !path.is_dir()).map_or(".".into(), |name| name.to_string_lossy());
        let mut workflow =
            Workflow { images: [("airalogy".to_owned(), image.to_owned())].into(), ..Workflow::default() };
        client.upload_package(path, &name, &mut workflow).await?;
        Ok(Self { client: client.clone(), workflow, name: name.into_owned() })
    }

    /// Returns the result object. What airalogy-engine throws is [`Error::Invalid`].
    pub async fn call(&self, call: Call, options: &Options) -> Result<Value> {
        self.start(call, options).await?.result().await
    }

    pub async fn start(&self, call: Call, options: &Options) -> Result<Started> {
        let option = |key: &str| options.engine.get(key).filter(|value| !value.is_null());
        let (kind, name, mut arguments) = match call {
            Call::Parse => ("protocol", "parse", json!({})),
            Call::Assign { var, data } => ("protocol", "assign", json!({"var": var, "data": data})),
            Call::Validate { data } => ("protocol", "validate", json!({"data": data})),
            Call::ImportRecords { arguments } => ("protocol", "import_records", json!({"options": arguments})),
            Call::Migrate { data, manifest } => ("protocol", "migrate", json!({"data": data, "manifest": manifest})),
            Call::RunWorkflow { records } => ("aimd", "run", json!({"records": records})),
            Call::RunTransition { id, records } => {
                ("aimd", "transition", json!({"records": records, "transition": id}))
            }
        };
        let mut submission = Submission::default();
        let mut output_dir = None;
        let mut node = json!({kind: {"path": self.name, "lenient": true}, "network": {"allow": options.allow}});
        if kind == "aimd" {
            arguments["options"] = json!(options.engine);
        } else {
            node[kind]["call"] = json!(name);
            arguments["debug"] = json!(option("debug") == Some(&json!(true)));
            option("timeout")
                .into_iter()
                .for_each(|seconds| node["timeout"] = json!(format!("{}ms", milliseconds(seconds))));
            if let Some(bridge) = option("fileBridge") {
                arguments["file_bridge"] = self.upload_bridged(bridge, &mut submission).await?;
                output_dir = bridge["outputDir"].as_str().map(PathBuf::from);
            }
        }
        // All that the caller gives goes in as an input, and so is never taken for an expression.
        for key in arguments.as_object().into_iter().flat_map(Map::keys) {
            node[kind][key] = json!(format!("${{{{ inputs.arguments['{key}'] }}}}"));
        }
        let variable = |(index, name): (usize, &String)| (name.clone(), format!("${{{{ inputs.env[{index}] }}}}"));
        node["env"] = options.env.keys().enumerate().map(variable).collect();
        node["secrets"] = options.secrets.keys().cloned().collect();
        options.queue.iter().for_each(|queue| node["queue"] = json!(queue));
        option("memoryMib").into_iter().for_each(|size| node["resources"]["memory"] = json!(format!("{size}MiB")));
        option("cpus").into_iter().for_each(|cores| node["resources"]["cpu"] = cores.clone());
        let text =
            json!({"name": format!("{kind} {name}"), "inputs": {"arguments": {}, "env": {}}, "nodes": {"call": node}});
        submission.workflow =
            Some(Workflow { text: text.to_string(), file_name: "the call".to_owned(), ..self.workflow.clone() });
        submission.secrets =
            options.secrets.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
        let inputs = json!({"arguments": arguments, "env": options.env.values().collect::<Vec<_>>()});
        Ok(Started { id: self.client.submit(&submission, &inputs).await?, client: self.client.clone(), output_dir })
    }

    /// Returns the bridge with the paths that the task will see.
    async fn upload_bridged(&self, bridge: &Value, submission: &mut Submission) -> Result<Value> {
        let mut inputs = Vec::new();
        let mut entries = Vec::new();
        for file in bridge["inputs"].as_array().into_iter().flatten() {
            let text = |key: &str| file[key].as_str().filter(|text| !text.is_empty());
            let Some((id, path)) = text("id").zip(text("path")) else { continue };
            if !Path::new(path).is_file() {
                return Err(Error::Invalid(format!("fileBridge input must be a file: {path}")));
            }
            let name = format!("bridge/{}", inputs.len());
            inputs.push(json!({
                "id": id, "path": format!("/in/{name}"), "fileName": text("fileName"), "contentType": text("contentType"),
            }));
            entries.push((path.into(), name.into()));
        }
        if !entries.is_empty() {
            let archive = off_runtime(|| Ok(archives::pack(entries)?)).await?;
            submission.files.insert("bridge".to_owned(), self.client.upload_file(archive.path()).await?.digest);
        }
        Ok(json!({"inputs": inputs}))
    }
}

fn milliseconds(seconds: &Value) -> Value {
    seconds.as_f64().map_or(seconds.clone(), |seconds| json!((seconds * 1000.0).ceil() as i64))
}

impl Started {
    /// Of the run, whose one node is `call`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits for the result object, and saves the files that it lists.
    pub async fn result(&self) -> Result<Value> {
        let run = self.client.wait(&self.id).await?;
        let node = run.nodes.first().cloned().unwrap_or_default();
        match node.error {
            Some(error) if ["input", "too_large"].contains(&&*error.code) => return Err(Error::Invalid(error.message)),
            _ if node.output.is_some() => {}
            error => {
                let cause = error.or(run.error).map_or("cancelled".to_owned(), |error| error.message);
                return Ok(json!({"success": false, "message": format!("Sandbox error: {cause}"), "output": ""}));
            }
        }
        let mut result = self.client.json(node.output.as_ref()).await?;
        if let Some(Value::Array(files)) = result.get_mut("files") {
            self.save(files).await?;
        }
        Ok(result)
    }

    async fn save(&self, files: &mut [Value]) -> Result<()> {
        let folder = match &self.output_dir {
            Some(folder) => std::fs::create_dir_all(folder).and_then(|()| std::path::absolute(folder))?,
            None => tempfile::Builder::new().prefix("airalogy-files-").tempdir()?.keep(),
        };
        let mut names = HashSet::new();
        for file in files {
            let name =
                PathBuf::from(Path::new(file["path"].as_str().unwrap_or_default()).file_name().unwrap_or_default());
            file["path"] = json!(folder.join(&name).to_string_lossy());
            names.extend([name.with_extension("json"), name]);
        }
        let mut archive = tempfile::tempfile()?;
        if let Some(artifact) = self.client.artifacts(&self.id).await?.first() {
            self.client.download(&artifact.digest, &mut tokio::fs::File::from_std(archive.try_clone()?)).await?;
        }
        archive.rewind()?;
        off_runtime(move || Ok(archives::unpack(archive, &folder, |name| names.contains(name))?)).await
    }
}
