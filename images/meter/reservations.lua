-- The dollars that are set aside for the requests in flight. All gateways of a workspace keep theirs in one file.
-- Each renews its entry while it has requests, so that the entry of a gateway that was killed runs out.
local ffi = require "ffi"
local json = require "json"
local reservations = {}

local FILE, LEASE, EXCLUSIVE = "/run/pibox/spending/reserved", 5, 2
ffi.cdef [[
int fileno(void *file);
int flock(int descriptor, int operation);
]]

-- Calls `change` with what the other gateways have set aside, by budget, and saves what it returns for this one.
-- No other gateway does so meanwhile. Returns whether that could be written.
function reservations.update(gateway, change)
  local lock = io.open(FILE, "a+b")
  if not lock then
    return false
  end
  ffi.C.flock(ffi.C.fileno(lock), EXCLUSIVE)
  local entries, others, now = json.decode(lock:read("*a")) or {}, {}, os.time()
  entries[gateway] = nil
  for name, entry in pairs(entries) do
    if math.abs(now - entry.at) > LEASE then
      entries[name] = nil
    else
      for budget, dollars in pairs(entry.budgets) do
        others[budget] = (others[budget] or 0) + dollars
      end
    end
  end
  local is_done, own = pcall(change, others)
  entries[gateway] = is_done and next(own) and { at = now, budgets = own } or nil
  local file = io.open(FILE, "wb")
  local is_written = file and file:write(json.encode(entries)) and file:close()
  lock:close()
  assert(is_done, own)
  return is_written
end

return reservations
