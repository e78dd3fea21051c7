-- What the meter needs to know and do about a request's two connections, beyond what nginx offers.
local ffi = require "ffi"
local get_request = require("resty.core.base").get_request
local connections = {}

-- The first fields of nginx's ngx_connection_t and ngx_http_request_t.
ffi.cdef [[
typedef struct { void *data, *read, *write; int descriptor; } pibox_connection;
typedef struct { uint32_t signature; pibox_connection *connection; } pibox_request;
int shutdown(int descriptor, int how);
]]
local BOTH_WAYS = 2
local CONNECT_TIME = 30 -- socat's

-- Returns a function that ends the current request, and with it the provider's reply. It works from a timer, so also
-- while the provider sends nothing. It must not be called once the request has ended.
function connections.ender()
  local descriptor = ffi.cast("pibox_request *", get_request()).connection.descriptor
  return function() ffi.C.shutdown(descriptor, BOTH_WAYS) end
end

function connections.was_sent()
  return tonumber(ngx.var.upstream_connect_time) ~= nil
end

function connections.was_answered()
  return tonumber(ngx.var.upstream_header_time) ~= nil
end

-- Without TLS, a server that is down looks like one that hung up, because socat takes the request in both cases.
-- So this connects again, sends nothing, and calls `on_down` if that fails as well.
function connections.if_down(on_down)
  local address, waited = ngx.var.upstream_addr, tonumber(ngx.var.upstream_response_time) or 0
  ngx.timer.at(0, function()
    local probe = ngx.socket.tcp()
    probe:settimeout((math.min(waited, CONNECT_TIME) + 1) * 1000)
    if not probe:connect(address) or select(2, probe:receive(1)) ~= "timeout" then
      on_down()
    end
    probe:close()
  end)
end

return connections
