// The script that runs the batches which ../protocol/encode.ts writes. It starts afresh in every call, and each
// function and table that it makes takes time, so it makes only those that the batch needs.
import { OPERATIONS } from '../protocol/codes.ts'
import { decideLua } from './decide.ts'
import { nowLua, scriptOf } from './script.ts'
import { shortcutLua } from './shortcut.ts'
import { JOURNAL_READ } from './storage.ts'

export const batchScript = scriptOf(`
local call, byte, toBytes, fromBytes, keys = redis.call, string.byte, struct.pack, struct.unpack, KEYS
local floor, ceil, sub, format = math.floor, math.ceil, string.sub, string.format
${nowLua}
local shapes, steps = cjson.decode(ARGV[1]), ARGV[2]
if now < shapes[1] or now > shapes[2] then return { now } end

-- A key that MGET does not give is read again with GET, since it may hold another type, or MGET may be forbidden.
local values = shapes[3] > 1 and redis.pcall('MGET', unpack(keys, 1, shapes[3])) or {}

-- With room for one decision, since growing a table is slow. What lies past the last decision is not read.
local reply, replied = { now, 0, 0 }, 1

local shortcutOf = ${shortcutLua}
local code, charge, shortcut, isJournal

-- The general path, which is built only if a step needs it, and the usages that it has yet to write.
local perform, kept

local at = 1
while at < #steps do
  local number, repeats, index = byte(steps, at, at + 2)
  local shape = shapes[number]
  local stride = (#shape - 1) / 5 * 2

  -- A step is all or nothing, so the writes of its earlier claims wait in a linked list.
  local value, lifetimeMs, offset, earlier
  if shape[1] == ${OPERATIONS.indexOf('shortcut')} then
    local field = 2
    for claimAt = 2, stride, 2 do
      if value then
        earlier, index, field = { index, value, lifetimeMs, offset, earlier }, byte(steps, at + claimAt), field + 5
      end
      if shape[field + 1] ~= code then
        code, charge, shortcut, isJournal = shape[field + 1], shortcutOf(shape[field + 1])
      end
      local stored = values[index]
        or isJournal and redis.pcall('GETRANGE', keys[index], '0', '${JOURNAL_READ - 1}')
        or redis.pcall('GET', keys[index]) or ''
      value, lifetimeMs, offset = charge(
        stored, shortcut, shape[field], shape[field + 2], shape[field + 3], shape[field + 4],
        repeats, replied + claimAt, stride
      )
      if kept and kept[index] then value = nil end
      if not value then break end
    end
  end

  if value then
    replied = replied + stride * repeats
    while true do
      values[index] = nil
      if lifetimeMs then
        call('SET', keys[index], value, 'PX', format('%d', ceil(lifetimeMs)))
      else
        call('SETRANGE', keys[index], offset, value)
      end
      if not earlier then break end
      index, value, lifetimeMs, offset, earlier = unpack(earlier, 1, 5)
    end
  else
    perform = perform or (function () ${decideLua} end)()
    perform(shape, repeats, at)
  end
  at = at + 2 + stride
end
return reply
`)
