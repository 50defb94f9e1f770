// The script that runs the batches which ../protocol.ts writes.
import { OPERATIONS, SHARINGS } from '../codes.ts'
import { decideLua } from './decide.ts'
import { nowLua, scriptOf } from './script.ts'
import { LAYOUT } from './storage.ts'

export const batchScript = scriptOf(`
local call, byte, toBytes, fromBytes, keys = redis.call, string.byte, struct.pack, struct.unpack, KEYS
${nowLua}
local shapes, steps = cjson.decode(ARGV[1]), ARGV[2]
if now < shapes[1] or now > shapes[2] then return { now } end

-- A key that this does not give is asked for again, since it may hold another type, or MGET may be forbidden.
local values = shapes[3] > 1 and redis.pcall('MGET', unpack(keys, 1, shapes[3])) or {}

-- With room for one verdict, since growing a table is slow. What lies past the last verdict is not read.
local reply, replied = { now, 0, 0 }, 1

local at, perform = 1, nil
while at < #steps do
  local number, repeats, index, sharing = byte(steps, at, at + 3)
  local shape, counted = shapes[number], false

  -- A shortcut for the commonest step, at half the cost: charges in a fixed window that has room for all of them.
  if shape[1] == ${OPERATIONS.indexOf('count')} and sharing == ${SHARINGS.indexOf('alone')} then
    local cost, limit, windowMs = shape[3], shape[4], shape[5]
    local stored, mark, expiresAt, since, used = values[index] or redis.pcall('GET', keys[index]), nil, nil, nil, nil
    if not stored then
      mark, expiresAt, since, used = ${LAYOUT.plain}, now + windowMs, now, 0
    elseif #stored == ${LAYOUT.usageBytes} then
      mark, expiresAt, since, used = fromBytes('<Bddd', stored)
    end
    counted = mark == ${LAYOUT.plain} and expiresAt > now and expiresAt == since + windowMs and used + cost * repeats <= limit
    if counted then
      for _ = 1, repeats do
        used = used + cost
        reply[replied + 1], reply[replied + 2], replied = limit - used, expiresAt - now, replied + 2
      end
      values[index] = nil
      if stored then
        call('SETRANGE', keys[index], '${LAYOUT.usedAt}', toBytes('<d', used))
      else
        call('SET', keys[index], toBytes('<Bddddd', mark, expiresAt, since, used, 0, 0), 'PXAT', string.format('%d', expiresAt))
      end
    end
  end

  if not counted then
    perform = perform or (function () ${decideLua} end)()
    perform(shape, repeats, at)
  end
  at = at + 2 + (#shape - 1) / 5 * 2
end
return reply
`)
