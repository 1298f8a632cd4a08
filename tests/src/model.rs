use serde_json::{Value, json};

use crate::{Cluster, Daemon, Place, eventually, free_port};

pub const MODEL_KEY: &str = "sk-the-operators-own-key";

/// `droveway scripted-model`, which the place's later workers and commands use.
pub struct Model {
    server: Daemon,
    script: std::path::PathBuf,
    record: std::path::PathBuf,
    pub url: String,
}

/// A reply that calls one tool.
pub fn call(name: &str, arguments: Value) -> Value {
    json!({"calls": [{"name": name, "arguments": arguments}]})
}

impl Model {
    pub fn start(place: &mut Place, replies: impl ToString) -> Self {
        let (script, record, listen) =
            (place.path("replies.yaml"), place.path("requests.jsonl"), format!("127.0.0.1:{}", free_port()));
        std::fs::write(&script, replies.to_string()).unwrap();
        let mut server =
            place.start(&["scripted-model", "../replies.yaml", "--record", "../requests.jsonl", "--listen", &listen]);
        server.until_it_says("OPENAI_BASE_URL");
        let url = format!("http://{listen}/v1");
        [("OPENAI_BASE_URL", &*url), ("OPENAI_MODEL", "main"), ("OPENAI_API_KEY", MODEL_KEY)]
            .into_iter()
            .for_each(|(name, value)| place.set(name, value));
        Self { server, script, record, url }
    }

    /// With workers of one slot each, which may reach loopback.
    pub fn with_cluster(workers: usize, options: &[&str], replies: impl ToString) -> (Cluster, Self) {
        let mut cluster = Cluster::start(0, options);
        let model = Self::start(&mut cluster.place, replies);
        (0..workers).for_each(|_| cluster.add_worker(&["--slots", "1", "--allow-net", "127.0.0.1"]));
        (cluster, model)
    }

    /// Forgets the requests so far.
    pub fn load(&mut self, replies: impl ToString) {
        std::fs::write(&self.script, replies.to_string()).and(std::fs::remove_file(&self.record)).unwrap();
        self.server.restart();
        self.server.until_it_says("OPENAI_BASE_URL");
    }

    pub fn requests(&self) -> Vec<Value> {
        std::fs::read_to_string(&self.record)
            .unwrap()
            .lines()
            .map_while(|line| serde_json::from_str(line).ok())
            .collect()
    }

    pub fn until_requests(&self, count: usize) {
        eventually(&format!("the model has had {count} requests"), || self.requests().len() >= count);
    }

    /// The texts of one role in the last request.
    pub fn seen(&self, role: &str) -> Vec<String> {
        let last = self.requests().pop().unwrap();
        let messages = last["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    /// Checks that there are so many results in the last request, and that each holds its text.
    #[track_caller]
    pub fn saw_results(&self, texts: &[&str]) {
        let seen = self.seen("tool");
        for (index, (result, text)) in seen.iter().zip(texts).enumerate() {
            assert!(result.contains(text), "result {index} lacks {text:?}: {result}");
        }
        assert_eq!(seen.len(), texts.len(), "{seen:#?}");
    }
}
