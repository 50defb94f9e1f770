-- Sends the requests of a number of clients in turn, and prints the result as JSON.
local requests, sent = {}, 0

function init (args)
  for client = 1, tonumber(args[1]) do
    requests[client] = wrk.format('GET', '/', { ['x-client'] = string.format('10.20.%d.%d', math.floor(client / 256), client % 256) })
  end
end

function request ()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done (summary)
  local errors = summary.errors
  print(string.format('{"requests":%d,"refused":%d,"failed":%d}',
    summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
