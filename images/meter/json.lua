-- Reads JSON that may have any shape.
local cjson = require "cjson.safe"
local json = { encode = cjson.encode }

-- Returns nil for anything but an object or an array. cjson refuses half of a surrogate pair, which providers accept.
function json.decode(text)
  local value = cjson.decode(text) or cjson.decode((text:gsub("\\u[dD][89a-fA-F]", "\\u00")))
  return type(value) == "table" and value or nil
end

function json.table(value)
  return type(value) == "table" and value or {}
end

function json.text(value)
  return type(value) == "string" and value or nil
end

function json.count(value)
  return type(value) == "number" and value >= 0 and value < 1e12 and value or nil
end

function json.is_set(value)
  return value ~= nil and value ~= cjson.null and value ~= false
end

return json
