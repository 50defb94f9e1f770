-- Runs one batch of operations, as ../protocol.ts writes it, and gives the state of each key after each. The script
-- starts afresh in every call, and making a function or table takes time, so each is made only where it is needed.
local call, toBytes, fromBytes, sub, find = redis.call, struct.pack, struct.unpack, string.sub, string.find
-- Redis would round a number in its own way, and '%d' overflows on a 32-bit server.
local function asText (value) return string.format('%.17g', value) end

local time, steps = call('TIME'), cjson.decode(ARGV[1])
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local writer, number, answered, earliest, deadline, short, at = unpack(steps, 1, STEPS_HEADER)
-- A late batch does nothing. That leaves no backlog of charges after an outage, even on a key whose marks have expired.
if now < earliest or now > deadline then return { now } end

-- A key that MGET does not give is read again alone, since it may hold another type, or MGET may be forbidden.
-- Once this call has changed a key, its place here holds `true`.
local values = short > 1 and redis.pcall('MGET', unpack(KEYS, 1, short)) or { false }
local reply, replied, step = { now, 0, 0, 0 }, 1

-- A step is the position of its shape, and then that of each claim's key, negated where it is the entry's last use.
-- The figures of each claim's owner follow, where it has one.
while steps[at] do
  local index, last, isDone = -steps[at + 1], STEPS_HEADER + 3 * steps[at]
  local cost, limit, windowMs = steps[last - 2], steps[last - 1], steps[last]

  -- The commonest step by far is a charge that fits in a fixed window. This makes it straight on the stored bytes, in
  -- half the time of step.lua. It breaks off at anything unusual.
  while cost > 0 and index > 0 and not isDone do
    local key, storedExpiry, since, used, marks, markedUntil = KEYS[index], 0, 0, 0, '', 0
    local stored = values[index] or redis.pcall('GET', key) or ''
    if stored ~= '' then
      if type(stored) ~= 'string' or #stored < HEADER + MARK then break end
      local format, adjusted, markBytes, restBytes, _
      format, storedExpiry, since, used, adjusted, _, markBytes, restBytes, markedUntil = fromBytes(LAYOUT, stored)
      local own = find(stored, writer, HEADER + 1, true)
      if format ~= FORMAT or restBytes + adjusted > 0 or own and fromBytes('<d', stored, own + 8) > answered then break end
      if not own or markBytes > MARK then
        marks = own and sub(stored, HEADER + 1, own - 1) .. sub(stored, own + MARK) or sub(stored, HEADER + 1)
        if fromBytes('<d', marks, 17) <= now - MARK_MS or markBytes >= MARK * MAX_MARKS or find(marks, writer, 1, true) then break end
      end
    end
    if storedExpiry <= now or used <= 0 or now >= since + windowMs then since, used = now, 0 end
    local expiresAt = since + windowMs
    used = used + cost
    if markedUntil <= deadline then markedUntil = deadline + 1 end
    if used > limit or used > 2 ^ 50 or expiresAt < markedUntil or now < since then break end

    local value = toBytes(
      VALUE, FORMAT, expiresAt, since, used, 0, 0, #marks + MARK, 0, markedUntil, '', marks, writer, number, now, cost, ''
    )
    if expiresAt == storedExpiry and #value == #stored then
      call('SETRANGE', key, '0', value)
    else
      call('SET', key, value, 'PX', asText(expiresAt + windowMs - now))
    end
    reply[replied + 1], reply[replied + 2], reply[replied + 3], replied = since, used, 0, replied + 3
    values[index], at, isDone = true, at + 2, true
  end

  if not isDone then
    step = step or require('./step')
    at = step(at)
  end
end
return reply
