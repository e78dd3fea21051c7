-- The APIs that can be metered. Each `read` takes one event of a stream, or a whole plain reply, and notes in `usage`
-- the tokens so far, the model that answers, and whether those numbers are final.
local json = require "json"
local count, table_of, text = json.count, json.table, json.text
local apis = {}

local function read_anthropic(usage, event)
  local message = event.type == "message_start" and table_of(event.message) or event
  usage.model = text(message.model) or usage.model
  if type(message.usage) == "table" then
    local said = message.usage
    usage.input = count(said.input_tokens) or usage.input
    usage.output = count(said.output_tokens) or usage.output
    usage.cache_read = count(said.cache_read_input_tokens) or usage.cache_read
    usage.cache_write = count(said.cache_creation_input_tokens) or usage.cache_write
    usage.hour_write = count(table_of(said.cache_creation).ephemeral_1h_input_tokens) or usage.hour_write
    usage.is_final = event.type ~= "message_start"
  end
end

-- For an API whose count of the input includes the cached tokens.
local function split_input(usage, all, cache_read, cache_write)
  usage.cache_read, usage.cache_write = count(cache_read) or 0, count(cache_write) or 0
  usage.input = count(all) and math.max(0, all - usage.cache_read - usage.cache_write)
end

local function read_responses(usage, event)
  local response = type(event.response) == "table" and event.response or event
  usage.model = text(response.model) or usage.model
  if type(response.usage) == "table" then
    local said, details = response.usage, table_of(response.usage.input_tokens_details)
    split_input(usage, said.input_tokens, details.cached_tokens, details.cache_write_tokens)
    usage.output, usage.dollars = count(said.output_tokens), count(said.cost)
    usage.is_final = response.status ~= "in_progress" and response.status ~= "queued"
  end
end

local function read_completions(usage, event)
  local choice = table_of(table_of(event.choices)[1])
  local said = type(event.usage) == "table" and event.usage or choice.usage
  usage.model = text(event.model) or usage.model
  usage.has_finished = usage.has_finished or json.is_set(choice.finish_reason)
  if type(said) == "table" then
    local details = table_of(said.prompt_tokens_details)
    local cached = count(details.cached_tokens) or count(said.prompt_cache_hit_tokens) or said.cached_tokens
    split_input(usage, said.prompt_tokens, cached, details.cache_write_tokens)
    usage.output, usage.dollars = count(said.completion_tokens), count(said.cost)
    usage.is_final = usage.has_finished
  end
end

local function read_gemini(usage, event)
  usage.has_finished = usage.has_finished or json.is_set(table_of(table_of(event.candidates)[1]).finishReason)
  if type(event.usageMetadata) == "table" then
    local said = event.usageMetadata
    split_input(usage, said.promptTokenCount, said.cachedContentTokenCount)
    usage.output = (count(said.candidatesTokenCount) or 0) + (count(said.thoughtsTokenCount) or 0)
    usage.is_final = usage.has_finished
  end
end

local function read_bedrock(usage, event)
  if type(event.usage) == "table" then
    local said = event.usage
    usage.input, usage.output = count(said.inputTokens), count(said.outputTokens)
    usage.cache_read, usage.cache_write = count(said.cacheReadInputTokens), count(said.cacheWriteInputTokens)
    usage.hour_write, usage.is_final = 0, true
    for _, detail in ipairs(table_of(said.cacheDetails)) do
      usage.hour_write = usage.hour_write + (table_of(detail).ttl == "1h" and count(detail.inputTokens) or 0)
    end
  end
end

-- `path` follows the provider's address, and may capture the model. `limit` gives the most output that a request allows.
local KNOWN = {
  {
    path = [[^(?:/v1)?/messages$]],
    read = read_anthropic,
    limit = function(body) return body.max_tokens end,
  },
  {
    path = [[^(?:/v1|/codex)?/responses$]],
    read = read_responses,
    limit = function(body) return body.max_output_tokens end,
  },
  {
    path = [[^(?:/v1)?/chat/completions$]],
    read = read_completions,
    limit = function(body) -- a provider heeds only one of the two
      local new, old = count(body.max_completion_tokens), count(body.max_tokens)
      return new and old and math.max(new, old) or new or old
    end,
  },
  {
    path = [[^(?:/v1\w*)?(?:/publishers/google)?/models/([^/:]+):(?:streamG|g)enerateContent$]],
    read = read_gemini,
    limit = function(body) return table_of(body.generationConfig).maxOutputTokens end,
  },
  {
    path = [[^/model/([^/]+)/converse(?:-stream)?$]],
    read = read_bedrock,
    limit = function(body) return table_of(body.inferenceConfig).maxTokens end,
  },
}

-- Returns the API, and the model if the path names it.
function apis.find(path)
  for _, api in ipairs(KNOWN) do
    local found = ngx.re.match(path, api.path, "jo")
    if found then
      return api, found[1] and ngx.unescape_uri(found[1])
    end
  end
end

function apis.is_free(method, path)
  local free = method == "GET" and [[^(/v1\w*)?/models(/user)?$]] or [[^/v1/messages/count_tokens$]]
  return ngx.re.find(path, free, "jo") ~= nil
end

local USUAL_TIERS = { auto = true, default = true, standard = true, standard_only = true, flex = true }

-- Returns the name of an option with which the model's price does not hold, or the reply does not show the usage.
function apis.unpriced_option(body)
  for _, name in ipairs { "service_tier", "speed" } do
    if json.is_set(body[name]) and not USUAL_TIERS[body[name]] then
      return name
    end
  end
  for _, name in ipairs { "background", "models" } do
    if json.is_set(body[name]) then
      return name
    end
  end
end

function apis.answers_wanted(body)
  return math.max(1, count(body.n) or 1, count(table_of(body.generationConfig).candidateCount) or 1)
end

local WRITTEN = {}
for name in ("text thinking partial_json content reasoning reasoning_content arguments delta input"):gmatch("%S+") do
  WRITTEN[name] = true
end

-- Returns how many bytes of the model's own output an event holds. An event that repeats earlier ones has none.
function apis.bytes_written(event)
  if event.response or (text(event.type) or ""):find("%.done$") then
    return 0
  end
  local bytes = 0
  for key, value in pairs(event) do
    if type(value) == "table" then
      bytes = bytes + apis.bytes_written(value)
    elseif WRITTEN[key] and type(value) == "string" then
      bytes = bytes + #value
    end
  end
  return bytes
end

return apis
