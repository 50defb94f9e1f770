std = 'lua51'
max_line_length = 140
read_globals = { 'redis', 'cjson', 'struct', 'KEYS', 'ARGV' }

-- scripts/build/lua.js writes out the names of constants.lua. It puts each required file in the place of its `require`,
-- where it sees the locals of batch.lua and step.lua.
local shared = {
  'call', 'toBytes', 'fromBytes', 'sub', 'find', 'floor', 'ceil', 'min', 'max', 'huge', 'asText', 'exact', 'addToSum', 'maxLessUsed',
  'now', 'batch', 'writer', 'number', 'answered', 'deadline', 'steps', 'values', 'reply', 'replied'
}
local constants = {
  'FITS', 'WAITS', 'REFUSED', 'LOCKING', 'LOCKED', 'NEVER', 'UNREADABLE', 'REPEAT', 'OVERTAKEN', 'NO_EFFECT',
  'FORMAT', 'LAYOUT', 'BUCKET', 'BUCKET_BYTES', 'VALUE', 'HEADER', 'PAIR', 'MARK', 'STEPS_HEADER', 'FIRST_READ',
  'FIRST_READ_END', 'MARK_MS', 'MAX_MARKS', 'HORIZON_MS'
}
local unusedInBatch = {}
for _, name in ipairs(constants) do table.insert(read_globals, name) end
for _, name in ipairs(shared) do
  table.insert(read_globals, name)
  table.insert(unusedInBatch, '211/' .. name)
end
files['lib/stores/redis/lua/step.lua'] = { globals = { 'values', 'reply', 'replied' }, ignore = unusedInBatch }
files['lib/stores/redis/lua/value.lua'] = { globals = { 'values' } }
files['lib/stores/redis/lua/batch.lua'] = { ignore = unusedInBatch }
