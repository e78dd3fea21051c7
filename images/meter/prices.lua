-- Turns tokens into US dollars. A model is as in pi's catalog: `cost`, `contextWindow` and `maxTokens`.
local prices = {}

local BYTES_IN_A_TOKEN = 3
local TOKENS_IN_A_SECOND = 100 -- stands for reasoning, which a provider bills but may not stream

function prices.of(model, usage)
  local input, cache_read, cache_write = usage.input or 0, usage.cache_read or 0, usage.cache_write or 0
  local rates, for_an_hour = model.cost, math.min(usage.hour_write or 0, cache_write)
  for _, tier in ipairs(model.cost.tiers or {}) do
    local from = tier.inputTokensAbove
    if input + cache_read + cache_write > from and from > (rates.inputTokensAbove or -1) then
      rates = tier
    end
  end
  local writing = (cache_write - for_an_hour) * rates.cacheWrite + for_an_hour * 2 * rates.input
  return (input * rates.input + (usage.output or 0) * rates.output + cache_read * rates.cacheRead + writing) / 1e6
end

-- The most that a request can cost, if each of its bytes is a token and the model writes all that it may.
function prices.at_most(model, request_bytes, output_limit)
  local input = math.min(request_bytes, model.contextWindow)
  return math.max(
    prices.of(model, { input = input, output = output_limit }),
    prices.of(model, { cache_write = input, output = output_limit })
  )
end

-- Fills in what the provider has not reported yet.
function prices.estimated_usage(model, request)
  local usage = request.usage
  if usage.is_final and usage.input and usage.output then
    return usage
  end
  local by_time = math.min((ngx.now() - request.began) * TOKENS_IN_A_SECOND, request.output_limit)
  return setmetatable({
    input = usage.input or math.min(request.bytes / BYTES_IN_A_TOKEN, model.contextWindow),
    output = math.max(usage.output or 0, request.bytes_written / BYTES_IN_A_TOKEN, by_time),
  }, { __index = usage })
end

return prices
