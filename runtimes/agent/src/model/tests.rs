//! The parsers, over real HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Mutex;
use std::time::Instant;

use droveway_workflow::conversation::EventName;
use serde_json::json;

use super::provider::Api;
use super::*;

const OK: &str = "200 OK\r\ncontent-type: text/event-stream";

/// Answers each request with the next of these: a status with headers, and pieces of a body. An empty piece stalls.
fn provider(api: Api, answers: Vec<(&'static str, Vec<Vec<u8>>)>) -> Provider {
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
    Provider::new("m", api, url, "the-whole-key", client, Duration::from_secs(60))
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

fn samples() -> [(Api, Vec<u8>); 3] {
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
    let call = json!({"type": "function_call", "call_id": "a", "name": "f", "arguments": "{\"n\":1}"});
    let events = [
        json!({"type": "response.output_text.delta", "delta": "好 ok"}),
        json!({"type": "response.output_item.done", "item": call}),
        json!({"type": "response.completed", "response": {"usage": {"input_tokens": 7, "output_tokens": 3}}}),
    ];
    [(Api::Chat, chat(&chunks)), (Api::Messages, sse(&messages)), (Api::Responses, sse(&events))]
}

#[tokio::test]
async fn a_reply_split_at_any_byte_is_whole_and_one_cut_short_is_a_fault() {
    let calls = vec![Call { id: "a".into(), name: "f".into(), arguments: "{\"n\":1}".into(), ..Call::default() }];
    let whole = Reply { text: "好 ok".into(), calls, input_tokens: 7, output_tokens: 3, ..Reply::default() };
    for (api, body) in samples() {
        let places = || 1..body.len() - 3;
        let split = provider(api, places().map(|at| (OK, vec![body[..at].into(), body[at..].into()])).collect());
        let short = provider(api, places().map(|at| (OK, vec![body[..at].into()])).collect());
        for at in places() {
            let reply = split.call(Request::default(), &drop).await.unwrap();
            assert_eq!(Reply { author: String::new(), prefix: String::new(), ..reply }, whole, "at {at}");
            let fault = short.call(Request::default(), &drop).await.unwrap_err();
            assert!(fault.class == Class::Transport && fault.is_retried, "at {at}: {fault:?}");
        }
        let stalled = provider(api, vec![(OK, vec![body[..99].into(), Vec::new()])]);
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
            let reply = provider(Api::Chat, vec![(OK, vec![body])]).call(Request::default(), &drop).await.unwrap();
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
    let first = provider(Api::Messages, vec![("429 Wait\r\nretry-after: 1.5", vec![]), (OK, vec![overloaded])]);
    let models = Models { providers: vec![first, provider(Api::Chat, vec![(OK, vec![chat(&[])])])], retries: 1 };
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
        let providers = vec![
            provider(Api::Chat, vec![(head, vec![body.into()])]),
            provider(Api::Chat, vec![(OK, vec![chat(&[])])]),
        ];
        let fault = Models { providers, retries: 3 }.call(Request::default(), &drop).await.unwrap_err();
        assert!(fault.class == class && !fault.message.contains("the-whole-key"), "{fault:?}");
    }
}

#[test]
fn anthropic_gets_results_and_steering_in_one_turn_and_no_unanswered_call() {
    let mut history = crate::history::History::default();
    let calls =
        ["a", "b"].map(|id| Call { id: id.into(), name: "f".into(), arguments: "{".into(), ..Call::default() }).into();
    history.apply(&Event::read("user_message", json!({"text": "go"})));
    history.apply(&Event::Reply(Reply { calls, parts: vec![json!({"type": "thinking"})], ..Reply::default() }));
    history.apply(&Event::read("tool_result", json!({"id": "a", "ok": false, "content": "no"})));
    history.apply(&Event::read("steer_injected", json!({"text": "stop"})));
    let dialect = dialect::Dialect { model: "m".into(), author: String::new(), adjustments: Vec::new() };
    let body = anthropic::body(&dialect, Request { items: &history.items, ..Request::default() }).json;
    let kinds =
        |turn: &Value| turn["content"].as_array().unwrap().iter().map(|block| block["type"].clone()).collect::<Value>();
    let turns: Value = body["messages"].as_array().unwrap().iter().map(kinds).collect();
    assert_eq!(turns, json!([["text"], ["tool_use"], ["tool_result", "text"]]));
    assert_eq!(body["messages"][2]["content"][0]["is_error"], true);
}

#[tokio::test]
async fn a_reply_that_the_provider_broke_off_or_refused_is_no_success() {
    let ended = |delta: Value, reason: &str| sse(&[json!({"choices": [{"delta": delta, "finish_reason": reason}]})]);
    let call = async |api, body| provider(api, vec![(OK, vec![body])]).call(Request::default(), &drop).await;
    let failed = json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "no"}}});
    let mut broken = vec![
        (Api::Messages, sse(&[json!({"type": "error", "error": {"type": "timeout_error"}})])),
        (Api::Responses, sse(&[failed])),
        (Api::Responses, sse(&[json!({"type": "error", "code": "rate_limit_exceeded", "message": "slow"})])),
    ];
    let reasons = ["error", "abort", "insufficient_system_resource"];
    broken.extend(reasons.map(|reason| (Api::Chat, ended(json!({"content": "half"}), reason))));
    for (api, body) in broken {
        let fault = call(api, body).await.unwrap_err();
        assert!(fault.is_retried, "{fault:?}");
    }
    let incomplete =
        json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}});
    for (api, body, reason) in [
        (Api::Chat, ended(json!({"content": "half"}), "model_length"), "model_length"),
        (Api::Chat, ended(json!({"refusal": "I cannot."}), "stop"), "refusal"),
        (Api::Responses, sse(&[incomplete]), "max_output_tokens"),
    ] {
        assert_eq!(call(api, body).await.unwrap().cut_off.as_deref(), Some(reason));
    }
}

/// The wordings are those that badlogic/pi-mono lists in `overflow.ts`, and that diegosouzapw/OmniRoute#9504 quotes.
#[test]
fn each_providers_wording_of_a_refusal_is_understood() {
    let fault = |status, body: &str| Fault::of_answer(status, &Default::default(), body);
    for said in [
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens",
        "Your request exceeded model token limit: 262144",
        "Input is too long for requested model.",
        "Range of input length should be [1, 129024]",
        "Please reduce the length of the messages or completion.",
    ] {
        assert_eq!(fault(400, said).class, Class::Overflow, "{said}");
    }
    assert_eq!(fault(413, "").class, Class::Overflow);
    let message = "You exceeded your current quota, please check your plan and billing details.";
    let gemini = json!([{"error": {"message": message, "details": [{}, {"retryDelay": "41s"}]}}]);
    let gemini = fault(429, &gemini.to_string());
    assert_eq!((gemini.is_retried, gemini.retry_after), (true, Some(Duration::from_secs(41))));
    assert!(fault(429, "Rate limit reached. Upgrade to Dev Tier today at /settings/billing").is_retried);
    assert!(!fault(429, &json!({"error": {"message": message, "code": "insufficient_quota"}}).to_string()).is_retried);
}
