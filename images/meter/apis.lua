-- The APIs that can be metered. Each `read` takes one event of a stream, or a whole plain reply, and notes in `usage`
-- the tokens so far, the model that answers, and whether those numbers are final.
local json = require "json"
local count, table_of, text = json.count, json.table, json.text
local apis = {}

local function anthropic_counts(usage, said)
  usage.input = count(said.input_tokens) or usage.input
  usage.output = count(said.output_tokens) or usage.output
  usage.cache_read = count(said.cache_read_input_tokens) or usage.cache_read
  usage.cache_write = count(said.cache_creation_input_tokens) or usage.cache_write
  usage.hour_write = count(table_of(said.cache_creation).ephemeral_1h_input_tokens) or usage.hour_write
  return usage
end

local function read_anthropic(usage, event)
  local message = event.type == "message_start" and table_of(event.message) or event
  usage.model = text(message.model) or usage.model
  if type(message.usage) == "table" then
    local said = message.usage
    anthropic_counts(usage, said)
    usage.searches = count(table_of(said.server_tool_use).web_search_requests) or usage.searches
    usage.is_us_only = usage.is_us_only or said.inference_geo == "us"
    usage.is_final = event.type ~= "message_start"
    -- The counts above leave out a compaction, an advisor, and a model that declined.
    for index, each in ipairs(table_of(said.iterations)) do
      local by = { model = text(table_of(each).model), is_by_another = table_of(each).type == "advisor_message" }
      usage.iterations = usage.iterations or {}
      usage.iterations[index] = anthropic_counts(by, table_of(each))
    end
  end
end

-- For an API whose count of the input includes the cached tokens.
local function split_input(usage, all, cache_read, cache_write)
  usage.cache_read, usage.cache_write = count(cache_read) or 0, count(cache_write) or 0
  usage.input = count(all) and math.max(0, all - usage.cache_read - usage.cache_write)
end

-- What OpenAI's two APIs, and the providers that copy them, have in common.
local function openai_totals(usage, said, input, output)
  local rest = count(said.total_tokens) and count(input) and said.total_tokens - input -- xAI's output lacks reasoning
  usage.output, usage.stated = count(output) and math.max(output, rest or 0), count(said.cost)
  if usage.stated and said.is_byok == true then -- with the user's own key, OpenRouter's cost is only its fee
    local details = table_of(said.cost_details)
    local prompt = count(details.upstream_inference_prompt_cost)
    local reply = count(details.upstream_inference_completions_cost)
    local upstream = count(details.upstream_inference_cost) or prompt and reply and prompt + reply
    usage.billed = upstream and usage.stated + upstream
  elseif said.is_byok == false then
    usage.billed = usage.stated
  end
end

local function read_responses(usage, event)
  local response = type(event.response) == "table" and event.response or event
  usage.model, usage.tier = text(response.model) or usage.model, text(response.service_tier) or usage.tier
  if type(response.usage) == "table" then
    local said, details = response.usage, table_of(response.usage.input_tokens_details)
    split_input(usage, said.input_tokens, details.cached_tokens, details.cache_write_tokens)
    openai_totals(usage, said, said.input_tokens, said.output_tokens)
    usage.is_final, usage.searches = response.status ~= "in_progress" and response.status ~= "queued", 0
    for _, item in ipairs(table_of(response.output)) do
      usage.searches = usage.searches + (table_of(table_of(item).action).type == "search" and 1 or 0)
    end
  end
end

local function read_completions(usage, event)
  local choice = table_of(table_of(event.choices)[1])
  local said = type(event.usage) == "table" and event.usage or choice.usage
  usage.model, usage.tier = text(event.model) or usage.model, text(event.service_tier) or usage.tier
  usage.has_finished = usage.has_finished or json.is_set(choice.finish_reason)
  if type(said) == "table" then
    local details = table_of(said.prompt_tokens_details)
    local cached = count(details.cached_tokens) or count(said.prompt_cache_hit_tokens) or said.cached_tokens
    split_input(usage, said.prompt_tokens, cached, details.cache_write_tokens)
    openai_totals(usage, said, said.prompt_tokens, said.completion_tokens)
    usage.is_final = usage.has_finished
  end
end

local function read_gemini(usage, event)
  local is_blocked = json.is_set(table_of(event.promptFeedback).blockReason)
  local ending = table_of(table_of(event.candidates)[1]).finishReason
  usage.has_finished = usage.has_finished or is_blocked or json.is_set(ending)
  if type(event.usageMetadata) == "table" then
    local said = event.usageMetadata
    split_input(usage, said.promptTokenCount, said.cachedContentTokenCount)
    usage.input = usage.input and usage.input + (count(said.toolUsePromptTokenCount) or 0)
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

local COUNTING = [[^(/v1)?/(messages/count|responses/input)_tokens$|^/model/[^/]+/count-tokens$]]
  .. [[|^(/v1\w*)?(/publishers/google)?/models/[^/:]+:countTokens$]]

function apis.is_free(method, path)
  return ngx.re.find(path, method == "GET" and [[^(/v1\w*)?/models(/user)?$]] or COUNTING, "jo") ~= nil
end

function apis.is_stream(path, body)
  return body.stream == true or ngx.re.find(path, ":streamGenerateContent$|/converse-stream$", "jo") ~= nil
end

-- A provider sends a rate limit, or that it is overloaded, as an event of a stream that began well.
function apis.is_failure(event)
  return event.type == "error" or event.type == "response.failed" or json.is_set(event.error)
end

local USUAL_TIERS = [[^(service_tier_)?(auto|default|standard|standard_only|flex|on_demand|unspecified)$]]

-- Returns the name of an option with which the model's price does not hold, or the reply does not show the usage.
function apis.unpriced_option(body)
  local tiers = {
    service_tier = body.service_tier,
    speed = body.speed,
    serviceTier = table_of(body.serviceTier).type or body.serviceTier, -- Bedrock's is a table, and Gemini's a word
    performanceConfig = table_of(body.performanceConfig).latency,
    ["X-Vertex-AI-LLM-Shared-Request-Type"] = ngx.var.http_x_vertex_ai_llm_shared_request_type,
  }
  for name, tier in pairs(tiers) do
    if json.is_set(tier) and not ngx.re.find(text(tier) or "", USUAL_TIERS, "ijo") then
      return name
    end
  end
  for _, name in ipairs { "background", "models" } do
    if json.is_set(body[name]) then
      return name
    end
  end
end

local IMAGE = 5000 -- bytes of text. At one token a byte, that is the most that Claude bills for an image

local function image_in(value)
  local kind = text(value.media_type) or text(value.mimeType) or text(value.mime_type) or ""
  local url = text(value.image_url) or text(table_of(value.image_url).url) or ""
  return kind:sub(1, 6) == "image/" and text(value.data)
    or url:sub(1, 11) == "data:image/" and url
    or text(table_of(table_of(value.image).source).bytes)
end

-- Returns by how many bytes the request's images are longer than a text that costs as much.
function apis.excess_of_images(value)
  local image = image_in(value)
  local bytes = image and #image - IMAGE or 0
  for _, part in pairs(image and {} or value) do
    bytes = bytes + (type(part) == "table" and apis.excess_of_images(part) or 0)
  end
  return bytes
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
