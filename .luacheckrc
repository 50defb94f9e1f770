std = 'lua51'
max_line_length = 140
ignore = {}
read_globals = { 'redis', 'cjson', 'struct', 'KEYS', 'ARGV' }

-- scripts/build/lua.js puts each required file in the place of its `require`, where it sees these locals of batch.lua.
local ofBatch = {
  'call', 'toBytes', 'fromBytes', 'sub', 'find', 'floor', 'ceil', 'min', 'max', 'huge', 'now', 'batch', 'writer', 'lines',
  'FITS', 'WAITS', 'REFUSED', 'LOCKING', 'LOCKED', 'NEVER', 'UNREADABLE', 'REPEAT', 'OVERTAKEN', 'HEADER', 'PAIR', 'HORIZON_MS'
}
files['lib/algorithms'] = { read_globals = ofBatch }
files['lib/stores/decide.lua'] = { read_globals = ofBatch }
files['lib/stores/redis/lua/value.lua'] = { read_globals = ofBatch }
files['lib/stores/redis/lua/format-1.lua'] = { read_globals = { 'FORMAT', 'call', 'toBytes', 'fromBytes', 'sub', 'floor', 'max', 'PAIR' } }
for _, name in ipairs(ofBatch) do table.insert(ignore, '211/' .. name) end
