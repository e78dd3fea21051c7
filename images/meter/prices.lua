-- Turns tokens into US dollars. A model is as in pi's catalog, but has a list of `costs`, of which the highest counts.
local prices = {}

local BYTES_IN_A_TOKEN = 3
local TOKENS_IN_A_SECOND = 100 -- stands for reasoning, which a provider bills but may not stream
local WEB_SEARCH = 0.01

local function at_rates(cost, usage)
  local input, cache_read, cache_write = usage.input or 0, usage.cache_read or 0, usage.cache_write or 0
  local rates, for_an_hour = cost, math.min(usage.hour_write or 0, cache_write)
  for _, tier in ipairs(cost.tiers or {}) do
    local from = tier.inputTokensAbove
    if input + cache_read + cache_write > from and from > (rates.inputTokensAbove or -1) then
      rates = tier
    end
  end
  local writing = (cache_write - for_an_hour) * rates.cacheWrite + for_an_hour * 2 * rates.input
  return (input * rates.input + (usage.output or 0) * rates.output + cache_read * rates.cacheRead + writing) / 1e6
end

local function of(model, usage)
  local dollars = 0
  for _, cost in ipairs(model.costs) do
    dollars = math.max(dollars, at_rates(cost, usage))
  end
  return dollars
end

-- The most that this much input and output can cost, if each byte of the request is a token.
function prices.at_most(request, output)
  local model, said = request.model, request.usage
  if said.input then
    return of(model, setmetatable({ output = output }, { __index = said }))
  end
  local input = math.min(request.bytes, model.contextWindow)
  return math.max(of(model, { input = input, output = output }), of(model, { cache_write = input, output = output }))
end

local function guessed_input(request)
  return math.min(request.bytes / BYTES_IN_A_TOKEN, request.model.contextWindow)
end

-- The part of the request's cost that is a guess at its input. Most of that may turn out to be cached.
function prices.of_guessed_input(request)
  return request.usage.input and 0 or of(request.model, { input = guessed_input(request) })
end

-- Fills in what the provider has not reported yet.
function prices.estimated_usage(request)
  local usage = request.usage
  if usage.is_final and usage.input and usage.output or usage.has_failed and request.bytes_written == 0 then
    return usage
  end
  local by_time = math.min((ngx.now() - request.began) * TOKENS_IN_A_SECOND, request.output_limit)
  return setmetatable({
    input = usage.input or guessed_input(request),
    output = math.max(usage.output or 0, request.bytes_written / BYTES_IN_A_TOKEN, by_time),
  }, { __index = usage })
end

-- Each of Anthropic's iterations is billed at the price of its own model. One that has no price gets the highest.
local function of_iterations(request, iterations)
  local total = 0
  for _, each in ipairs(iterations) do
    local model, dollars = request.models[each.model] or not each.is_by_another and request.model, 0
    for _, candidate in pairs(model and { model } or request.models) do
      dollars = math.max(dollars, of(candidate, each))
    end
    total = total + dollars
  end
  return total
end

local function factor(request, usage)
  if usage.tier == "priority" or usage.tier == "fast" then
    return request.name == "gpt-5.5" and 2.5 or 2
  elseif usage.tier == "flex" and request.provider ~= "groq" then -- which has no discount for it
    return 0.5
  end
  return usage.is_us_only and 1.1 or 1
end

-- What the request has cost so far.
function prices.of(request)
  local usage = prices.estimated_usage(request)
  if usage.billed then
    return usage.billed
  end
  local answering = of(request.models[usage.model] or request.model, usage) -- a provider may fall back to another model
  local asked = usage.iterations and of_iterations(request, usage.iterations) or of(request.model, usage)
  local for_tokens = math.max(asked, answering) * factor(request, usage)
  return math.max(for_tokens + (usage.searches or 0) * WEB_SEARCH, usage.stated or 0)
end

return prices
