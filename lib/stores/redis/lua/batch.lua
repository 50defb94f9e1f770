-- Runs one batch of operations, as ../encode.ts writes it, and gives the state of each key after each. The script
-- starts afresh in every call, and making a function or table takes time, so each is made only where it is needed.
local call, toBytes, fromBytes, sub, find = redis.call, struct.pack, struct.unpack, string.sub, string.find
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
-- Redis would round a number in its own way. '%d' is much the quicker, but overflows on a 32-bit server.
local function asText (value) return string.format(value % 1 == 0 and value < 2 ^ 31 and '%d' or '%.17g', value) end

local time, steps = call('TIME'), cjson.decode(ARGV[1])
local now = time[1] * 1000 + floor(time[2] / 1000)
local writer, number, answered, earliest, deadline, short, at = unpack(steps, 1, STEPS_HEADER)
-- A late batch does nothing. That leaves no backlog of charges after an outage, even on a key whose marks have expired.
if now < earliest or now > deadline then return { now } end

-- A key that MGET does not give is read again alone, since it may hold another type, or MGET may be forbidden.
-- Once this call has changed a key, its place here holds `true`.
local values = short > 1 and redis.pcall('MGET', unpack(KEYS, 1, short)) or { false }
local reply, replied = { now, 0, 0, 0, 0 }, 1
local step

-- A step is the position of its shape, and then that of each claim's key, negated where it is the entry's last use.
-- The figures of each claim's owner follow, where it has one.
while steps[at] do
  local terms, index, isDone = steps[STEPS_HEADER + steps[at]], -steps[at + 1], false
  if terms and index > 0 then dofile('./shortcut') end
  if not isDone then
    step = step or require('./step')
    at = step(at)
  end
end
return reply
