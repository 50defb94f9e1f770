// The script that runs the batches which ../protocol/encode.ts writes.
import { OPERATIONS } from '../protocol/codes.ts'
import { decideLua } from './decide.ts'
import { nowLua, scriptOf } from './script.ts'
import { shortcutLua } from './shortcut.ts'

export const batchScript = scriptOf(`
local call, byte, toBytes, fromBytes, keys = redis.call, string.byte, struct.pack, struct.unpack, KEYS
local floor, ceil, sub, format = math.floor, math.ceil, string.sub, string.format
${nowLua}
local shapes, steps = cjson.decode(ARGV[1]), ARGV[2]
if now < shapes[1] or now > shapes[2] then return { now } end

-- A key that this does not give is asked for again, since it may hold another type, or MGET may be forbidden.
local values = shapes[3] > 1 and redis.pcall('MGET', unpack(keys, 1, shapes[3])) or {}

-- With room for one verdict, since growing a table is slow. What lies past the last verdict is not read.
local reply, replied = { now, 0, 0 }, 1

-- 'kept' holds the usages that 'perform' has yet to write. Both are made only if the shortcut will not do.
local at, perform, kept = 1, nil, nil
while at < #steps do
  local number, repeats, firstKey = byte(steps, at, at + 2)
  local shape = shapes[number]
  local claims, admitted = (#shape - 1) / 5, shape[1] == ${OPERATIONS.indexOf('admit')}
  if admitted then ${shortcutLua} end
  if not admitted then
    perform = perform or (function () ${decideLua} end)()
    perform(shape, repeats, at)
  end
  at = at + 2 + 2 * claims
end
return reply
`)
