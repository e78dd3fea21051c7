-- What has been spent. A file has one amount of US dollars on each line, and a correction is a negative one.
-- The gateways of a workspace's boxes and runs all append to the same file for a day.
local ledger = {}
local read_so_far = {}

function ledger.total(path)
  local file = io.open(path, "rb")
  if not file then
    read_so_far[path] = nil
    return 0
  end
  local known = read_so_far[path] or { bytes = 0, dollars = 0 }
  file:seek("set", known.bytes)
  for line in file:read("*a"):gmatch("[^\n]*\n") do
    known.bytes, known.dollars = known.bytes + #line, known.dollars + (tonumber(line) or 0)
  end
  file:close()
  read_so_far[path] = known
  return known.dollars
end

-- Returns whether that worked.
function ledger.add(path, dollars)
  local file = io.open(path, "ab")
  if not file then
    return false
  end
  local written = file:write(string.format("%.9f\n", dollars))
  return file:close() and written ~= nil
end

return ledger
