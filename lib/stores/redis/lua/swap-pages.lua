-- KEYS[1] is the index of the overrides, and the others are pages. It writes them all, unless one has been stamped anew
-- since it was read. ARGV starts with the index as it was read, and as the writer has changed it. Each page then has
-- two arguments: its text, and when it expires. '' stands for no text and no expiry.
local function parse (text)
  local isJson, index = pcall(cjson.decode, text)
  return isJson and string.sub(text, 1, 1) == '{' and index or {}
end
local index, read, changed = parse(redis.call('GET', KEYS[1]) or ''), parse(ARGV[1]), parse(ARGV[2])

for i = 2, #KEYS do
  local page = string.match(KEYS[i], '%d+$')
  -- A stamp that is spoilt into a table would never be equal.
  if index[page] ~= read[page] and type(read[page]) ~= 'table' then return { 0 } end
  index[page] = changed[page]
end

for i = 2, #KEYS do
  local text, expiresAt = unpack(ARGV, 2 * i - 1, 2 * i)
  if text == '' then redis.call('DEL', KEYS[i]) else redis.call('SET', KEYS[i], text) end
  -- Redis 6.0 has no SET with PXAT.
  if expiresAt ~= '' then redis.call('PEXPIREAT', KEYS[i], expiresAt) end
end
-- Some servers would encode an empty table as a list.
redis.call('SET', KEYS[1], next(index) and cjson.encode(index) or '{}')
return { 1 }
