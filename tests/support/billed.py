"""Replies with each kind of usage that a provider bills, and the tokens for which pi-ai is to give the price."""

from typing import NamedTuple

from tests.support.replies import STREAMS

# Takes the rows on stdin, and prints the dollars of each.
PRICING = """cd /opt/pi/supplied/@earendil-works/pi-ai && node --input-type=module -e '
import { readFileSync } from "node:fs";
import { calculateCost } from "@earendil-works/pi-ai/models";
import { getBuiltinModel } from "@earendil-works/pi-ai/providers/all";
const none = () => ({ input: 0, output: 0, cacheRead: 0, cacheWrite: 0, cost: {} });
const of = (row, part) => calculateCost(getBuiltinModel(row.provider, part.model ?? row.model), { ...none(), ...part });
const total = (row) => row.tokens.reduce((sum, part) => sum + of(row, part).total, 0) * row.factor + row.dollars;
console.log(JSON.stringify(JSON.parse(readFileSync(0)).map(total)));'"""
USUAL = [{"input": 1000, "output": 300}]
COUNTS = {"input_tokens": 1000, "output_tokens": 300}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error"}}


class Row(NamedTuple):
    provider: str
    model: str
    path: str
    events: list
    tokens: list
    factor: float = 1
    dollars: float = 0


def anthropic(usage, tokens, **more):
    events = [
        STREAMS["/messages"][0],
        {"type": "message_delta", "usage": COUNTS | {"cache_read_input_tokens": 0} | usage},
    ]
    return Row("anthropic", "claude-opus-5", "/v1/messages", events, tokens, **more)


def responses(model, response, tokens, **more):
    events = [{"type": "response.completed", "response": {"status": "completed", "usage": COUNTS} | response}]
    return Row("openai", model, "/responses", events, tokens, **more)


def completions(provider, model, usage, tokens, reply=(), **more):
    counts = {"prompt_tokens": 1000, "completion_tokens": 300} | usage
    events = [STREAMS["/chat/completions"][0], {"choices": [], "usage": counts, **dict(reply)}]
    return Row(provider, model, "/chat/completions", events, tokens, **more)


def gemini(event, tokens):
    return Row("google", "gemini-2.5-flash", "/models/gemini-2.5-flash:streamGenerateContent", [event], tokens)


def iteration(kind, size, **more):
    return {"type": kind, "input_tokens": size, "output_tokens": 300, **more}


SONNET, ON_BEDROCK = "anthropic/claude-sonnet-4.6", "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
ROWS = {
    "cache writes": anthropic(
        {"cache_creation_input_tokens": 900, "cache_creation": {"ephemeral_1h_input_tokens": 400}},
        [*USUAL, {"cacheWrite": 900, "cacheWrite1h": 400}],
    ),
    "long context": responses(
        "gpt-5.4", {"usage": COUNTS | {"input_tokens": 300_000}}, [{"input": 300_000, "output": 300}]
    ),
    "fast by the project's default": responses("gpt-5.4", {"service_tier": "fast"}, USUAL, factor=2),
    "priority of gpt-5.5": responses("gpt-5.5", {"service_tier": "priority"}, USUAL, factor=2.5),
    "flex": responses("gpt-5.4", {"service_tier": "flex"}, USUAL, factor=0.5),
    "priority in a completion": completions("openai", "gpt-5.4", {}, USUAL, {"service_tier": "priority"}, factor=2),
    "OpenRouter's own cost": completions("openrouter", SONNET, {"cost": 0.002, "is_byok": False}, [], dollars=0.002),
    "OpenRouter with the user's key": completions(
        "openrouter",
        SONNET,
        {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
        [],
        dollars=0.21,
    ),
    "xAI's reasoning": completions("xai", "grok-4.5", {"total_tokens": 9000}, [{"input": 1000, "output": 8000}]),
    "Gemini's tool use": gemini(
        {
            "candidates": [{"finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1000, "toolUsePromptTokenCount": 7000, "candidatesTokenCount": 300},
        },
        [{"input": 8000, "output": 300}],
    ),
    # pi misses these.
    "compaction": anthropic(
        {"iterations": [iteration("compaction", 180_000), iteration("message", 1000)]},
        [{"input": 180_000, "output": 300}, *USUAL],
    ),
    "advisor": anthropic(
        {"iterations": [iteration("message", 1000), iteration("advisor_message", 5000, model="claude-fable-5")]},
        [*USUAL, {"model": "claude-fable-5", "input": 5000, "output": 300}],
    ),
    "fallback": anthropic(
        {"iterations": [iteration("message", 1000), iteration("fallback_message", 1000, model="claude-sonnet-5")]},
        [*USUAL, {"model": "claude-sonnet-5", "input": 1000, "output": 300}],
    ),
    "cached input without a price": responses(
        "gpt-5-pro", {"usage": COUNTS | {"input_tokens_details": {"cached_tokens": 800}}}, USUAL
    ),
    "cache writes without a price": responses(
        "gpt-5",
        {"usage": COUNTS | {"input_tokens_details": {"cache_write_tokens": 800}}},
        [{"input": 200 + 800 * 1.25, "output": 300}],
    ),
    "Anthropic's web search": anthropic({"server_tool_use": {"web_search_requests": 3}}, USUAL, dollars=0.03),
    "OpenAI's web search": responses(
        "gpt-5", {"output": [{"type": "web_search_call", "action": {"type": "search"}}]}, USUAL, dollars=0.01
    ),
    "only in the US": anthropic({"inference_geo": "us"}, USUAL, factor=1.1),
    # Errors in a stream that began well.
    "overloaded": anthropic({}, [])._replace(events=[OVERLOADED]),
    "rate limit": responses("gpt-5", {}, [])._replace(events=[{"type": "error", "code": "rate_limit_exceeded"}]),
    "failed response": responses("gpt-5", {}, [])._replace(
        events=[{"type": "response.failed", "response": {"status": "failed", "usage": None}}]
    ),
    "error in a completion": completions("xai", "grok-4.5", {}, [])._replace(events=[{"error": {"code": 429}}]),
    "error of Gemini": gemini({"error": {"code": 503}}, []),
    "throttled": Row(
        "amazon-bedrock", ON_BEDROCK, f"/model/{ON_BEDROCK}/converse-stream", [{"event": "throttlingException"}], []
    ),
}
