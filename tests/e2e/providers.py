"""Mocks of model providers that refuse what the real ones refuse. Each rule has its source beside it.

A provider is the first step of the path. Its model works through STEPS after each message of the user, and then says
`done`. A message that holds `overflow` is too long until it has been summarised. Each answer is a line of stdout.
"""

import hashlib
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

STEPS = [
    [("run_command", {"command": "echo one >> log"}), ("list_dir", {})],
    [("tool_search", {"query": "select:get_current_time"})],
    [("read_file", {"path": "dot.png"})],
]
serial = count()
step = 0
# What each provider has given out, and must get back.
issued = {}


class Refusal(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


def require(holds, message):
    if not holds:
        raise Refusal(message)


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def check_tools(schemas):
    # The error of both OpenAI and Anthropic, as in anthropics/claude-code#4886.
    for schema in schemas:
        require(not {"anyOf", "oneOf", "allOf"} & set(schema), "no oneOf, allOf, or anyOf at the top level")


def check_closed(schema, needs_all):
    """The guides to structured outputs of OpenAI and Anthropic."""
    if schema.get("type") == "object":
        require(schema.get("additionalProperties") is False, "'additionalProperties' must be false")
        require(not needs_all or set(schema["required"]) == set(schema["properties"]), "'required' must have every key")
        for inner in schema["properties"].values():
            require(needs_all or "minimum" not in inner, "property 'minimum' is not supported")
            check_closed(inner, needs_all)


def next_reply(provider, system, last):
    """The text and the calls."""
    global step
    if system.startswith("Condense"):
        return "SUMMARY", []
    if "overflow" in last and "SUMMARY" not in last:
        # badlogic/pi-mono, packages/ai/src/utils/overflow.ts.
        raise Refusal(
            *{
                "anthropic": ("Request exceeds the maximum size", 413),
                "gemini": ("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)",),
                "kimi": ("Your request exceeded model token limit: 262144",),
                "groq": ("Please reduce the length of the messages or completion.",),
                "xai": ("This model's maximum prompt length is 131072 but the request contains 537812 tokens",),
                "qwen": ("Range of input length should be [1, 129024]",),
                "openai": ("Your input exceeds the context window of this model.",),
            }.get(provider, ("This model's maximum context length is 131072 tokens.",))
        )
    if "JSON" in system:
        return '{"n": 1}', []
    step = 0 if "work" in last else step + 1
    return ("done", []) if step >= len(STEPS) else ("Next.", STEPS[step])


def check_chat_message(provider, message, before):
    calls = message.get("tool_calls", [])
    own = issued.get((provider, calls[0]["id"])) if calls else None
    if provider in ("deepseek", "kimi") and calls:
        # DeepSeek's guide to its thinking mode, and earendil-works/pi#3636.
        reasoning = message.get("reasoning_content")
        require(reasoning == own if own else reasoning, "The `reasoning_content` must be passed back to the API.")
    if provider in ("groq", "mistral", "azure"):
        # Their schemas of a message forbid further keys: groq-python and mistralai/client-python.
        require("reasoning_content" not in message, "property 'reasoning_content' is unsupported")
        require(all("extra_content" not in call for call in calls), "property 'extra_content' is unsupported")
    if provider == "gemini" and calls:
        # Gemini's guide to thought signatures, and 0xsline/OpenChatCut#6.
        signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
        require(
            signature == (own or "skip_thought_signature_validator"), "Function call is missing a thought_signature"
        )
    for call in calls:
        # MoonshotAI/kimi-code#2503, and the guide to tool calls in MoonshotAI/Kimi-K2.
        require(provider != "kimi" or re.fullmatch(r"functions\.\w+:\d+", call["id"]), "invalid tool call id")
        # The validator of mistralai/mistral-common.
        require(
            provider != "mistral" or re.fullmatch("[a-zA-Z0-9]{9}", call["id"]), "Tool call id must have a length of 9"
        )
    if provider == "mistral" and before == "tool":
        # mistralai/mistral-common#169.
        require(message["role"] != "user", "Unexpected role 'user' after role 'tool'")
    if isinstance(message["content"], list):
        # The schemas of OpenAI and DeepSeek: only a user's message has images, and none has at DeepSeek.
        require(message["role"] == "user" and provider != "deepseek", "unknown variant `image_url`, expected `text`")


def chat(provider, request):
    # BerriAI/litellm#34569, and openai/openai-openapi#541.
    require(provider != "openai" or "tools" not in request, "Function tools with reasoning_effort need /v1/responses.")
    # BerriAI/litellm#13432.
    require(provider != "azure" or "max_tokens" not in request, "Use 'max_completion_tokens' instead.")
    check_tools(tool["function"]["parameters"] for tool in request.get("tools", []))
    if schema := request.get("response_format", {}).get("json_schema"):
        require(schema["strict"], "this mock would not keep to the schema")
        check_closed(schema["schema"], True)
    messages, unanswered = request["messages"], []
    for before, message in zip([{}, *messages], messages, strict=False):
        check_chat_message(provider, message, before.get("role"))
        # OpenAI's reference: each call is followed by its result.
        require(message.get("tool_call_id") == (unanswered.pop(0) if unanswered else None), "a call has no result")
        unanswered += [call["id"] for call in message.get("tool_calls", [])]
    system = messages[0]["content"] if messages[0]["role"] == "system" else ""
    text, calls = next_reply(provider, system, str(messages[-1]["content"]) if messages[-1]["role"] == "user" else "")
    thought = f"thought {next(serial)}"
    deltas = [{"reasoning_content": piece} for piece in (thought[:3], thought[3:])]
    deltas = [*(deltas if provider in ("deepseek", "kimi") else []), {"content": text}]
    for index, (name, arguments) in enumerate(calls):
        number = next(serial)
        id = {"kimi": f"functions.{name}:{number}", "mistral": f"M{number:08}"}.get(provider, f"call_{number}")
        issued[provider, id] = thought
        call = {"index": index, "id": id, "function": {"name": name, "arguments": json.dumps(arguments)}}
        if provider == "gemini" and index == 0:
            call["extra_content"] = {"google": {"thought_signature": thought}}
        deltas.append({"tool_calls": [call]})
    end = {"choices": [{"delta": {}, "finish_reason": "tool_calls" if calls else "stop"}]}
    return [*({"choices": [{"delta": delta}]} for delta in deltas), end]


def responses(provider, request):
    """OpenAI's guides to reasoning and to function calling, and its schema in openai/openai-openapi."""
    require(request["store"] is False, "this mock stores nothing")
    require(all(tool["strict"] is False for tool in request.get("tools", [])), "'required' must have every key")
    check_tools(tool["parameters"] for tool in request.get("tools", []))
    if schema := request.get("text", {}).get("format"):
        require(schema["strict"], "this mock would not keep to the schema")
        check_closed(schema["schema"], True)
    items = request["input"]
    for at, item in enumerate(items):
        if "id" in item:
            group = issued.get((request["model"], item["id"]))
            require(group, f"Item with id '{item['id']}' not found.")
            start = at - [own["id"] for own in group].index(item["id"])
            require(items[start : start + len(group)] == group, "Item was provided without its required item.")
        if item.get("type") == "function_call":
            results = [later.get("call_id") for later in items[at:] if later.get("type") == "function_call_output"]
            require(item["call_id"] in results, "No tool output found for function call")
            # The real one takes this, and has then lost its train of thought.
            require("id" in item or (request["model"], item["call_id"]) not in issued, "the reasoning is missing")
    last = str(items[-1]["content"]) if items[-1].get("role") == "user" else ""
    text, calls = next_reply(provider, request.get("instructions", ""), last)
    number = next(serial)
    reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
    if "reasoning.encrypted_content" in request.get("include", []):
        reasoning["encrypted_content"] = digest(number)
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [reasoning, {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}]
    for index, (name, arguments) in enumerate(calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
        output.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)})
    issued.update({(request["model"], item.get(key)): output for item in output for key in ("id", "call_id")})
    return [
        {"type": "response.output_text.delta", "delta": text},
        *({"type": "response.output_item.done", "item": item} for item in output),
        {"type": "response.completed", "response": {"usage": {"input_tokens": 9, "output_tokens": 9}}},
    ]


def messages(provider, request):
    """The types of anthropics/anthropic-sdk-python, and Anthropic's guides to thinking and to prompt caching."""
    check_tools(tool["input_schema"] for tool in request.get("tools", []))
    require(
        request.get("thinking") != {"type": "disabled"}, '"thinking.type.disabled" is not supported for this model.'
    )
    system = request.get("system", [{"text": ""}])[0]["text"]
    if "JSON" in system:
        require("format" in request.get("output_config", {}), "this mock would not keep to the schema")
        check_closed(request["output_config"]["format"]["schema"], False)
    turns = request["messages"]
    marks = json.dumps(request).count('"cache_control"')
    require(marks <= 4 and (marks > 0 or "tools" not in request), "a step would pay for the whole history")
    require([turn["role"] for turn in turns] == ["user", "assistant"] * (len(turns) // 2) + ["user"], "roles alternate")
    before = [request["model"], system, request.get("tools")]
    for turn, following in zip(turns, [*turns[1:], {"content": []}], strict=False):
        results = [block.get("tool_use_id") for block in following["content"]]
        if issued.get(digest(before)):
            # The real one takes this, and has then lost its train of thought.
            require(turn["content"][0]["type"] == "thinking", "valid thinking is missing")
        for block in turn["content"]:
            block.pop("cache_control", None)
            require(block.get("text") != "", "text content blocks must be non-empty")
            if block["type"] == "tool_use":
                require(
                    re.fullmatch(r"[\w-]+", block["id"]) and block["id"] in results, "a tool_use has no tool_result"
                )
            if block["type"] == "thinking":
                # pydantic/pydantic-ai#7984, and anthropics/anthropic-sdk-python#1598.
                require(
                    block["signature"] == digest([before, block["thinking"]]), "Invalid `signature` in `thinking` block"
                )
            before.append(block)
    text, calls = next_reply(provider, system, turns[-1]["content"][-1].get("text", ""))
    issued[digest(before)] = "tools" in request
    blocks = [{"type": "thinking"}, {"type": "text", "text": text}]
    for name, arguments in calls:
        blocks += [
            {"type": "thinking"},
            {"type": "tool_use", "id": f"toolu_{next(serial)}", "name": name, "input": arguments},
        ]
    events = []
    for index, block in enumerate(blocks):
        if block["type"] == "thinking":
            block |= {"thinking": "hm", "signature": digest([before, "hm"])}
            start = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
        elif block["type"] == "text":
            start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": text}]
        else:
            start, deltas = (
                block | {"input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        before.append(block)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    end = {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}}
    return [*events, end, {"type": "message_stop"}]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider, *_, api = self.path.strip("/").split("/")
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            events = {"completions": chat, "responses": responses, "messages": messages}[api](provider, request)
            status, said, body = 200, "", "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        except Refusal as refusal:
            status, said, body = refusal.status, refusal.message, json.dumps({"error": {"message": refusal.message}})
        print(provider, status, said, flush=True)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
server.serve_forever()
