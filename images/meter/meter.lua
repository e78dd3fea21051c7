-- The spending cap. nginx calls `admit` before a request goes to a provider, `observe` for each chunk of the reply, and
-- `settle` at the end, however the request ends. No chunk is held back or changed.
local apis = require "apis"
local bodies = require "bodies"
local connections = require "connections"
local json = require "json"
local ledger = require "ledger"
local prices = require "prices"
local reservations = require "reservations"
local meter = {}

local FOLDER, SHARED_CAP = "/dev/shm/gateway/", "/run/pibox/spending/cap.json"
local TICK = 0.5
local OUTPUT_AHEAD = 200 -- the tokens that are set aside for a stream, beyond those it has had
local CANNOT_RECORD = "The gateway cannot record what this box spends. Docker's disk may be full."
local catalog, last_limits, own_name, is_ticking
local in_flight = {}

local function read(path)
  local file = io.open(path, "rb")
  local value = file and json.decode(file:read("*a"))
  return file and file:close() and value
end

function meter.load()
  catalog, last_limits = assert(read(FOLDER .. "prices.json")), assert(read(FOLDER .. "meter.json"))
end

-- They are read each time, so that a new cap also holds for the requests that are in flight. The daily cap is the
-- one that any gateway of the workspace was given last.
local function limits()
  last_limits = read(FOLDER .. "meter.json") or last_limits
  for index, budget in ipairs(last_limits.budgets) do
    last_limits.budgets[index] = budget.is_daily and read(SHARED_CAP) or budget
  end
  return last_limits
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

-- Brings the request's share of each budget to this amount. Returns whether that could be written.
local function charge(request, dollars)
  local is_written = true
  for file, before in pairs(request.charged) do
    if dollars == before or ledger.add(file, dollars - before) then
      request.charged[file] = dollars
    else
      is_written = false
    end
  end
  return is_written
end

-- What the request can cost before the gateway could end it. Only a stream can be ended.
local function at_most(request)
  local soon = (prices.estimated_usage(request).output or 0) + OUTPUT_AHEAD
  return prices.at_most(request, request.is_stream and math.min(soon, request.output_limit) or request.output_limit)
end

-- By budget, what this gateway's requests can cost beyond what they have been charged.
local function set_aside()
  local own = {}
  for _, request in pairs(in_flight) do
    for file, dollars in pairs(request.is_free and {} or request.charged) do
      own[file] = (own[file] or 0) + math.max(0, at_most(request) - dollars)
    end
  end
  return own
end

local function is_past_a_cap(request)
  for _, budget in ipairs(limits().budgets) do
    if ledger.total(file_of(budget)) - prices.of_guessed_input(request) >= budget.dollars then
      return true
    end
  end
end

-- Saves the estimates, so that they count even if the gateway is killed, and ends the streams that are past a cap.
local function tick()
  for _, request in pairs(in_flight) do
    request.is_recorded = charge(request, prices.of(request))
  end
  for _, request in pairs(in_flight) do
    local can_be_ended = request.is_stream and not (request.is_free or request.usage.is_final)
    if can_be_ended and ngx.now() - request.began >= TICK and (is_past_a_cap(request) or not request.is_recorded) then
      request.finish()
    end
  end
  reservations.update(own_name, set_aside)
end

local function keep_ticking()
  while next(in_flight) do
    ngx.sleep(TICK)
    xpcall(tick, function(problem) ngx.log(ngx.ERR, problem) end)
  end
  is_ticking = false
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
  local models, option = catalog[provider], apis.unpriced_option(body)
  if option then
    return nil, "This box has a spending cap, and the gateway has no price for a request that sets " .. option .. "."
  end
  if not models[name] then
    local table_name = string.format("[seal.providers.%q.prices.%q]", provider, name):gsub('"([%w_-]+)"', "%1")
    return nil, "This box has a spending cap, and the model " .. name .. " has no price. Choose another model, or give "
      .. "its input and output prices under " .. table_name .. " in pibox.toml, and run: " .. limits().up_command
  end
  return {
    api = api,
    provider = provider,
    name = name,
    models = models,
    model = models[name],
    bytes = bytes - apis.excess_of_images(body),
    output_limit = (json.count(api.limit(body)) or models[name].maxTokens) * apis.answers_wanted(body),
    is_stream = apis.is_stream(path, body),
    usage = {},
    bytes_written = 0,
  }
end

-- Starts the request if it fits beside those in flight, or if it is the only one and no budget is used up.
-- Otherwise it returns why the request is refused, or nothing if it has to wait.
local function try_to_start(request, others)
  request.began, request.charged = ngx.now(), {}
  local own, most = set_aside(), at_most(request)
  request.is_free = most == 0
  for _, budget in ipairs(limits().budgets) do
    local file = file_of(budget)
    local left, is_alone = budget.dollars - ledger.total(file), not (own[file] or others[file])
    local fits = is_alone and left > 0 or (own[file] or 0) + (others[file] or 0) + most <= left
    if not (fits or request.is_free) then
      return is_alone and budget.message or nil
    end
    request.charged[file] = 0
  end
  in_flight[request_id()] = request
  return not charge(request, prices.of(request)) and CANNOT_RECORD or nil
end

function meter.admit(provider, has_tls)
  local path = ngx.var.tail:match("^[^?]*")
  if ngx.var.http_upgrade then
    return refuse("This box has a spending cap, and the gateway cannot meter a WebSocket.")
  elseif apis.is_free(ngx.req.get_method(), path) then
    return
  end
  local request, refusal = examine(provider, path)
  if not request then
    return refuse(refusal)
  elseif request.bytes > 2 ^ 20 or ngx.req.get_body_file() then
    collectgarbage()
  end
  request.has_tls, request.finish, own_name = has_tls, connections.ender(), own_name or ngx.var.request_id
  while true do
    local is_written = reservations.update(own_name, function(others)
      refusal = try_to_start(request, others)
      return set_aside()
    end)
    if refusal or not is_written then
      return refuse(refusal or CANNOT_RECORD)
    elseif in_flight[request_id()] then
      is_ticking = is_ticking or ngx.timer.at(0, keep_ticking)
      return
    end
    ngx.sleep(0.05)
  end
end

function meter.observe()
  local request = in_flight[request_id()]
  if not request or ngx.status >= 300 then
    return
  end
  request.reader = request.reader or bodies.reply(ngx.header.content_type or "", function(event)
    request.api.read(request.usage, event)
    request.usage.has_failed = request.usage.has_failed or apis.is_failure(event)
    request.bytes_written = request.bytes_written + apis.bytes_written(event)
  end)
  request.reader(ngx.arg[1], ngx.arg[2])
end

-- A request is billed unless it never reached the provider, or the provider refused it.
function meter.settle()
  local id = request_id()
  local request = in_flight[id]
  if not request then
    return
  end
  in_flight[id] = nil
  local was_answered = connections.was_answered()
  local is_billed = connections.was_sent() and not (was_answered and ngx.status >= 300 and ngx.status ~= 499)
  charge(request, is_billed and prices.of(request) or 0)
  reservations.update(own_name, set_aside)
  if is_billed and not (was_answered or request.has_tls) then
    connections.if_down(function() charge(request, 0) end)
  end
end

return meter
