"""One answer in each model API, as a stream and as a plain reply. All of them report the same tokens."""

import json
import struct
import zlib

WORDS = "Sealed and streamed."
INPUT, CACHED, OUTPUT, REASONING = 1000, 2000, 300, 100  # the input is without the cached tokens

ANTHROPIC = {"input_tokens": INPUT, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
RESPONSE = {
    "id": "resp_1",
    "status": "completed",
    "usage": {
        "input_tokens": INPUT + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
    },
}
ITEM = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": WORDS}]}
COMPLETION = {
    "prompt_tokens": INPUT + CACHED,
    "prompt_tokens_details": {"cached_tokens": CACHED},
    "completion_tokens": OUTPUT,
}
GEMINI = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": WORDS}]}, "finishReason": "STOP"}],
    "usageMetadata": {
        "promptTokenCount": INPUT + CACHED,
        "cachedContentTokenCount": CACHED,
        "candidatesTokenCount": OUTPUT - REASONING,
        "thoughtsTokenCount": REASONING,
    },
}
BEDROCK = {"usage": {"inputTokens": INPUT, "cacheReadInputTokens": CACHED, "outputTokens": OUTPUT}}

# By the end of the path.
STREAMS = {
    "/messages": [
        {"type": "message_start", "message": {"id": "msg_1", "usage": ANTHROPIC | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": WORDS}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ],
    "/responses": [
        {"type": "response.output_item.added", "output_index": 0, "item": {**ITEM, "content": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": ITEM},
        {"type": "response.completed", "response": RESPONSE},
    ],
    "/chat/completions": [
        {"choices": [{"index": 0, "delta": {"content": WORDS}, "finish_reason": "stop"}]},
        {"choices": [], "usage": COMPLETION},
    ],
    ":streamGenerateContent": [GEMINI],
    "/converse-stream": [
        {"event": "messageStart", "role": "assistant"},
        {"event": "contentBlockDelta", "contentBlockIndex": 0, "delta": {"text": WORDS}},
        {"event": "contentBlockStop", "contentBlockIndex": 0},
        {"event": "messageStop", "stopReason": "end_turn"},
        {"event": "metadata", **BEDROCK},
    ],
}
PLAIN = {
    "/messages": {"type": "message", "usage": ANTHROPIC},
    "/responses": RESPONSE,
    "/chat/completions": {"choices": [{"message": {"content": WORDS}, "finish_reason": "stop"}], "usage": COMPLETION},
    ":generateContent": GEMINI,
    "/converse": BEDROCK,
}


def stream_for(path, events=None):
    """Returns the content type and the bytes of each event, or None."""
    end = next((end for end in STREAMS if path.endswith(end)), None)
    if end == "/converse-stream":
        return "application/vnd.amazon.eventstream", list(map(_aws_frame, events or STREAMS[end]))
    return end and ("text/event-stream", list(map(_server_sent, events or STREAMS[end])))


def plain_for(path):
    return next((reply for end, reply in PLAIN.items() if path.endswith(end)), None)


def _server_sent(event):
    kind = f"event: {event['type']}\n" if "type" in event else ""
    return f"{kind}data: {json.dumps(event)}\n\n".encode()


def _aws_frame(event):
    named = {":message-type": "event", ":event-type": event["event"], ":content-type": "application/json"}
    named |= {":message-type": "exception", ":exception-type": event["event"]} if "Exception" in event["event"] else {}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(event).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
