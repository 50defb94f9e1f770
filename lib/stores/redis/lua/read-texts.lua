-- Gives Redis's clock, and the text of each key, or '' for none.
local time = redis.call('TIME')
local reply = { time[1] * 1000 + math.floor(time[2] / 1000) }
for i, key in ipairs(KEYS) do reply[i + 1] = redis.call('GET', key) or '' end
return reply
