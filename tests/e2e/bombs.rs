//! Input that is made to exhaust or to escape. The parts run under a cap on memory, and another run goes on beside it.

use std::fs;

use droveway_proto::v1::{Submission, UploadRequest, Workflow};
use droveway_proto::{Client, digest_of};
use droveway_tests::{Cluster, Place, tool, words};
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::{block_on, raw};

fn beside_another_run(work: impl AsyncFnOnce(&Cluster, &Client)) {
    let limits = ["--limit", "source=10MiB", "--limit", "image=20MiB", "--limit", "artifacts=10MiB"];
    let mut place = Place::new();
    place.prefix = [words(&["prlimit", &format!("--data={}:unlimited", 1 << 30)]), place.prefix].concat();
    let mut cluster = Cluster::at(place, "127.0.0.1", &["nats-server"], &limits);
    cluster.add_worker(&[]);
    let other = cluster.submit("nodes: {gate: {approval: {payload: 1}}, a: {needs: gate, shell: 'true'}}");
    block_on(async { work(&cluster, &cluster.client().with_patience(Default::default())).await });
    cluster.cli(&["approve", &other, "gate"]).ok();
    cluster.cli(&["wait", &other]).ok();
    for part in [&cluster.coordinator, &cluster.workers[0]] {
        assert!(part.peak_memory_bytes() < 600 << 20 && !part.output().contains("panicked"));
    }
}

#[test]
fn the_server_refuses_oversized_and_malformed_requests() {
    beside_another_run(async |_, client| {
        let levels = (1..10)
            .map(|level| format!("  n{level}: {{echo: &a{level} [{}]}}\n", format!("*a{},", level - 1).repeat(10)));
        let workflows = [
            (format!("nodes:\n  n0: {{echo: &a0 lol}}\n{}", levels.collect::<String>()), "alias"),
            (format!("nodes: {{a: {{echo: [&a {}, {}]}}}}", "x".repeat(1 << 20), "*a,".repeat(100_000)), "alias"),
            (format!("nodes: {{a: {{echo: [{}]}}, b: {{typo: 1}}}}", "'${{ 1 }}',".repeat(100_000)), "typo"),
            (format!("nodes: {{a: {{echo: {}", "[".repeat(100_000)), "recursion limit"),
            (format!("nodes: {{a: {{echo: '${{{{ {}1 }}}}'}}}}", "(".repeat(100_000)), "workflow:1:"),
            (format!("nodes: {{a: {{echo: {}}}}}", "x".repeat(9 << 20)), "the limit is 8388608"),
            (format!("nodes: {{a: {{echo: {}}}}}", "x".repeat(17 << 20)), "limit is: 16777216"),
            (
                format!("nodes:\n{}", (0..20_001).map(|n| format!("  n{n}: {{echo: 1}}\n")).collect::<String>()),
                "the limit is 20000",
            ),
            (
                format!("{}nodes: {{a: {{echo: 1}}}}{}", "{nodes: {g: {graph: ".repeat(17) + "{", "}".repeat(52)),
                "the limit is 16",
            ),
        ];
        for (text, cause) in workflows {
            let refusal = client.submit(&Workflow::from_text(text), &json!({})).await.unwrap_err().to_string();
            assert!(refusal.contains(cause), "{cause}: {refusal}");
        }
        let mut huge = digest_of(b"x");
        huge.size = 1 << 40;
        let requests = [
            ("Runs/Submit", vec![0xff; 100], Code::Internal, "failed to decode"),
            ("Runs/SubmitBatch", vec![], Code::InvalidArgument, "opens with `start`"),
            (
                "Blobs/Upload",
                UploadRequest { blob: Some(huge), data: "x".into() }.encode_to_vec(),
                Code::InvalidArgument,
                "the limit is",
            ),
            (
                "Blobs/Upload",
                UploadRequest { blob: Some(digest_of(b"x")), data: "y".into() }.encode_to_vec(),
                Code::InvalidArgument,
                "have the digest",
            ),
            ("Blobs/Upload", vec![0; 5 << 20], Code::OutOfRange, "too large"),
        ];
        for (method, request, code, cause) in requests {
            let status = raw::call(client, method, request).await.unwrap_err();
            assert!(status.code() == code && status.message().contains(cause), "{method}: {status:?}");
        }
    });
}

#[test]
fn an_expression_that_builds_a_huge_value_fails_its_own_run() {
    beside_another_run(async |_, client| {
        let doubled = format!("'{}'{}", "x".repeat(100), " | replace('x', 'xxxxxxxxxxxxxxxx')".repeat(9));
        let expressions = [
            "range(1000000000000)",
            "range(8000000) | list | string",
            "'x' * 10000000000",
            "['x' * 1000000] * 1000000",
            "([[1] * 100000] * 100000) | string",
            "([[1] * 100000] * 100000) ~ ''",
            "[[1] * 100000] * 100000 == [[1] * 100000] * 100000",
            "([none] * 100000) | map('default', 'x' * 1000000, true) | upper",
            "[1] | batch(100000, 'x' * 1000000) | string",
            "range(1000000) | join('x' * 1000000)",
            "'x' | indent(10000000000, true)",
            "'%10000000000d' | format(1)",
            "[1] | slice(10000000000)",
            "[1] | batch(10000000000, 0)",
            &doubled,
            &format!("[1]{} * 100000000", "+[1]".repeat(1000)),
            &format!("'x' * (9000000000{})", "+9".repeat(2000)),
        ];
        for expression in expressions {
            let workflow = json!({"nodes": {"a": {"value": format!("${{{{ {expression} }}}}")}}}).to_string();
            let refusal = match client.submit(&Workflow::from_text(workflow), &json!({})).await {
                Ok(id) => client.wait(&id).await.unwrap().nodes.remove(0).error.unwrap().message,
                Err(refusal) => refusal.to_string(),
            };
            assert!(["limit", "too large"].iter().any(|cause| refusal.contains(cause)), "{expression}: {refusal}");
        }
    });
}

#[test]
fn a_layer_or_a_bundle_can_neither_escape_nor_fill_the_disk() {
    beside_another_run(async |cluster, client| {
        let script = "mkdir made; cd made; echo x > f; ln -s ../../../.. link; truncate -s 1G zeros
            tar -Pcf up.tar --transform 's,^f$,../../../../escaped,' f
            tar -Pcf rooted.tar --transform \"s,^f$,$(dirname $PWD)/escaped,\" f
            tar -Pcf linked.tar --transform 's,^f$,link/escaped,' link f
            tar -Scf sparse.tar zeros; tar -c zeros | gzip -1 > zeros.tar.gz";
        tool(&cluster.path(""), &["sh", "-ec", script]);
        let base = cluster.cli(&["image", "push", "base", "--json"]).ok().json()["digest"].as_str().unwrap().to_owned();
        let upload = async |bytes: Vec<u8>| client.upload_bytes(bytes.into()).await.unwrap();
        let failure = async |submission: Submission| {
            let id = client.submit(&submission, &json!({})).await.unwrap();
            let node = client.wait(&id).await.unwrap().nodes.remove(0);
            assert_eq!(node.attempts, 1);
            node.error.unwrap().message
        };
        let with = |image: &str, source: &str| Workflow {
            images: [("base".to_owned(), image.to_owned())].into(),
            source: source.to_owned(),
            ..Workflow::from_text("nodes: {a: {shell: 'true'}}")
        };
        let made = |name: &str| fs::read(cluster.path("made").join(name)).unwrap();
        for (name, cause) in
            [("up.tar", "escaped"), ("rooted.tar", "escaped"), ("linked.tar", "link"), ("sparse.tar", "the limit is")]
        {
            let digest = upload(made(name)).await.digest;
            let as_file = Submission { files: [("f".to_owned(), digest.clone())].into(), ..(&with(&base, "")).into() };
            for message in [failure((&with(&base, &digest)).into()).await, failure(as_file).await] {
                assert!(message.contains(cause), "{name}: {message}");
            }
        }
        for (name, kind, cause) in [
            ("up.tar", "tar", "escaped"),
            ("sparse.tar", "tar", "the limit is"),
            ("zeros.tar.gz", "tar+gzip", "the limit is"),
        ] {
            let describe = |kind: &str, blob: droveway_proto::v1::Blob| json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": blob.digest, "size": blob.size});
            let layer = upload(made(name)).await;
            let host = droveway_sandbox::Platform::host().to_string();
            let config = json!({"os": "linux", "architecture": host.split('/').nth(1), "rootfs": {"type": "layers", "diff_ids": [layer.digest]}});
            let config = describe("config.v1+json", upload(config.to_string().into()).await);
            let manifest =
                json!({"schemaVersion": 2, "config": config, "layers": [describe(&format!("layer.v1.{kind}"), layer)]});
            let message = failure((&with(&upload(manifest.to_string().into()).await.digest, "")).into()).await;
            assert!(message.contains(cause), "{name}: {message}");
        }
        assert_eq!(tool(&cluster.path(""), &["find", "-ignore_readdir_race", "-name", "escaped"]), "");
    });
}

#[test]
fn a_task_that_writes_too_much_is_stopped() {
    let scripts = [
        "head -c 30000000 /dev/zero > /tmp/one",
        "for n in 1 2 3 4 5 6; do head -c 4000000 /dev/zero > /out/$n; done",
        "for n in 1 2 3 4 5 6; do head -c 4000000 /dev/zero > /bin/$n; done; sleep 600",
    ];
    let place = Place::new();
    for script in scripts {
        let workflow = json!({"nodes": {"a": {"shell": script, "resources": {"disk": "10MiB"}}}}).to_string();
        let run = place.run(&workflow, &[]).exits(1, &["10.0 MiB of disk", "resources.disk"]).json();
        assert_eq!(run["nodes"]["a"]["error"]["code"], "out_of_disk");
    }
    let modest = "nodes: {a: {shell: 'head -c 4000000 /dev/zero > /tmp/one'}}";
    place.run(modest, &["--limit", "task-disk=10MiB"]).ok();
    place.run(modest, &["--limit", "task-disk=1MiB"]).exits(1, &["1.0 MiB of disk"]);
}
