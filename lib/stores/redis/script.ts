// The one script. It takes the batches that ./protocol.ts writes.
import { createHash } from 'node:crypto'
import { decideLua } from './decide.ts'
import { LAYOUT } from './storage.ts'

export const script = `
local call, toBytes, fromBytes, keys = redis.call, struct.pack, struct.unpack, KEYS
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local steps = cjson.decode(ARGV[1])
if now < steps[1] or now > steps[2] then return { now } end

-- With room for one verdict, since growing a table is slow. What lies past the last verdict is not read.
local reply, replied, keysRead, stepsRead = { now, 0, 0 }, 1, 0, 2

-- A shortcut for the commonest operation, at half the cost: one more charge in fixed windows that are open and have room.
-- The cost, limit and length of each window stand in the steps, from 'first' on.
local function count (first, windows)
  for i = 1, windows do
    local at = first + 3 * (i - 1)
    local stored = redis.pcall('GET', keys[keysRead + i])
    if not stored or #stored ~= ${LAYOUT.usageBytes} then return false end
    local mark, expiresAt, since, used = fromBytes('<Bddd', stored)
    local remaining = steps[at + 1] - used - steps[at]
    if mark ~= ${LAYOUT.plain} or expiresAt <= now or expiresAt ~= since + steps[at + 2] or remaining < 0 then return false end
    reply[replied + 2 * i - 1], reply[replied + 2 * i] = remaining, expiresAt - now
  end
  for limitAt = first + 1, first + 3 * windows, 3 do
    keysRead = keysRead + 1
    call('SETRANGE', keys[keysRead], '${LAYOUT.usedAt}', toBytes('<d', steps[limitAt] - reply[replied + 1]))
    replied = replied + 2
  end
  return true
end

-- Built only if the shortcut will not do.
local perform
while stepsRead < #steps do
  local shape, repeats, windows, first = steps[stepsRead + 1], steps[stepsRead + 2], steps[stepsRead + 3], stepsRead + 4
  stepsRead = stepsRead + 3 + 3 * windows
  for _ = 1, repeats do
    if windows == 0 or not count(first, windows) then
      perform = perform or (function () ${decideLua} end)()
      perform(shape)
    end
  end
end
return reply
`

export const scriptSha = createHash('sha1').update(script).digest('hex')
