// What each operation means: the Lua twin of ../../decide.ts.
import { HORIZON_MS, LATEST } from '../../../algorithms/algorithm.ts'
import { lockoutLua } from '../../../algorithms/lockout.ts'
import { STATUSES } from '../../verdict.ts'
import { ALGORITHMS, constantsLua, OPERATIONS, SHARINGS, UNREADABLE } from '../protocol/codes.ts'
import { storageLua } from './storage.ts'

// The script starts afresh for every call, and making a function takes time, so each part is built on first use.
const algorithmsLua = ALGORITHMS.map(({ lua }, code) => `if code == ${code} then\n${lua}\nend`).join('\n')

/** A chunk that returns `perform(shape, repeats, at)`, which runs a step and adds its verdicts to the reply. */
export const decideLua = `
local min, max, find = math.min, math.max, string.find
local LATEST, HORIZON_MS = ${LATEST}, ${HORIZON_MS}
${constantsLua(OPERATIONS)}
${constantsLua(STATUSES.slice(0, STATUSES.indexOf('unavailable')))}
${constantsLua(SHARINGS)}
${storageLua}

local lockouts
local function lockoutRules ()
${lockoutLua}
  return { strike = strike, pardon = pardon, lockOut = lockOut, pause = pause }
end

local function windowsAhead (amount, limit) return max(0, ceil(amount / limit) - 1) end

local function buildAlgorithm (code)
${algorithmsLua}
end

local function judge (usage, charge, algorithm)
  local lockout = usage.lockout
  local pausedUntil = lockout and lockout.pausedUntil or 0
  algorithm.advance(usage, charge, pausedUntil)
  if charge.never then return NEVER, math.huge end
  if lockout and lockout.lockedUntil > now then return LOCKED, algorithm.wait(usage, charge, charge.cost) end
  local waitMs = algorithm.wait(usage, charge, charge.demand or charge.cost)
  if pausedUntil <= now and not charge.behind then
    if waitMs == 0 then return FITS, 0 end
    if waitMs <= (charge.leadMs or 0) and algorithm.startIn then return FITS, algorithm.startIn(usage, charge) end
  end
  local forRoomMs = charge.mayWait and algorithm.waitForRoom and algorithm.waitForRoom(usage, charge) or 0
  if forRoomMs > 0 then return REFUSED, forRoomMs end
  return charge.mayWait and WAITS or REFUSED, max(1, waitMs)
end

local function countRefusal (usage, charge, algorithm, status)
  local record = usage.lockout
  if status ~= LOCKED and (status ~= REFUSED or (record and record.pausedUntil > now)) then return status end
  lockouts, record = lockouts or lockoutRules(), record or newLockout()
  local lifetimeMs = algorithm.leases and 0 or min(algorithm.lifetime(usage, charge), HORIZON_MS)
  if lockouts.strike(record, charge.lockout, charge.windowMs, lifetimeMs) then
    usage.lockout, usage.changed = record, true
  end
  return status == REFUSED and record.lockedUntil > now and LOCKING or status
end

-- The short form of a verdict is for a charge that fits at once, and has two numbers in place of seven.
local function conclude (usage, charge, algorithm, status, waitMs, short)
  local lifetimeMs, remaining = algorithm.lifetime(usage, charge), algorithm.remaining(usage, charge)
  local lockout = usage.lockout
  if lifetimeMs > HORIZON_MS then lifetimeMs = HORIZON_MS end
  local second = algorithm.leases and usage.own or lifetimeMs
  if short and remaining >= 0 then
    reply[replied + 1], reply[replied + 2], replied = remaining, second, replied + 2
  else
    reply[replied + 1], reply[replied + 2], reply[replied + 3] = -1 - status, remaining, second
    reply[replied + 4] = algorithm.used and algorithm.used(usage) or charge.max - remaining
    reply[replied + 5] = waitMs == math.huge and -1 or min(waitMs, HORIZON_MS)
    reply[replied + 6] = lockout and max(0, lockout.lockedUntil - now) or 0
    reply[replied + 7], replied = lockout and max(0, lockout.pausedUntil - now) or 0, replied + 7
  end

  local expiresAt = now + lifetimeMs
  if lifetimeMs <= 0 then
    expiresAt = 0
    clear(usage)
  end
  if lockout and lockout.forgetAt > expiresAt then expiresAt = lockout.forgetAt end
  if expiresAt ~= usage.expiresAt then usage.expiresAt, usage.changed = expiresAt, true end
end

local usages = {}

local function acquire (charges)
  local admitted, refused, someWait = true, false, false
  for i = 1, #charges do
    local usage, charge = usages[i], charges[i]
    local status, waitMs = judge(usage, charge, charge.algorithm)
    usage.status, usage.waitMs = status, waitMs
    if status ~= FITS then
      someWait = someWait or status == WAITS
      if not charge.dryRun then admitted, refused = false, refused or status ~= WAITS end
    end
  end

  for i = 1, #charges do
    local usage, charge = usages[i], charges[i]
    local algorithm, status = charge.algorithm, usage.status
    if status == FITS then
      if admitted and charge.cost > 0 then
        algorithm.spend(usage, charge, charge.cost)
        usage.changed = true
      end
    elseif status == WAITS then
      if admitted or not (refused or charge.dryRun) then
        if algorithm.join and not charge.waited then algorithm.join(usage, charge) end
        usage.mark, usage.changed = WATCHED, true
      end
    elseif charge.lockout and (admitted or not (charge.dryRun or (someWait and charge.waited))) then
      status = countRefusal(usage, charge, algorithm, status)
    end
    conclude(usage, charge, algorithm, status, usage.waitMs, status == FITS and usage.waitMs == 0)
  end
end

local function peek (charges)
  for i = 1, #charges do
    local usage, charge = usages[i], charges[i]
    local algorithm = charge.algorithm
    if charge.inferred and usage.expiresAt > 0 and algorithm.infer then
      charge = setmetatable({}, { __index = charge })
      algorithm.infer(usage, charge)
    end
    local status, waitMs = judge(usage, charge, algorithm)
    conclude(usage, charge, algorithm, status, waitMs)
    usage.changed = false
  end
end

-- Gives whether quota may have come back.
local function changeUsage (operation, usage, charge, algorithm)
  local lockout, usedBefore = usage.lockout, usage.used + usage.a
  algorithm.advance(usage, charge, lockout and lockout.pausedUntil or 0)
  if operation == CHARGE then algorithm.spend(usage, charge, charge.amount) end
  if operation == RELEASE then algorithm.release(usage, charge, charge.amount) end
  if operation == RENEW and algorithm.mend then algorithm.mend(usage, charge) end
  if operation == REFUND then
    local before = algorithm.remaining(usage, charge)
    algorithm.refund(usage, charge, charge.amount, charge.spentAt or LATEST)
    local madeRoom = algorithm.remaining(usage, charge) >= max(before + 1, charge.cost)
    if charge.spentAt and madeRoom and charge.lockout and lockout and lockout.earned and lockout.lockedUntil > now then
      lockouts = lockouts or lockoutRules()
      lockouts.pardon(lockout, charge.lockout)
      if lockout.forgetAt <= now then usage.lockout = false end
    end
  end
  return operation == REFUND or operation == RELEASE or (operation == RENEW and usage.used + usage.a < usedBefore)
end

local function adjust (charges, operation)
  local usage, charge = usages[1], charges[1]
  -- The mark is not kept for a key that holds nothing, so what happens to the whole key is always announced.
  local announces = operation >= PAUSE
  if operation == RESET then empty(usage) end
  if operation == BLOCK or operation == PAUSE or operation == UNBLOCK then
    lockouts, usage.lockout = lockouts or lockoutRules(), operation ~= UNBLOCK and (usage.lockout or newLockout())
    if usage.lockout then
      lockouts[operation == BLOCK and 'lockOut' or 'pause'](usage.lockout, now + charge.amount)
      usage.expiresAt = max(usage.expiresAt, usage.lockout.forgetAt)
    end
    reply[replied + 1], reply[replied + 2], replied = charge.max, 0, replied + 2
  else
    if changeUsage(operation, usage, charge, charge.algorithm) and usage.mark == WATCHED then
      usage.mark, announces = PLAIN, true
    end
    conclude(usage, charge, charge.algorithm, FITS, 0, not usage.lockout and not charge.algorithm.used)
  end
  usage.changed = true
  if announces then redis.pcall('PUBLISH', charge.channel, string.match(usage.key, '{[^{]*$')) end
end

local built, spare = {}, {}
kept = {}

local function chargesOf (shape)
  local charges = {}
  for at = 2, #shape, 5 do
    local code, charge = shape[at], shape[at + 4] ~= 0 and shape[at + 4] or {}
    built[code] = built[code] or buildAlgorithm(code)
    charge.algorithm, charge.cost, charge.max, charge.windowMs = built[code], unpack(shape, at + 1, at + 3)
    charges[#charges + 1] = charge
    spare[#charges] = spare[#charges] or newUsage()
  end
  shape.charges = charges
  return charges
end

local function run (operation, charges, repeats, at)
  for i = 1, #charges do
    local index, sharing = byte(steps, at + 2 * i, at + 2 * i + 1)
    local usage = kept[index]
    if not usage then
      usage = sharing == KEPT and newUsage() or spare[i]
      -- A reset needs nothing of the old value, and so heals a spoilt one.
      if operation == RESET then usage.key = keys[index] else read(usage, index, charges[i].algorithm.journal) end
      if sharing == KEPT then kept[index] = usage end
    end
    usages[i] = usage
  end
  local action = operation <= ACQUIRE and acquire or operation == PEEK and peek or adjust
  for _ = 1, repeats do action(charges, operation) end
end

return function (shape, repeats, at)
  local charges, before = shape.charges or chargesOf(shape), replied
  -- A key that cannot be read fails its own step. Any other error of the server fails the whole call.
  local done, failure = pcall(run, shape[1], charges, repeats, at)
  if not done then
    failure = type(failure) == 'table' and failure.err or tostring(failure)
    if asking and not find(failure, 'WRONGTYPE', 1, true) then error(failure, 0) end
    reply[before + 1], reply[before + 2], replied, asking = ${UNREADABLE}, failure, before + 2, false
  end
  for i = 1, #charges do
    local index, sharing = byte(steps, at + 2 * i, at + 2 * i + 1)
    if sharing ~= KEPT then
      local usage = kept[index] or spare[i]
      if usage.changed and (done or kept[index]) then write(usage) end
      usage.changed, kept[index], values[index] = false, nil, nil
    end
  end
end`
