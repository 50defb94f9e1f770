-- KEYS[1] is the index of the overrides, and the others are pages. It writes and stamps them all, if each still has the
-- stamp that was read. A page has five arguments: its number, that stamp, its new stamp, its text, and when it
-- expires. '' stands for no stamp, no text and no expiry.
local text = redis.call('GET', KEYS[1]) or ''
local isJson, index = pcall(cjson.decode, text)
if not isJson or string.sub(text, 1, 1) ~= '{' then index = {} end
local function argumentsOf (i) return unpack(ARGV, 5 * i - 9, 5 * i - 5) end

for i = 2, #KEYS do
  local page, stampRead = argumentsOf(i)
  if (type(index[page]) == 'string' and index[page] or '') ~= stampRead then return { 0 } end
end

for i = 2, #KEYS do
  local page, _, stamp, value, expiresAt = argumentsOf(i)
  if value == '' then
    index[page] = nil
    redis.call('DEL', KEYS[i])
  else
    index[page] = stamp
    redis.call('SET', KEYS[i], value)
    -- Redis 6.0 has no SET with PXAT.
    if expiresAt ~= '' then redis.call('PEXPIREAT', KEYS[i], expiresAt) end
  end
end
-- Some servers would encode an empty table as a list.
redis.call('SET', KEYS[1], next(index) and cjson.encode(index) or '{}')
return { 1 }
