-- The spending cap. nginx calls `admit` before a request goes to a provider, `observe` for each chunk of the reply, and
-- `settle` at the end, however the request ends. No chunk is held back or changed.
local apis = require "apis"
local bodies = require "bodies"
local json = require "json"
local ledger = require "ledger"
local prices = require "prices"
local meter = {}

local LONGEST_REQUEST = 6 * 3600
local config
local in_flight = {}
local reserved = ngx.shared.reserved -- the most that each request in flight can cost. It outlasts a reload

function meter.load(path)
  local file = assert(io.open(path, "rb"))
  config = assert(json.decode(file:read("*a")))
  file:close()
end

local function request_id()
  return ngx.var.connection .. "." .. ngx.var.connection_requests
end

-- pi does not try again after an error that has the word "billing". Each API looks for the message in its own place.
local function refuse(reason)
  local message = "pibox billing: " .. reason
  ngx.req.discard_body()
  ngx.status = 402
  ngx.print(json.encode { type = "error", error = { type = "billing_error", message = message }, message = message })
  return ngx.exit(ngx.HTTP_OK)
end

local function file_of(budget)
  return budget.file .. (budget.is_daily and os.date("%Y-%m-%d") or "")
end

-- Waits while the requests in flight could use up a budget. Returns a budget that is used up, if there is one.
local function wait_for_room()
  while true do
    local total, short = 0, nil
    for _, id in ipairs(reserved:get_keys(0)) do
      total = total + (reserved:get(id) or 0)
    end
    for _, budget in ipairs(config.budgets) do
      short = short or (ledger.total(file_of(budget)) + total >= budget.dollars and budget)
    end
    if not short or total == 0 then
      return short
    end
    ngx.sleep(0.05)
  end
end

local function cost_so_far(request)
  local usage = prices.estimated_usage(request.model, request)
  local answering = request.models[usage.model] or request.model -- a provider may fall back to another model
  return math.max(prices.of(request.model, usage), prices.of(answering, usage), usage.dollars or 0)
end

-- Brings the request's share of each budget to this amount. Returns whether that could be written.
local function charge(request, dollars)
  local is_written = true
  for file, before in pairs(request.charged) do
    if ledger.add(file, dollars - before) then
      request.charged[file] = dollars
    else
      is_written = false
    end
  end
  request.charged_at = ngx.now()
  return is_written
end

-- Returns what the meter has to know of the request, or nil and why it cannot be metered.
local function examine(provider, path)
  local api, name = apis.find(path)
  if not api or ngx.req.get_method() ~= "POST" then
    return nil, "This box has a spending cap, and the gateway cannot meter this kind of request: " .. path
  end
  local body, bytes = bodies.request()
  name = name or json.text(json.table(body).model)
  if not (body and name) then
    return nil, "This box has a spending cap, so a request must be JSON that names its model."
  end
  local models, option = config.models[provider], apis.unpriced_option(body)
  if option then
    return nil, "This box has a spending cap, and the gateway has no price for a request that sets " .. option .. "."
  end
  if not models[name] then
    local table_name = string.format("[seal.providers.%q.prices.%q]", provider, name):gsub('"([%w_-]+)"', "%1")
    return nil, "This box has a spending cap, and the model " .. name .. " has no price. Choose another model, or give "
      .. "its input and output prices under " .. table_name .. " in pibox.toml, and run: " .. config.up_command
  end
  local output_limit = (json.count(api.limit(body)) or models[name].maxTokens) * apis.answers_wanted(body)
  return { api = api, models = models, model = models[name], bytes = bytes, output_limit = output_limit }
end

function meter.admit(provider)
  local path = ngx.var.tail:match("^[^?]*")
  if ngx.var.http_upgrade then
    return refuse("This box has a spending cap, and the gateway cannot meter a WebSocket.")
  elseif apis.is_free(ngx.req.get_method(), path) then
    return
  end
  local request, reason = examine(provider, path)
  if not request then
    return refuse(reason)
  elseif request.bytes > 2 ^ 20 then
    collectgarbage()
  end
  local most = prices.at_most(request.model, request.bytes, request.output_limit)
  local used_up = most > 0 and wait_for_room()
  if used_up then
    return refuse(used_up.message)
  end
  request.usage, request.bytes_written, request.began, request.charged = {}, 0, ngx.now(), {}
  for _, budget in ipairs(config.budgets) do
    request.charged[file_of(budget)] = 0
  end
  in_flight[request_id()] = request
  reserved:set(request_id(), most, LONGEST_REQUEST)
  if not charge(request, cost_so_far(request)) then
    return refuse("The gateway cannot record what this box spends. Docker's disk may be full.")
  end
end

function meter.observe()
  local request = in_flight[request_id()]
  if not request or ngx.status >= 300 then
    return
  end
  request.reader = request.reader or bodies.reply(ngx.header.content_type or "", function(event)
    request.api.read(request.usage, event)
    request.bytes_written = request.bytes_written + apis.bytes_written(event)
  end)
  request.reader(ngx.arg[1], ngx.arg[2])
  if ngx.now() - request.charged_at >= 1 then -- so that the reply counts even if the gateway is killed
    charge(request, cost_so_far(request))
  end
end

function meter.settle()
  local id = request_id()
  local request = in_flight[id]
  if request then
    in_flight[id] = nil
    local has_failed = ngx.status >= 300 and ngx.status ~= 499 -- 499: the client left before the reply began
    charge(request, has_failed and 0 or cost_so_far(request))
    reserved:delete(id)
  end
end

return meter
