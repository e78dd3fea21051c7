// What a hook changes in a request. Each part of a request is a list of texts, which is compared around the hook.

export function textOf(content) {
  if (typeof content === "string") return content;
  return Array.isArray(content) ? content.map((part) => part?.text ?? "").join("") : "";
}

const textsOf = (messages) => (Array.isArray(messages) ? messages.map((message) => textOf(message?.content)) : []);
const inMessages = (event, result) => textsOf(result?.messages ?? event.messages);

// A hook either returns its change, or makes it in the event.
const EDITED = {
  input: (event, result) => [result?.action === "transform" ? result.text : event.text],
  before_agent_start: (event, result) => [result?.systemPrompt ?? event.systemPrompt],
  context: inMessages,
  context_with_system: inMessages,
  before_provider_request(event, result) {
    const payload = result ?? event.payload;
    return [JSON.stringify(payload?.tools ?? []), ...textsOf(payload?.messages)];
  },
};

export const textsAround = (hook, event, result) => EDITED[hook]?.(event, result).map(String);

function withoutCommonEnds(before, after) {
  let start = 0;
  let end = 0;
  const shorter = Math.min(before.length, after.length);
  while (start < shorter && before[start] === after[start]) start++;
  while (end < shorter - start && before.at(-1 - end) === after.at(-1 - end)) end++;
  return [start, before.slice(start, before.length - end), after.slice(start, after.length - end)];
}

// `at` is the first text that differs, and `of` is how many there were.
export function editBetween(before, after) {
  const [at, oldTexts, newTexts] = withoutCommonEnds(before, after);
  const [, removed, added] = withoutCommonEnds(oldTexts.join(""), newTexts.join(""));
  return { at, of: before.length, removed, added };
}
