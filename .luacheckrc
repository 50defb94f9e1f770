std = 'lua51'
max_line_length = 140
read_globals = { 'redis', 'cjson', 'struct', 'KEYS', 'ARGV' }

-- scripts/build/lua.js writes out the names of constants.lua. It puts each required file in the place of its `require`
-- or `dofile`, where it sees the locals around it.
local shared = {
  'call', 'toBytes', 'fromBytes', 'sub', 'find', 'floor', 'ceil', 'min', 'max', 'huge', 'asText', 'exact', 'addToSum', 'maxLessUsed',
  'now', 'batch', 'writer', 'number', 'answered', 'deadline', 'steps', 'values', 'reply', 'replied'
}
local constants = {
  'FITS', 'WAITS', 'REFUSED', 'LOCKING', 'LOCKED', 'NEVER', 'UNREADABLE', 'REPEAT', 'OVERTAKEN', 'NO_EFFECT',
  'FORMAT', 'LAYOUT', 'BUCKET', 'BUCKET_BYTES', 'VALUE', 'HEADER', 'PAIR', 'PEAK', 'MARK', 'STEPS_HEADER', 'FIRST_READ',
  'FIRST_READ_END', 'MARK_MS', 'MAX_MARKS', 'HORIZON_MS', 'LEASE', 'LEASE_BYTES', 'OWNER_FIELDS', 'INCARNATIONS'
}
local unusedInBatch = {}
for _, name in ipairs(constants) do table.insert(read_globals, name) end
for _, name in ipairs(shared) do
  table.insert(read_globals, name)
  table.insert(unusedInBatch, '211/' .. name)
end
files['lib/stores/redis/lua/step.lua'] = { globals = { 'values', 'reply', 'replied' }, ignore = unusedInBatch }

-- What a `dofile` reads and sets of its caller's locals. luacheck cannot see that the caller's are used.
local function block (name, caller, reads, sets)
  files['lib/stores/redis/lua/' .. name .. '.lua'].read_globals = reads
  files['lib/stores/redis/lua/' .. name .. '.lua'].globals = sets
  files['lib/stores/redis/lua/' .. caller .. '.lua'].ignore = { '2[123]1', '311' }
end
block('shortcut', 'batch', { 'terms', 'index' }, { 'at', 'isDone', 'values', 'reply', 'replied' })
block('marks', 'value', { 'tail', 'from', 'ending' }, { 'marks', 'fault' })
block('transition', 'shortcut', { 'terms', 'at', 'kind', 'cost', 'limit', 'windowMs', 'stored', 'isLeased', 'isBucket' }, {
  'since', 'used', 'detail', 'size', 'body', 'fits', 'expiresAt', 'digest', 'olderFrom', 'newerFrom', 'newer'
})
files['lib/stores/redis/lua/value.lua'].globals = { 'values' }
