// Most steps are charges that fit, on keys without a lockout or tickets. ./decide.ts builds tables and functions anew
// in every script call. These two functions work on the stored bytes instead, in about half of the instructions.
//
// Each charges one key `repeats` times, and puts the decisions into the reply from `slot` on, `stride` apart. It writes
// nothing to Redis. It returns the new value and its lifetime; or, if the expiry stays, the changed bytes, nil and
// their offset. It returns nothing if the key or a charge needs ./decide.ts.
import { HORIZON_MS } from '../../../algorithms/algorithm.ts'
import { ALGORITHMS } from '../protocol/codes.ts'
import { JOURNAL_READ, LAYOUT, NO_LOCKOUT } from './storage.ts'

const { plain, watched, sinceAt, forgetAt, usageBytes, headerBytes, pairBytes } = LAYOUT

// `transition` is the algorithm's `luaShortcut`, and `terms` holds its own limits. It returns the new `since`, `used`
// and `a`, what remains, and the lifetime. Less than 0 remains if it cannot admit the charge.
const chargeCounterLua = `function (stored, transition, cost, limit, windowMs, terms, repeats, slot, stride)
  local flag, expiresAt, since, used, a, remaining, lifetimeMs
  if #stored == ${usageBytes} then
    flag, expiresAt, since, used, a = fromBytes('<Bdddd', stored)
    if flag ~= ${plain} and flag ~= ${watched} then return end
  elseif stored ~= '' then
    return
  end
  if not flag or expiresAt <= now then flag, expiresAt, since, used, a = ${plain}, 0, 0, 0, 0 end

  for slot = slot, slot + stride * (repeats - 1), stride do
    since, used, a, remaining, lifetimeMs = transition(now, since, used, a, cost, limit, windowMs, terms)
    if remaining < 0 or lifetimeMs > ${HORIZON_MS} then return end
    reply[slot - 1], reply[slot] = remaining, lifetimeMs
  end
  if now + lifetimeMs == expiresAt then return toBytes('<ddd', since, used, a), nil, '${sinceAt}' end
  return toBytes('<Bddddd', flag, now + lifetimeMs, since, used, a, 0), lifetimeMs
end`

// Here the `luaShortcut` is `stampOf`, which gives the time under which a charge is recorded. The journal's last pair
// is in `time` and `total`, the one that it follows in `closed` if it is new, and the other live pairs in `older`.
const chargeJournalLua = `function (stored, stampOf, cost, limit, windowMs, terms, repeats, slot, stride)
  local flag, expiresAt, since, used, time, total, older, closed = ${plain}, 0, now, 0, now, 0, '', ''
  if stored ~= '' then
    if #stored <= ${headerBytes} or #stored >= ${JOURNAL_READ} then return end
    local storedFlag, storedExpiry, storedSince, storedUsed, head, size = fromBytes('<Bddddd', stored)
    local last = ${headerBytes} + ${pairBytes} * (size - 1)
    if storedFlag ~= ${plain} and storedFlag ~= ${watched} then return end
    if size <= head or last + ${pairBytes} > #stored or fromBytes('<d', stored, ${forgetAt + 1}) > now then return end
    local lastTime, lastTotal = fromBytes('<dd', stored, last + 1)
    if storedExpiry > now then flag, expiresAt = storedFlag, storedExpiry end

    if storedExpiry > now and lastTime + windowMs > now then
      local first = ${headerBytes + 1} + ${pairBytes} * head
      local live = first
      while live < last and fromBytes('<d', stored, live) + windowMs <= now do live = live + ${pairBytes} end
      used = live > first and lastTotal - fromBytes('<d', stored, live - 8) or storedUsed
      since, time, total, older = storedSince, lastTime, lastTotal, sub(stored, live, last)
      local stamp = stampOf(now, since, windowMs, terms)
      if stamp > time then closed, time = toBytes('<dd', time, total), stamp end
    end
  end

  local lifetimeMs = time + windowMs - now
  for slot = slot, slot + stride * (repeats - 1), stride do
    used, total = used + cost, total + cost
    if used > limit or lifetimeMs > ${HORIZON_MS} then return end
    reply[slot - 1], reply[slot] = limit - used, lifetimeMs
  end
  -- Redis hashes each new string, so the parts are joined only once.
  local value = toBytes('<Bddddd', flag, now + lifetimeMs, since, used, 0, (#older + #closed) / ${pairBytes} + 1)
    .. '${NO_LOCKOUT}' .. older .. closed .. toBytes('<dd', time, total)
  return value, now + lifetimeMs ~= expiresAt and lifetimeMs, '0'
end`

/** A Lua expression that gives the `luaShortcut` of the algorithm with this `code`, among journals or the others. */
const shortcutByCode = (ofJournals: boolean): string => ALGORITHMS
  .flatMap(({ luaShortcut, journal = false }, code) =>
    luaShortcut && journal === ofJournals ? `code == ${code} and ${luaShortcut}` : [])
  .join('\nor ')

/** For an algorithm's code, it gives the function that charges a key, its shortcut, and whether it is a journal. */
export const shortcutLua = `function (code)
  local transition = ${shortcutByCode(false)}
  if transition then return ${chargeCounterLua}, transition, false end
  return ${chargeJournalLua}, ${shortcutByCode(true)}, true
end`
