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

-- A shortcut for the commonest operation, at half the cost: one more charge in a fixed window that is open and has room.
local function count (cost, limit, windowMs)
  local key = keys[keysRead + 1]
  local stored = redis.pcall('GET', key)
  if not stored or #stored ~= ${LAYOUT.usageBytes} then return false end
  local mark, expiresAt, since, used = fromBytes('<Bddd', stored)
  if mark ~= ${LAYOUT.plain} or expiresAt <= now or expiresAt ~= since + windowMs or used + cost > limit then return false end
  call('SETRANGE', key, '${LAYOUT.usedAt}', toBytes('<d', used + cost))
  reply[replied + 1], reply[replied + 2], replied, keysRead = limit - used - cost, expiresAt - now, replied + 2, keysRead + 1
  return true
end

local function buildPerform ()
${decideLua}
end

local perform
while stepsRead < #steps do
  local shape, repeats = shapes[steps[stepsRead + 1]], steps[stepsRead + 2]
  local cost, limit, windowMs = shape[2], shape[3], shape[4]
  stepsRead = stepsRead + 2
  for _ = 1, repeats do
    if not (cost and count(cost, limit, windowMs)) then
      perform = perform or buildPerform()
      perform(shape)
    end
  end
end
return reply
`

export const scriptSha = createHash('sha1').update(script).digest('hex')
