-- Turns the bytes of a request or a reply into JSON values.
local ffi = require "ffi"
local json = require "json"
local bodies = {}

local LARGEST = 32 * 2 ^ 20

ffi.cdef [[
size_t ZSTD_decompress(void *to, size_t room, const void *from, size_t size);
unsigned ZSTD_isError(size_t result);
]]
local zstd = ffi.load("libzstd.so.1")

local function decompressed(bytes)
  local room = 2 ^ 18
  while room <= LARGEST do
    local buffer = ffi.new("char[?]", room)
    local size = zstd.ZSTD_decompress(buffer, room, bytes, #bytes)
    if zstd.ZSTD_isError(size) == 0 then
      return ffi.string(buffer, size)
    end
    room = room * 2
  end
  return ""
end

-- Returns the request's JSON, or nil, and its size. pi compresses its requests to ChatGPT.
function bodies.request()
  ngx.req.read_body()
  local bytes, path = ngx.req.get_body_data() or "", ngx.req.get_body_file()
  if path then
    local file = assert(io.open(path, "rb"))
    bytes = file:read("*a")
    file:close()
  end
  if ngx.var.http_content_encoding == "zstd" then
    bytes = decompressed(bytes)
  end
  return json.decode(bytes), #bytes
end

-- Each reader below returns a function that takes the next chunk, and whether it is the last.

local function pieces()
  local kept, size = {}, 0
  local function add(piece)
    size = size + #piece
    kept[#kept + 1] = size <= LARGEST and piece or nil
  end
  local function take()
    local whole = table.concat(kept)
    kept, size = {}, 0
    return whole
  end
  return add, take
end

local function server_sent_events(emit)
  local add, take = pieces()
  return function(chunk, is_last)
    for piece, ending in (chunk .. (is_last and "\n" or "")):gmatch("([^\r\n]*)([\r\n]?)") do
      add(piece)
      if ending ~= "" then
        emit(json.decode(take():match("^data:(.*)") or ""))
      end
    end
  end
end

local function plain_json(emit)
  local add, take = pieces()
  return function(chunk, is_last)
    add(chunk)
    local value = is_last and json.decode(take())
    for _, event in ipairs(value and (value[1] and value or { value }) or {}) do
      emit(json.table(event))
    end
  end
end

local function number_at(bytes, place)
  local a, b, c, d = bytes:byte(place, place + 3)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

-- A frame has its own length, its headers' length, a checksum, the headers, the JSON, and another checksum.
local function aws_frames(emit)
  local rest = ""
  return function(chunk)
    rest = #rest <= LARGEST and rest .. chunk or rest
    while #rest >= 16 and #rest >= number_at(rest, 1) do
      local length = math.max(16, number_at(rest, 1))
      local start = math.min(length, 13 + number_at(rest, 5))
      local has_failed = rest:sub(13, start - 1):find(":exception-type", 1, true)
      emit(has_failed and { type = "error" } or json.decode(rest:sub(start, length - 4)))
      rest = rest:sub(length + 1)
    end
  end
end

-- Calls `on_event` for each JSON value in the reply. ChatGPT does not always say that a reply is a stream.
function bodies.reply(content_type, on_event)
  local function emit(event)
    return event and on_event(event)
  end
  local reader = content_type:find("vnd.amazon.eventstream", 1, true) and aws_frames(emit)
  return function(chunk, is_last)
    local first = not reader and chunk:match("%S")
    if first then
      reader = (first == "{" or first == "[") and plain_json(emit) or server_sent_events(emit)
    end
    return reader and reader(chunk, is_last)
  end
end

return bodies
