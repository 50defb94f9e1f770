-- Runs one batch of operations, as ../protocol.ts writes it, and gives the state of each key after each. The script
-- starts afresh in every call, and making a function takes time, so a file is required only where it is needed.
local call, toBytes, fromBytes, sub, find = redis.call, struct.pack, struct.unpack, string.sub, string.find
local floor, ceil, min, max, huge = math.floor, math.ceil, math.min, math.max, math.huge

local time = call('TIME')
local now = time[1] * 1000 + floor(time[2] / 1000)
local batch = cjson.decode(ARGV[1])
local writer, steps = batch.writer, batch.steps
-- A late batch does nothing. That leaves no backlog of charges after an outage, even on a key whose marks have expired.
if now < batch.earliest or now > batch.deadline then return { now } end

-- A key that MGET does not give is read again alone, since it may hold another type, or MGET may be forbidden.
-- Once this call has changed a key, its place here holds `true`.
local values = batch.short > 1 and redis.pcall('MGET', unpack(KEYS, 1, batch.short)) or {}
local reply, replied = { now, 0, 0, 0 }, 1

-- The commonest step by far is a charge that fits in a fixed window. This makes it straight on the stored bytes, in
-- half the time of step.lua. It does nothing, and gives false, at anything unusual.
local function shortcut (claim, index)
  local stored = values[index] or redis.pcall('GET', KEYS[index]) or ''
  local storedExpiry, since, used, marks = 0, 0, 0, ''
  if stored ~= '' then
    if type(stored) ~= 'string' or #stored < HEADER + MARK then return false end
    local format, markBytes, restBytes, firstMarkAt, _
    format, storedExpiry, since, used, _, _, markBytes, restBytes, _, firstMarkAt = fromBytes('<BdddddI4I4c16d', stored)
    local own = find(stored, writer, HEADER + 1, true)
    if format ~= FORMAT or restBytes > 0 or own and fromBytes('<d', stored, own + 8) > batch.answered then return false end
    if not own or markBytes > MARK then
      marks = own and sub(stored, HEADER + 1, own - 1) .. sub(stored, own + MARK) or sub(stored, HEADER + 1)
      if firstMarkAt <= now - MARK_MS or markBytes >= MARK * MAX_MARKS or find(marks, writer, 1, true) then return false end
    end
  end
  if storedExpiry <= now or used <= 0 or now >= since + claim.windowMs then since, used = now, 0 end
  local expiresAt = since + claim.windowMs
  used = used + claim.cost
  if used > claim.max or used > 2 ^ 50 or expiresAt < batch.deadline then return false end

  local value = toBytes(VALUE, FORMAT, expiresAt, since, used, 0, 0, #marks + MARK, 0, '', marks, writer, batch.number, now, claim.cost, '')
  if expiresAt == storedExpiry then
    call('SET', KEYS[index], value, 'KEEPTTL')
  else
    call('SET', KEYS[index], value, 'PX', string.format('%d', expiresAt - now))
  end
  reply[replied + 1], reply[replied + 2], reply[replied + 3], replied, values[index] = since, used, 0, replied + 3, true
  return true
end

-- A step is the position of its shape, and then that of each claim's key, negated where it is the entry's last use.
local at, step = 1, nil
while steps[at] do
  local shape, index = batch.shapes[steps[at]], steps[at + 1]
  local claims = shape.claims
  if not (shape.isPlain and index < 0 and #claims == 1 and claims[1].name == 'fixed-window' and shortcut(claims[1], -index)) then
    step = step or require('./step')
    step(shape, at)
  end
  at = at + 1 + #claims
end
return reply
