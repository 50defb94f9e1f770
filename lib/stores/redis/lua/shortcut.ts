// The commonest step is charges that fit, on keys without a lockout. The script starts afresh for every call, and in
// Lua each function and table takes time, so this serves such a step on local variables, at a third of the cost.
import { HORIZON_MS } from '../../../algorithms/algorithm.ts'
import { ALGORITHMS } from '../protocol/codes.ts'
import { JOURNAL_READ, LAYOUT, NO_LOCKOUT } from './storage.ts'

const isJournal = ALGORITHMS.flatMap(({ journal }, code) => journal ? `code == ${code}` : []).join(' or ')

const admitByAlgorithm = ALGORITHMS
  .flatMap(({ admitLua }, code) => admitLua === undefined ? [] : `if code == ${code} then${admitLua}\n`)
  .join('else') + 'end'

const { plain, watched, sinceAt, forgetAt, usageBytes, headerBytes, pairBytes } = LAYOUT

/** Sets the variables of a usage from the key's value. For one that is not plain to read, `mark` is nil. */
const readLua = `
local stored = values[index]
  or journal and redis.pcall('GETRANGE', keys[index], '0', '${JOURNAL_READ - 1}')
  or redis.pcall('GET', keys[index]) or ''
local mark, storedExpiry, since, used, a = ${plain}, 0, 0, 0, 0
local tail, closed, time, total = '', '', -${HORIZON_MS}, 0
if #stored == ${usageBytes} then
  mark, storedExpiry, since, used, a = fromBytes('<Bdddd', stored)
elseif journal and #stored > ${headerBytes} and #stored < ${JOURNAL_READ} then
  local size
  mark, storedExpiry, since, used, a, size = fromBytes('<Bddddd', stored)
  local last = ${headerBytes} + ${pairBytes} * (size - 1)
  if size > a and last + ${pairBytes} <= #stored and fromBytes('<d', stored, ${forgetAt + 1}) <= now then
    tail, time, total = sub(stored, ${headerBytes + 1} + ${pairBytes} * a, last), fromBytes('<dd', stored, last + 1)
  else
    mark = nil
  end
elseif stored ~= '' then
  mark = nil
end`

/** Sets `value`, and where to write it: from an `offset`, or else whole, with an `expiry`. */
const encodeLua = `
local expiresAt = now + lifetimeMs
expiry, offset = expiresAt ~= storedExpiry and format('%d', ceil(lifetimeMs)), '0'
if journal then
  value = toBytes('<Bddddd', mark, expiresAt, since, used, 0, (#tail + #closed) / ${pairBytes} + 1)
    .. '${NO_LOCKOUT}' .. tail .. closed .. toBytes('<dd', time, total)
elseif expiry then
  value = toBytes('<Bddddd', mark, expiresAt, since, used, a, 0)
else
  value, offset = toBytes('<ddd', since, used, a), '${sinceAt}'
end`

/** Statements that serve the step and write its keys, or else set `admitted` to false and change nothing. */
export const shortcutLua = `
local index, field, value, expiry, offset, earlier = firstKey, 2, nil, nil, nil, nil
for claim = 1, claims do
  if claim > 1 then
    earlier, index, field = { index, value, expiry, offset, earlier }, byte(steps, at + 2 * claim), field + 5
  end
  local code, cost, limit, windowMs = shape[field], shape[field + 1], shape[field + 2], shape[field + 3]
  local own, journal = shape[field + 4], ${isJournal}
  ${readLua}
  admitted = (mark == ${plain} or mark == ${watched}) and not (kept and kept[index])
  if not admitted then break end
  if storedExpiry <= now then mark, since, used, a, time = ${plain}, 0, 0, 0, -${HORIZON_MS} end

  local remaining, lifetimeMs
  for last = replied + 2 * claim, replied + 2 * claims * repeats, 2 * claims do
    ${admitByAlgorithm}
    if remaining < 0 or lifetimeMs > ${HORIZON_MS} then
      admitted = false
      break
    end
    reply[last - 1], reply[last] = remaining, lifetimeMs
  end
  if not admitted then break end
  ${encodeLua}
end

if admitted then replied = replied + 2 * claims * repeats end
while admitted do
  values[index] = nil
  if expiry then call('SET', keys[index], value, 'PX', expiry) else call('SETRANGE', keys[index], offset, value) end
  if not earlier then break end
  index, value, expiry, offset, earlier = unpack(earlier, 1, 5)
end
`
