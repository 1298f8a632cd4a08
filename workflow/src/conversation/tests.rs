use serde_json::json;

use super::*;

fn success() -> Verbatim<SubagentAnswer> {
    SubagentAnswer { ok: true, ..SubagentAnswer::default() }.into()
}

fn add(conversation: &mut Conversation, events: Vec<Event>) -> Vec<EventName> {
    events.into_iter().inspect(|event| conversation.apply(event)).map(|event| event.name()).collect()
}

fn handle(conversation: &mut Conversation, instruction: Instruction) -> Result<Vec<EventName>, Refusal> {
    conversation.handle(instruction, "ann").map(|events| add(conversation, events))
}

fn say(text: &str) -> Instruction {
    Instruction::Send { text: text.to_owned(), mode: None, model: None }
}

fn spawn(conversation: &mut Conversation, background: bool, limit: Option<usize>) {
    let spawn_id = spawn_id(conversation.subagents_spawned + 1);
    let spawned = data::Spawned { spawn_id, background, limit, ..Default::default() };
    conversation.apply(&Event::Subagent(Phase::Spawned(spawned)));
}

#[test]
fn the_queue_can_be_changed_until_it_is_read() {
    let chat = &mut Conversation::default();
    ["go", "a", "b", "c"].into_iter().for_each(|text| drop(handle(chat, say(text)).unwrap()));
    spawn(chat, true, None);
    add(chat, chat.subagent_ended(1, success()));
    let ids = |ids: &str| Instruction::Reorder { ids: ids.split(' ').map(str::to_owned).collect() };
    handle(chat, Instruction::Edit { id: "q1".into(), text: "A".into() }).unwrap();
    handle(chat, Instruction::Remove { id: "q2".into() }).unwrap();
    for refused in [
        Instruction::Remove { id: "q4".into() },
        Instruction::Remove { id: "q2".into() },
        ids("q3 q1"),
        ids("q3 q1 q1"),
        say(" "),
    ] {
        assert!(handle(chat, refused).is_err());
    }
    handle(chat, ids("q3 q1 q4")).unwrap();
    assert_eq!(
        chat.drain().iter().take(2).map(|event| event.stored_data()).collect::<Value>(),
        json!([{"id": "q3", "text": "c"}, {"id": "q1", "text": "A"}])
    );
    assert_eq!(
        add(chat, chat.drain()),
        [EventName::SteerInjected, EventName::SteerInjected, EventName::NotifyInjected]
    );
    assert!(chat.queue.is_empty());
}

#[test]
fn a_request_has_one_outcome_and_an_item_without_a_decision_is_refused() {
    let pending = || {
        let mut chat = Conversation::default();
        let items = json!([{"item_id": "a"}, {"item_id": "b"}]);
        chat.apply(&Event::read("approval_request", json!({"approval_id": "r", "deadline_ms": 10, "items": items})));
        chat
    };
    let first = || {
        Instruction::Answer(Answer {
            items: vec![Item { item_id: "a".into(), approve: true, reason: "".into() }],
            ..Answer::default()
        })
    };
    let decided = &mut pending();
    let events = decided.handle(first(), "ann").unwrap();
    assert_eq!([0, 1].map(|at| events[0].stored_data()["items"][at]["approve"] == true), [true, false]);
    add(decided, events);
    assert!(decided.due(10).is_none() && handle(decided, first()).is_err() && decided.has_work());

    let late = &mut pending();
    handle(late, say("hurry")).unwrap();
    assert!(late.due(9).is_none());
    assert_eq!(add(late, Vec::from_iter(late.due(10))), [EventName::ApprovalTimeout]);
    assert!(handle(late, first()).is_err() && late.state == State::Ended && !late.has_work());
}

#[test]
fn notices_wake_it_three_times_and_never_after_a_failure() {
    let chat = &mut Conversation::default();
    let notify = |chat: &mut Conversation| {
        spawn(chat, true, None);
        add(chat, chat.subagent_ended(chat.subagents_spawned, success()));
        chat.has_work()
    };
    for wakes in [true, true, true, false] {
        assert_eq!(notify(chat), wakes);
        add(chat, [vec![Event::Turn], chat.drain(), vec![Event::SessionEnd(Default::default())]].concat());
    }
    handle(chat, say("again")).unwrap();
    chat.apply(&Event::Error(Default::default()));
    assert!(!notify(chat));
}

#[test]
fn two_places_are_kept_for_subagents_in_the_foreground() {
    let chat = &mut Conversation::default();
    [true, true, false, false, false].into_iter().for_each(|background| spawn(chat, background, Some(3)));
    let started = std::iter::from_fn(|| chat.due(0).inspect(|event| chat.apply(event)));
    let numbers = started.map(|event| if let Event::Subagent(phase) = event { phase.number() } else { 0 });
    assert_eq!(numbers.collect::<Vec<_>>(), [1, 3, 4]);
}
