//! Pulls from registries on loopback that misbehave on request.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::location::parse_mirrors;
use super::settings::Settings;
use crate::digest::Hashing;
use crate::{Digest, Error, Image, ImageStore, Platform, Result};

const LAYER: &str = "0123456789";
/// `user:sesame`
const LOGIN: &str = "dXNlcjpzZXNhbWU=";

#[derive(Clone, Debug)]
struct Request {
    /// The address of the server that got it.
    host: String,
    text: String,
    /// How many with the same first line came before it.
    repeats: usize,
}

impl Request {
    fn has(&self, text: &str) -> bool {
        self.text.contains(text)
    }

    fn is_for_layer(&self) -> bool {
        self.has(digest(LAYER).hex())
    }
}

struct Server {
    address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Serves the image `app:v1` wherever `special` gives no answer. An answer that ends in `…` stalls there.
    fn start(special: impl Fn(&Request) -> Option<String> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let requests = Arc::new(Mutex::new(Vec::<Request>::new()));
        let server = Self { address: address.clone(), requests: requests.clone() };
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let text = read_request(&stream);
                let mut requests = requests.lock().unwrap();
                let repeats = requests.iter().filter(|old| old.text.lines().next() == text.lines().next()).count();
                let request = Request { host: address.clone(), text, repeats };
                let answer = special(&request).unwrap_or_else(|| serve_image(&request));
                requests.push(request);
                let _ = stream.write_all(answer.trim_end_matches('…').as_bytes());
                stalled.extend(answer.ends_with('…').then_some(stream));
            }
        });
        server
    }

    fn count(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.has(text)).count()
    }
}

fn read_request(stream: &TcpStream) -> String {
    let mut input = BufReader::new(stream);
    let mut text = String::new();
    while input.read_line(&mut text).unwrap() > 2 {}
    let length = text.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    input.take(length.unwrap_or(0)).read_to_string(&mut text).unwrap();
    text
}

fn digest(content: &str) -> Digest {
    Hashing::new(content.as_bytes()).finish().unwrap()
}

fn answer(status: u16, header: &str, body: &str) -> String {
    let header = if header.is_empty() { String::new() } else { format!("{header}\r\n") };
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{header}\r\n{body}", body.len())
}

fn serve_image(request: &Request) -> String {
    let config = json!(Platform::host()).to_string();
    let describe = |content: &str| json!({"digest": digest(content), "size": content.len()});
    if request.has("app/manifests/v1") {
        return answer(200, "", &json!({"config": describe(&config), "layers": [describe(LAYER)]}).to_string());
    }
    let blob = [&config, LAYER].into_iter().find(|blob| request.has(&format!("app/blobs/{}", digest(blob))));
    blob.map_or_else(|| answer(404, "", ""), |blob| answer(200, "", blob))
}

fn bearer_challenge(host: &str) -> String {
    answer(401, &format!("www-authenticate: Bearer realm=\"http://{host}/token\",service=\"test\""), "")
}

fn needs_password(request: &Request) -> Option<String> {
    (!request.has(LOGIN)).then(|| answer(401, "www-authenticate: Basic realm=\"test\"", ""))
}

async fn pull(registry: &Server, login: Value, mirrors: &[&Server]) -> Result<Image> {
    let folder = TempDir::new().unwrap();
    let logins = folder.path().join("config.json");
    fs::write(&logins, json!({"auths": {&registry.address: login}}).to_string()).unwrap();
    let mirrors: Vec<_> = mirrors.iter().map(|mirror| format!("{}={}", registry.address, mirror.address)).collect();
    let settings = Settings {
        mirrors: parse_mirrors(&mirrors.join(",")).unwrap(),
        logins: Some(logins),
        certificate_folders: Vec::new(),
        silence_max: Duration::from_secs(3),
        first_pause: Duration::from_millis(1),
    };
    let store = ImageStore::open(&folder.path().join("images")).unwrap();
    let reference = format!("{}/app:v1", registry.address);
    // Spawned, which also proves that a pull can move between threads.
    tokio::spawn(async move { store.pull_with(&settings, &reference, &Platform::host()).await }).await.unwrap()
}

async fn pull_anonymously(registry: &Server) -> Result<Image> {
    pull(registry, json!({}), &[]).await
}

#[tokio::test]
async fn passing_faults_of_every_request_are_retried() {
    let registry = Server::start(|request| match request.repeats {
        0 => Some(answer(503, "", "")),
        1 => Some(answer(429, "", "")),
        2 => Some(String::new()),
        3 => Some("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{".to_owned()),
        _ => None,
    });
    pull_anonymously(&registry).await.unwrap();
    assert_eq!(registry.count("GET"), 15);
}

#[tokio::test]
async fn retries_are_bounded_and_spare_lasting_faults() {
    for (status, header, tries, said) in [
        (502, "", 5, "502 Bad Gateway (slow down)"),
        (429, "retry-after: 21600", 1, "wait 21600 seconds"),
        (404, "", 1, "has no image"),
        (403, "", 1, "refused access"),
    ] {
        let registry =
            Server::start(move |_| Some(answer(status, header, r#"{"errors": [{"message": "slow down"}]}"#)));
        let error = pull_anonymously(&registry).await.unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
        assert_eq!(registry.count("GET"), tries, "{status}");
    }
}

#[tokio::test]
async fn retry_after_is_honoured_as_seconds_and_as_a_date() {
    let as_date = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(2));
    for pause in [|| "1".to_owned(), as_date] {
        let registry = Server::start(move |request| {
            (request.is_for_layer() && request.repeats == 0)
                .then(|| answer(429, &format!("retry-after: {}", pause()), ""))
        });
        let began = Instant::now();
        pull_anonymously(&registry).await.unwrap();
        assert!(began.elapsed() >= Duration::from_secs(1));
    }
}

#[tokio::test]
async fn a_cut_or_stalled_layer_goes_on_where_it_stopped() {
    let registry = Server::start(|request| match request.repeats {
        _ if !request.is_for_layer() => None,
        0 => Some(answer(200, "", LAYER).replace("3456789", "")),
        1 if request.has("range: bytes=3-") => {
            Some(answer(206, "content-range: bytes 3-9/10", "3456789").replace("6789", "…"))
        }
        2 if request.has("range: bytes=6-") => Some(answer(206, "content-range: bytes 6-9/10", "6789")),
        _ => Some(answer(400, "", "")),
    });
    pull_anonymously(&registry).await.unwrap();
}

#[tokio::test]
async fn a_cut_layer_starts_over_where_ranges_are_not_served() {
    for to_range in [answer(200, "", LAYER), answer(416, "", ""), answer(206, "content-range: bytes 8-9/10", "89")] {
        let registry = Server::start(move |request| match request.repeats {
            0 if request.is_for_layer() => Some(answer(200, "", LAYER).replace("3456789", "")),
            _ => request.has("range: ").then(|| to_range.clone()),
        });
        pull_anonymously(&registry).await.unwrap();
    }
}

#[tokio::test]
async fn a_layer_with_other_content_is_refused() {
    for content in ["9876543210", "0123456789 and more"] {
        let registry = Server::start(move |request| request.is_for_layer().then(|| answer(200, "", content)));
        let error = pull_anonymously(&registry).await.unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.contains("corrupt")), "{error}");
    }
}

#[tokio::test]
async fn an_identity_token_is_traded_for_access_tokens_as_they_expire() {
    let registry = Server::start(|request| {
        let grant = [
            "content-type: application/x-www-form-urlencoded",
            "grant_type=refresh_token",
            "refresh_token=a%2Bb",
            "service=test",
            "scope=repository%3Aapp%3Apull",
            "client_id=",
        ];
        let valid = if request.is_for_layer() { "Bearer t2" } else { "Bearer t1" };
        match request.has("POST /token ") {
            true if request.repeats == 0 => Some(answer(503, "", "")),
            true if grant.iter().all(|part| request.has(part)) => {
                Some(answer(200, "", &json!({"access_token": format!("t{}", request.repeats)}).to_string()))
            }
            true => Some(answer(400, "", r#"{"error": "invalid_grant"}"#)),
            false => (!request.has(valid)).then(|| bearer_challenge(&request.host)),
        }
    });
    pull(&registry, json!({"auth": "MDAwMDo=", "identitytoken": "a+b"}), &[]).await.unwrap();
    let error = pull(&registry, json!({"identitytoken": "old"}), &[]).await.unwrap_err().to_string();
    assert!(error.contains("docker login"), "{error}");
}

#[tokio::test]
async fn a_token_is_fetched_with_the_password_or_with_none() {
    for (login, shown) in [(json!({"auth": LOGIN}), 1), (json!({}), 0)] {
        let registry =
            Server::start(|request| match request.has("GET /token?scope=repository%3Aapp%3Apull&service=test ") {
                true => Some(answer(200, "", r#"{"token": "t"}"#)),
                false => (!request.has("Bearer t")).then(|| bearer_challenge(&request.host)),
            });
        pull(&registry, login, &[]).await.unwrap();
        assert_eq!(registry.count(LOGIN), shown);
    }
}

#[tokio::test]
async fn a_host_that_a_layer_is_redirected_to_gets_no_login() {
    let storage = Server::start(|request| (request.repeats > 0).then(|| bearer_challenge(&request.host)));
    let location = format!("location: http://{}/app/blobs/{}", storage.address, digest(LAYER));
    let registry = Server::start(move |request| {
        needs_password(request).or_else(|| request.is_for_layer().then(|| answer(307, &location, "")))
    });
    pull(&registry, json!({"auth": LOGIN}), &[]).await.unwrap();
    pull(&registry, json!({"auth": LOGIN}), &[]).await.unwrap_err();
    assert_eq!((storage.count("GET"), storage.count("authorization")), (2, 0));
}

#[tokio::test]
async fn mirrors_come_first_and_never_get_the_login_of_the_registry() {
    let registry = Server::start(needs_password);
    let nosy = Server::start(needs_password);
    let corrupt = Server::start(|request| request.is_for_layer().then(|| answer(200, "", "9876543210")));
    let sound = Server::start(|_| None);
    pull(&registry, json!({"auth": LOGIN}), &[&nosy, &corrupt, &sound]).await.unwrap();
    assert_eq!((registry.count("GET"), sound.count("?ns=127.0.0.1")), (0, 2));

    pull(&registry, json!({"auth": LOGIN}), &[&nosy, &corrupt]).await.unwrap();
    assert_eq!(registry.count(digest(LAYER).hex()), 1);
    assert_eq!([nosy, corrupt, sound].map(|mirror| mirror.count("authorization")), [0; 3]);
}

fn redirect(status: u16, location: &str) -> String {
    answer(status, &format!("location: {location}"), "")
}

/// Its token service is at `/token`, and `special` answers for that.
fn registry_with_tokens(special: impl Fn(&Request) -> Option<String> + Send + 'static) -> Server {
    Server::start(move |request| {
        special(request).or_else(|| (!request.has("Bearer t")).then(|| bearer_challenge(&request.host)))
    })
}

fn grant_token() -> String {
    answer(200, "", r#"{"token": "t"}"#)
}

#[tokio::test]
async fn no_hop_on_another_origin_gets_the_password_or_the_token() {
    for status in [301, 302, 303, 307, 308] {
        let cdn = Server::start(move |request| match request.has("GET /a ") {
            true => Some(redirect(status, "/b")),
            false => Some(answer(200, "", LAYER)),
        });
        let to_cdn = redirect(status, &format!("http://{}/a", cdn.address));
        let send_away = move |request: &Request| request.is_for_layer().then(|| to_cdn.clone());
        let with_password = Server::start({
            let send_away = send_away.clone();
            move |request| needs_password(request).or_else(|| send_away(request))
        });
        let with_token = registry_with_tokens(move |request| {
            request.has("GET /token").then(grant_token).or_else(|| send_away(request))
        });
        pull(&with_password, json!({"auth": LOGIN}), &[]).await.unwrap();
        pull(&with_token, json!({"auth": LOGIN}), &[]).await.unwrap();
        assert_eq!((cdn.count("GET /b "), cdn.count("authorization")), (2, 0), "{status}");
    }
}

#[tokio::test]
async fn a_redirect_within_the_registry_keeps_the_login_and_the_range() {
    let registry = Server::start(|request| match request.has("GET /moved ") {
        _ if !request.has(LOGIN) => needs_password(request),
        true if request.repeats == 0 => Some(answer(200, "", LAYER).replace("3456789", "")),
        true if request.has("range: bytes=3-") => Some(answer(206, "content-range: bytes 3-9/10", "3456789")),
        true => Some(answer(400, "", "")),
        false => request.is_for_layer().then(|| redirect(307, "/moved")),
    });
    pull(&registry, json!({"auth": LOGIN}), &[]).await.unwrap();
}

#[tokio::test]
async fn a_token_request_is_not_redirected_to_another_origin() {
    let other = Server::start(|_| Some(grant_token()));
    for status in [301, 302, 303, 307, 308] {
        for login in [json!({"auth": LOGIN}), json!({"identitytoken": "secret"}), json!({})] {
            let to_other = redirect(status, &format!("http://{}/token", other.address));
            let registry = registry_with_tokens(move |request| request.has(" /token").then(|| to_other.clone()));
            let error = pull(&registry, login, &[]).await.unwrap_err().to_string();
            assert!(error.contains(&format!("redirects to http://{}", other.address)), "{error}");
        }
    }
    assert_eq!(other.count("HTTP/1.1"), 0);
}

#[tokio::test]
async fn a_token_request_is_redirected_within_its_origin() {
    for (status, login, line, secret, shown) in [
        (302, json!({"auth": LOGIN}), "GET /moved ", LOGIN, 2),
        (307, json!({"identitytoken": "secret"}), "POST /moved ", "refresh_token=secret", 2),
        (303, json!({"identitytoken": "secret"}), "GET /moved ", "refresh_token=secret", 1),
    ] {
        let registry = registry_with_tokens(move |request| match request.has(" /token") {
            true => Some(redirect(status, "/moved")),
            false => request.has(line).then(grant_token),
        });
        pull(&registry, login, &[]).await.unwrap();
        assert_eq!(registry.count(secret), shown, "{status}");
    }
}

#[tokio::test]
async fn endless_and_unusable_redirects_fail_without_retries() {
    for (header, requests, said) in [
        ("location: /again?signed", 11, "more than 10 times"),
        ("", 1, "names no location"),
        ("location: http://[?signed", 1, "not a URL"),
        ("location: data:,signed", 1, "neither HTTP nor HTTPS"),
    ] {
        let registry = Server::start(move |_| Some(answer(302, header, "")));
        let error = pull_anonymously(&registry).await.unwrap_err().to_string();
        assert!(error.contains(said) && !error.contains("signed"), "{error}");
        assert_eq!(registry.count("GET"), requests, "{header}");
    }
}

#[tokio::test]
async fn a_password_in_a_location_is_neither_sent_nor_shown() {
    let registry = Server::start(|request| match request.has("GET /moved ") {
        true => Some(answer(400, "", "")),
        false => Some(redirect(302, &format!("http://user:sesame@{}/moved", request.host))),
    });
    let error = pull_anonymously(&registry).await.unwrap_err().to_string();
    assert!(error.contains("400 Bad Request") && !error.contains("sesame"), "{error}");
    assert_eq!(registry.count("authorization"), 0);
}
