use strum::IntoEnumIterator;

use super::*;
use crate::conversation::Phase;

/// On each line, a name and its data as they are stored.
const FORMS: &str = include_str!("forms.txt");

fn read(line: &str) -> Event {
    let (name, data) = line.split_once(' ').unwrap();
    Event::read(name, serde_json::from_str(data).unwrap())
}

fn written(event: &Event) -> String {
    format!("{} {}", event.stored_name(), event.stored_data())
}

/// Drops the JSON that an event keeps for passing on, so that its fields are what is written.
fn rebuilt(event: Event) -> Event {
    match event {
        Event::Request(request) => Event::Request(Request::new(request.subject().clone(), request.terms().clone())),
        Event::Answer(answer) => Event::Answer((*answer).clone().into()),
        Event::Subagent(Phase::Finished(mut finished)) => {
            finished.answer = (*finished.answer).clone().into();
            Event::Subagent(Phase::Finished(finished))
        }
        Event::StageResult(mut staged) => {
            staged.body.result = (*staged.body.result).clone().into();
            Event::StageResult(staged)
        }
        Event::Subagent(Phase::Unknown(_)) | Event::HarnessNote(data::HarnessNote::Unknown(_)) => panic!("{event:?}"),
        event => event,
    }
}

#[test]
fn every_form_is_written_as_it_is_stored() {
    for line in FORMS.lines() {
        assert_eq!(written(&read(line)), line);
        assert_eq!(written(&rebuilt(read(line))), line);
    }
}

#[test]
fn every_name_has_a_form() {
    for name in EventName::iter() {
        assert!(FORMS.lines().any(|line| read(line).name() == name), "{name:?}");
    }
}

#[test]
fn data_of_any_shape_is_read() {
    for name in EventName::iter() {
        for data in [json!(null), json!([1]), json!("text"), json!({"id": 1, "items": 1, "phase": 1, "runId": 1})] {
            assert_eq!(Event::read(name.as_str(), data).name(), name);
        }
    }
}

#[test]
fn what_is_passed_on_keeps_unknown_keys() {
    for line in [
        r#"plan_request {"later":1,"plan":"p","timeout_ms":"***"}"#,
        r#".answer {"later":1,"ok":true,"tokens":"***"}"#,
        r#"subagent {"spawn_id":"sp1","phase":"later","more":1}"#,
        r#"harness_note {"kind":"later","more":1}"#,
    ] {
        assert_eq!(written(&read(line)), line);
    }
}

#[test]
fn a_masked_number_spares_the_other_fields() {
    let summary = read(r#".summary {"upto":"***","text":"t","later":1}"#);
    assert_eq!(summary, Event::Summary(data::Summary { upto: 0, text: "t".into() }));
    let spawned = read(r#"subagent {"phase":"spawned","spawn_id":"sp2","limit":"***"}"#);
    assert_eq!(
        spawned,
        Event::Subagent(Phase::Spawned(data::Spawned { spawn_id: "sp2".into(), ..Default::default() }))
    );
    let started = read(r#"tool.started {"runId":"1","turnIndex":"***"}"#);
    assert_eq!(started.stamp().unwrap().run_id, "1");
}

#[test]
fn a_deadline_is_the_last_key_of_a_request() {
    let request = Request::read(RequestKind::Plan, json!({"timeout_ms": 5, "later": 1})).starting_at(10).unwrap();
    assert_eq!(request.to_json(), r#"{"timeout_ms":5,"later":1,"deadline_ms":15}"#);
    assert_eq!(request.deadline(), 15);
}
