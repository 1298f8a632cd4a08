//! The parsers, over real HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Mutex;
use std::time::Instant;

use droveway_workflow::conversation::EventName;
use serde_json::json;

use super::*;

const OK: &str = "200 OK\r\ncontent-type: text/event-stream";

/// Answers each request with the next of these: a status with headers, and pieces of a body. An empty piece stalls.
fn provider(is_anthropic: bool, answers: Vec<(&'static str, Vec<Vec<u8>>)>) -> Provider {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    std::thread::spawn(move || {
        for (head, pieces) in answers {
            let mut client = BufReader::new(listener.accept().unwrap().0);
            let lines = client.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let length = lines.filter_map(|line| line.strip_prefix("content-length: ")?.parse::<usize>().ok()).sum();
            client.read_exact(&mut vec![0; length]).unwrap();
            let mut answer =
                format!("HTTP/1.1 {head}\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n").into_bytes();
            for piece in pieces.iter().take_while(|piece| !piece.is_empty()) {
                answer.extend([format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat());
            }
            let stalls = pieces.last().is_some_and(Vec::is_empty);
            client.get_mut().write_all(&[&answer[..], if stalls { &b""[..] } else { b"0\r\n\r\n" }].concat()).unwrap();
            let _ = client.read(&mut [0]);
        }
    });
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    Provider {
        model: "m".into(),
        is_anthropic,
        url,
        key: "the-whole-key".into(),
        client,
        idle: Duration::from_secs(60),
    }
}

fn sse(events: &[Value]) -> Vec<u8> {
    events.iter().flat_map(|event| format!(": ping\r\n\r\nevent: e\r\ndata: {event}\r\n\r\n").into_bytes()).collect()
}

fn chat(deltas: &[Value]) -> Vec<u8> {
    let end = json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}});
    sse(&deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]})).chain([end]).collect::<Vec<_>>())
}

fn piece(index: Value, id: &str, name: &str, arguments: &str) -> Value {
    json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
}

fn samples() -> [(bool, Vec<u8>); 2] {
    let delta = |index: u64, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let messages = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 2}}}),
        delta(0, json!({"type": "text_delta", "text": "好 ok"})),
        json!({"index": 1, "content_block": {"type": "tool_use", "id": "a", "name": "f"}}),
        delta(1, json!({"type": "input_json_delta", "partial_json": "{\"n\""})),
        delta(1, json!({"type": "input_json_delta", "partial_json": ":1}"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}}),
    ];
    let chunks = [json!({"content": "好 ok"}), piece(json!(0), "a", "f", "{\"n\""), piece(json!(0), "", "", ":1}")];
    [(false, chat(&chunks)), (true, sse(&messages))]
}

#[tokio::test]
async fn a_reply_split_at_any_byte_is_whole_and_one_cut_short_is_a_fault() {
    let calls = vec![Call { id: "a".into(), name: "f".into(), arguments: "{\"n\":1}".into() }];
    let whole = Reply { text: "好 ok".into(), calls, input_tokens: 7, output_tokens: 3, ..Reply::default() };
    for (is_anthropic, body) in samples() {
        let places = || 1..body.len() - 3;
        let split =
            provider(is_anthropic, places().map(|at| (OK, vec![body[..at].into(), body[at..].into()])).collect());
        let short = provider(is_anthropic, places().map(|at| (OK, vec![body[..at].into()])).collect());
        for at in places() {
            assert_eq!(split.call(Request::default(), &drop).await.unwrap(), whole, "at {at}");
            let fault = short.call(Request::default(), &drop).await.unwrap_err();
            assert!(fault.class == Class::Transport && fault.is_retried, "at {at}: {fault:?}");
        }
        let stalled = provider(is_anthropic, vec![(OK, vec![body[..99].into(), Vec::new()])]);
        let stalled = Provider { idle: Duration::from_millis(200), ..stalled };
        assert!(stalled.call(Request::default(), &drop).await.unwrap_err().message.contains("silent"));
    }
}

#[tokio::test]
async fn parallel_calls_stay_apart_however_they_are_numbered() {
    for (first, second) in [(json!(null), json!(null)), (json!(0), json!(0)), (json!(0), json!(1))] {
        for (ids, repeated) in [(["a", "b"], false), (["", ""], false), (["a", "a"], false), (["a", "b"], true)] {
            let pieces = |index: &Value, id, n| {
                [
                    piece(index.clone(), id, "f", "{\"n\":"),
                    piece(index.clone(), if repeated { id } else { "" }, if repeated { "f" } else { "" }, n),
                ]
            };
            let body = chat(&[pieces(&first, ids[0], "1}"), pieces(&second, ids[1], "2}")].concat());
            let reply = provider(false, vec![(OK, vec![body])]).call(Request::default(), &drop).await.unwrap();
            assert_eq!(
                reply.calls.iter().map(|call| call.parsed().unwrap()).collect::<Value>(),
                json!([{"n": 1}, {"n": 2}])
            );
        }
    }
}

#[tokio::test]
async fn only_passing_faults_are_retried_and_fall_back() {
    let overloaded = sse(&[json!({"type": "error", "error": {"type": "overloaded_error"}})]);
    let first = provider(true, vec![("429 Wait\r\nretry-after: 1.5", vec![]), (OK, vec![overloaded])]);
    let models = Models { providers: vec![first, provider(false, vec![(OK, vec![chat(&[])])])], retries: 1 };
    let told = Mutex::new(Vec::new());
    let began = Instant::now();
    models.call(Request::default(), &|event| told.lock().unwrap().push(event.name())).await.unwrap();
    assert_eq!(told.into_inner().unwrap(), [EventName::TransportRetry, EventName::ModelChange]);
    assert!(began.elapsed() >= Duration::from_millis(1500));

    for (head, body, class) in [
        ("401 No", "bad key the-whole-key", Class::Auth),
        ("429 No", "insufficient_quota", Class::RateLimit),
        ("400 No", "context_length_exceeded", Class::Overflow),
        ("422 No", "wrong", Class::Server),
    ] {
        let providers =
            vec![provider(false, vec![(head, vec![body.into()])]), provider(false, vec![(OK, vec![chat(&[])])])];
        let fault = Models { providers, retries: 3 }.call(Request::default(), &drop).await.unwrap_err();
        assert!(fault.class == class && !fault.message.contains("the-whole-key"), "{fault:?}");
    }
}

#[test]
fn anthropic_gets_results_and_steering_in_one_turn_and_no_unanswered_call() {
    let mut history = crate::history::History::default();
    let calls = ["a", "b"].map(|id| Call { id: id.into(), name: "f".into(), arguments: "{".into() }).into();
    history.apply(&Event::read("user_message", json!({"text": "go"})));
    history.apply(&Event::Reply(Reply { calls, thinking: vec![json!({"type": "thinking"})], ..Reply::default() }));
    history.apply(&Event::read("tool_result", json!({"id": "a", "ok": false, "content": "no"})));
    history.apply(&Event::read("steer_injected", json!({"text": "stop"})));
    let body = anthropic::body("m", Request { items: &history.items, ..Request::default() });
    let kinds =
        |turn: &Value| turn["content"].as_array().unwrap().iter().map(|block| block["type"].clone()).collect::<Value>();
    let turns: Value = body["messages"].as_array().unwrap().iter().map(kinds).collect();
    assert_eq!(turns, json!([["text"], ["thinking", "tool_use"], ["tool_result", "text"]]));
    assert_eq!(body["messages"][2]["content"][0]["is_error"], true);
}
