// The one script. It takes the batches that ./protocol.ts writes.
import { createHash } from 'node:crypto'
import { decideLua } from './decide.ts'
import { LAYOUT } from './storage.ts'

export const script = `
local call, toBytes, fromBytes, keys = redis.call, struct.pack, struct.unpack, KEYS
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local notBefore, deadline, channel, shapes, steps = unpack(cjson.decode(ARGV[1]))
if now < notBefore or now > deadline then return { now } end

local reply, replied, keysRead, stepsRead = { now }, 1, 0, 0

-- A shortcut for the commonest operation, at half the cost: one more charge in fixed windows that are open and have room.
local function count (windows)
  for i = 1, #windows do
    local window = windows[i]
    local stored = redis.pcall('GET', keys[keysRead + i])
    if not stored or #stored ~= ${LAYOUT.usageBytes} then return false end
    local mark, expiresAt, since, used = fromBytes('<Bddd', stored)
    if mark ~= ${LAYOUT.plain} or expiresAt <= now or expiresAt ~= since + window.windowMs or used + window.cost > window.max then return false end
    window.used, window.resetMs = used + window.cost, expiresAt - now
  end
  for i = 1, #windows do
    local window = windows[i]
    call('SETRANGE', keys[keysRead + i], '${LAYOUT.usedAt}', toBytes('<d', window.used))
    reply[replied + 1], reply[replied + 2], replied = window.max - window.used, window.resetMs, replied + 2
  end
  keysRead = keysRead + #windows
  return true
end

local function buildPerform ()
${decideLua}
end

local perform
while stepsRead < #steps do
  local shape, repeats = shapes[steps[stepsRead + 1]], steps[stepsRead + 2]
  local windows = shape[2]
  stepsRead = stepsRead + 2
  for _ = 1, repeats do
    if not (windows and count(windows)) then
      perform = perform or buildPerform()
      perform(shape)
    end
  end
end
return reply
`

export const scriptSha = createHash('sha1').update(script).digest('hex')
