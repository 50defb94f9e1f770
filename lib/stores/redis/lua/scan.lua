-- One step of SCAN on the server that holds KEYS[1], which also shows the prefix that the client puts on keys. Unlike
-- a plain SCAN, all clients route and prefix a script alike. Gives the next cursor, and the names from their brace on.
local cursor, count = unpack(ARGV)
local prefix = string.match(KEYS[1], '^(.*){')
local pattern = string.gsub(prefix, '%p', '\\%0') .. '{*'
local found = redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', count)
local reply = { found[1] }
for i, name in ipairs(found[2]) do reply[i + 1] = string.sub(name, #prefix + 1) end
return reply
