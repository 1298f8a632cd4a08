//! Keeps what is sent to a model inside its window. The conversation itself keeps everything.

use droveway_workflow::conversation::text;
use serde_json::{Map, Value, json};

use crate::built_in::BuiltIn;
use crate::history::{Item, Round};
use crate::model::Offer;

const OFFLOAD_CHARS: usize = 8192;
/// About what the providers count for a large one.
const IMAGE_TOKENS: usize = 1500;
const KEPT_ROUNDS: usize = 2;
const CLEARED: &str = "{\"cleared\":";
pub const SUMMARY_INSTRUCTION: &str = "Condense this transcript of an agent's work, so that it can go on from your text \
    alone. Give its goals, decisions, files, the state of its to-do list, open points and next steps.";

pub fn tokens(text: &str) -> usize {
    let is_cjk = |c: &char| matches!(c, '\u{2e80}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}' | '\u{ff00}'..='\u{ffef}');
    let cjk = text.chars().filter(is_cjk).count();
    cjk + (text.chars().count() - cjk).div_ceil(4)
}

pub fn tokens_of(items: &[Item]) -> usize {
    let of_round = |round: &Round| {
        let calls = round.answered().map(|(call, result)| {
            tokens(&call.name)
                + tokens(&call.arguments)
                + tokens(&result.content)
                + result.images.len() * IMAGE_TOKENS
                + 8
        });
        let reasoning =
            round.reply.parts.iter().flat_map(|part| ["thinking", "reasoning_content"].map(|key| text(part, key)));
        tokens(&round.reply.text) + reasoning.map(tokens).sum::<usize>() + calls.sum::<usize>()
    };
    let of_item = |item: &Item| match item {
        Item::User(text) => tokens(text),
        Item::UserWithImages(text, images) => tokens(text) + images.len() * IMAGE_TOKENS,
        Item::Round(round) => of_round(round),
    };
    items.iter().map(|item| of_item(item) + 8).sum()
}

pub fn tokens_of_tools(tools: &[Offer]) -> usize {
    tools.iter().map(|tool| tokens(&tool.name) + tokens(&tool.description) + tokens(&tool.schema.to_string())).sum()
}

/// For a result that is too long: its file, and what stands in for it.
pub fn offloaded(tool: Option<BuiltIn>, id: &str, content: &str) -> Option<(String, String)> {
    let count = Some(content.chars().count()).filter(|count| {
        *count > OFFLOAD_CHARS
            && !matches!(tool, Some(BuiltIn::ReadFile | BuiltIn::ToolSearch | BuiltIn::Skill | BuiltIn::SkillRead))
    })?;
    let path = format!("spill/trunc/{id}");
    let tail = content.chars().skip(count - 2000).collect::<String>();
    let note = format!("[This result has {count} characters. All of it is in {path}; read it with read_file.]");
    Some((path, format!("{}\n{note}\n{tail}", crate::cut(content, 2000))))
}

/// Replaces the arguments and results before `upto` by the names of files, and returns what those are to hold.
fn clear_into(items: &mut [Item], upto: usize) -> Map<String, Value> {
    let mut files = Map::new();
    for item in items.iter_mut().take(upto) {
        let Item::Round(Round { reply, progress }) = item else { continue };
        for (call, result) in
            reply.calls.iter_mut().zip(progress).filter_map(|(call, progress)| Some((call, progress.result.as_mut()?)))
        {
            let path = format!("spill/clear/{}", call.id);
            let pointer = format!("{CLEARED}\"{path}\"}}");
            if BuiltIn::of(&call.name) != Some(BuiltIn::ToolSearch)
                && !result.content.starts_with(CLEARED)
                && (call.arguments.len() + result.content.len() > 2 * pointer.len() || !result.images.is_empty())
            {
                files.insert(path, json!(format!("{}({})\n\n{}", call.name, call.arguments, result.content)));
                call.arguments = "{}".to_owned();
                result.content = pointer;
                result.images.clear();
                // They hold the arguments too.
                reply.parts.retain(|part| part.get("reasoning_content").is_some());
            }
        }
    }
    files
}

pub fn clear(items: &mut [Item], upto: usize) {
    clear_into(items, upto);
}

/// How far to clear, and the files for it; if that frees enough.
pub fn clearing(items: &[Item], used: usize, window: usize) -> Option<(usize, Map<String, Value>)> {
    let mut rounds = items
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, item)| matches!(item, Item::Round(round) if !round.progress.is_empty()));
    let (upto, _) = rounds.nth(KEPT_ROUNDS - 1).filter(|_| used * 10 > window * 3)?;
    let mut cleared = items[..upto].to_vec();
    let files = clear_into(&mut cleared, upto);
    (tokens_of(&items[..upto]).saturating_sub(tokens_of(&cleared)) * 20 >= window).then_some((upto, files))
}

pub fn transcript(items: &[Item]) -> String {
    let of_item = |item: &Item| match item {
        Item::User(text) => format!("User: {text}\n"),
        Item::UserWithImages(text, images) => format!("User, with {} images: {text}\n", images.len()),
        Item::Round(round) => {
            let calls = round
                .answered()
                .map(|(call, result)| format!("Call: {}({})\nResult: {}\n", call.name, call.arguments, result.content));
            format!("Assistant: {}\n{}", round.reply.text, calls.collect::<String>())
        }
    };
    items.iter().map(of_item).collect()
}

/// The beginning of a text, in about so many tokens.
pub fn first_tokens(text: &str, most: usize) -> &str {
    let mut text = crate::cut(text, 4 * most);
    while tokens(text) > most {
        text = &text[..text.floor_char_boundary(text.len() * 9 / 10)];
    }
    text
}

/// The end of a text, in about so many tokens.
pub fn last_tokens(mut text: &str, most: usize) -> &str {
    while tokens(text) > most {
        text = &text[text.ceil_char_boundary(text.len().div_ceil(10))..];
    }
    text
}
