// What each operation means: the Lua twin of ../../decide.ts.
import { HORIZON_MS, LATEST } from '../../../algorithms/algorithm.ts'
import { lockoutLua } from '../../../algorithms/lockout.ts'
import { STATUSES } from '../../decision.ts'
import { ALGORITHMS, constantsLua, OPERATIONS, UNREADABLE } from '../protocol/codes.ts'
import { storageLua } from './storage.ts'

// The script starts afresh for every call, and making a function takes time, so each part is built on first use.
const algorithmsLua = ALGORITHMS.map(({ lua }, code) => `if code == ${code} then\n${lua}\nend`).join('\n')

/** A chunk that returns `perform(shape, repeats, at)`, which runs a step and adds its decisions to the reply. */
export const decideLua = `
local min, max, find = math.min, math.max, string.find
local LATEST, HORIZON_MS = ${LATEST}, ${HORIZON_MS}
${constantsLua(OPERATIONS)}
${constantsLua(STATUSES.slice(0, STATUSES.indexOf('unavailable')))}
${storageLua}

local lockouts
local function lockoutRules ()
${lockoutLua}
  return { strike = strike, pardon = pardon, lockOut = lockOut, pause = pause }
end

local function windowsAhead (amount, limit) return max(0, ceil(amount / limit) - 1) end
local function fitting (amount, room, overdraft) return min(amount, max(0, room) + overdraft) end

local function buildAlgorithm (code)
${algorithmsLua}
end

local function judge (usage, claim, algorithm, reserved, lapsesInMs, leadMs)
  local lockout = usage.lockout
  local pausedUntil = lockout and lockout.pausedUntil or 0
  algorithm.advance(usage, claim, pausedUntil)
  if claim.never then return NEVER, math.huge end
  if lockout and lockout.lockedUntil > now then return LOCKED, algorithm.wait(usage, claim, claim.cost) end
  local demand = claim.demand or claim.cost
  local waitMs = algorithm.wait(usage, claim, demand)
  if reserved and reserved > 0 then
    waitMs = max(waitMs, min(lapsesInMs, algorithm.wait(usage, claim, demand + reserved, reserved)))
  end
  if pausedUntil <= now and not claim.behind then
    if waitMs == 0 then return FITS, 0 end
    local mayBook = waitMs <= max(leadMs or 0, claim.leadMs or 0)
    if mayBook and algorithm.startIn then return FITS, algorithm.startIn(usage, claim) end
  end
  local forRoomMs = claim.mayWait and algorithm.waitForRoom and algorithm.waitForRoom(usage, claim) or 0
  if forRoomMs > 0 then return REFUSED, forRoomMs end
  return claim.mayWait and WAITS or REFUSED, max(1, waitMs)
end

local function countRefusal (usage, claim, algorithm, status)
  local record = usage.lockout
  if status ~= LOCKED and (status ~= REFUSED or (record and record.pausedUntil > now)) then return status end
  lockouts, record = lockouts or lockoutRules(), record or newLockout()
  local lifetimeMs = algorithm.leases and 0 or min(algorithm.lifetime(usage, claim), HORIZON_MS)
  if lockouts.strike(record, claim.lockout, claim.windowMs, lifetimeMs) then
    usage.lockout, usage.changed = record, true
  end
  return status == REFUSED and record.lockedUntil > now and LOCKING or status
end

-- Adds a decision to the reply, in a form that ../protocol/reply.ts describes, and sets when the usage expires.
local function conclude (usage, claim, algorithm, status, waitMs, short)
  local lifetimeMs, remaining = algorithm.lifetime(usage, claim), algorithm.remaining(usage, claim)
  local lockout = usage.lockout
  if lifetimeMs > HORIZON_MS then lifetimeMs = HORIZON_MS end
  local resetOrOwn = algorithm.leases and usage.own or lifetimeMs
  if short and remaining >= 0 then
    reply[replied + 1], reply[replied + 2], replied = remaining, resetOrOwn, replied + 2
  else
    reply[replied + 1], reply[replied + 2], reply[replied + 3] = -1 - status, remaining, resetOrOwn
    reply[replied + 4] = algorithm.used and algorithm.used(usage) or claim.max - remaining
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

local function acquire (claims)
  local admitted, refused, someWait = true, false, false
  local reserved, lapsesInMs, leadMs
  for i = 1, #claims do
    local usage, claim = usages[i], claims[i]
    local status, waitMs = judge(usage, claim, claim.algorithm, reserved, lapsesInMs, leadMs)
    reserved, leadMs = nil, nil
    if claim.algorithm.precedence then reserved, lapsesInMs, leadMs = claim.algorithm.precedence(usage, claim) end
    usage.status, usage.waitMs = status, waitMs
    if status ~= FITS then
      someWait = someWait or status == WAITS
      if not claim.dryRun then admitted, refused = false, refused or status ~= WAITS end
    end
  end

  for i = 1, #claims do
    local usage, claim = usages[i], claims[i]
    local algorithm, status = claim.algorithm, usage.status
    if algorithm.precedence then
      -- This claim is on the turns of the next claim's key.
      local nextClaim, nextUsage = claims[i + 1], usages[i + 1]
      if admitted then
        usage.changed = algorithm.endTurn(usage, claim) or usage.changed
        -- Those still in line may have asked while the key held nothing, and so could not be flagged.
        if usage.tail ~= '' then nextUsage.flag = WATCHED end
      elseif claim.waited and not nextClaim.demand and nextUsage.status == WAITS and not refused then
        algorithm.awaitTurn(usage, claim, nextClaim.cost, nextUsage.waitMs)
        usage.flag, usage.changed = WATCHED, true
      end
    elseif status == FITS then
      if admitted and claim.cost > 0 then
        algorithm.spend(usage, claim, claim.cost)
        usage.changed = true
      end
    elseif status == WAITS then
      if admitted or not (refused or claim.dryRun) then
        if algorithm.join and not claim.waited then algorithm.join(usage, claim) end
        usage.flag, usage.changed = WATCHED, true
      end
    elseif claim.lockout and (admitted or not (claim.dryRun or (someWait and claim.waited))) then
      status = countRefusal(usage, claim, algorithm, status)
    end
    conclude(usage, claim, algorithm, status, usage.waitMs, status == FITS and usage.waitMs == 0)
  end
end

local function peek (claims)
  for i = 1, #claims do
    local usage, claim = usages[i], claims[i]
    local algorithm = claim.algorithm
    if claim.inferred and usage.expiresAt > 0 and algorithm.infer then
      claim = setmetatable({}, { __index = claim })
      algorithm.infer(usage, claim)
    end
    local status, waitMs = judge(usage, claim, algorithm)
    conclude(usage, claim, algorithm, status, waitMs)
    usage.changed = false
  end
end

-- Gives whether quota may have come back.
local function changeUsage (operation, usage, claim, algorithm)
  local lockout, usedBefore = usage.lockout, usage.used + usage.a
  algorithm.advance(usage, claim, lockout and lockout.pausedUntil or 0)
  if operation == CHARGE then algorithm.spend(usage, claim, claim.amount) end
  if operation == BACKDATE then algorithm.backdate(usage, claim) end
  if operation == RELEASE then algorithm.release(usage, claim, claim.amount) end
  if operation == RENEW and algorithm.mend then algorithm.mend(usage, claim) end
  -- A client sends a call again if its reply was lost. The marker shows that this refund has been made.
  if operation == REFUND and callServer('SET', usage.key .. claim.marker, '', 'NX', 'PX', text(claim.markerMs)) then
    local before = algorithm.remaining(usage, claim)
    algorithm.refund(usage, claim, claim.amount, claim.spentAt or LATEST)
    local madeRoom = algorithm.remaining(usage, claim) >= max(before + 1, claim.cost)
    if claim.spentAt and madeRoom and claim.lockout and lockout and lockout.earned and lockout.lockedUntil > now then
      lockouts = lockouts or lockoutRules()
      lockouts.pardon(lockout, claim.lockout)
      if lockout.forgetAt <= now then usage.lockout = false end
    end
  end
  return operation == REFUND or operation == RELEASE or (operation == RENEW and usage.used + usage.a < usedBefore)
end

local function adjust (claims, operation)
  local usage, claim = usages[1], claims[1]
  -- A pause, unblock or reset is always announced, since a key that holds nothing cannot carry the WATCHED flag.
  local announces = operation >= PAUSE
  if operation == RESET then empty(usage) end
  if operation == BLOCK or operation == PAUSE or operation == UNBLOCK then
    lockouts, usage.lockout = lockouts or lockoutRules(), operation ~= UNBLOCK and (usage.lockout or newLockout())
    if usage.lockout then
      lockouts[operation == BLOCK and 'lockOut' or 'pause'](usage.lockout, now + claim.amount)
      usage.expiresAt = max(usage.expiresAt, usage.lockout.forgetAt)
    end
    reply[replied + 1], reply[replied + 2], replied = claim.max, 0, replied + 2
  else
    if changeUsage(operation, usage, claim, claim.algorithm) and usage.flag == WATCHED then
      usage.flag, announces = PLAIN, true
    end
    conclude(usage, claim, claim.algorithm, FITS, 0, not usage.lockout and not claim.algorithm.used)
  end
  usage.changed = true
  if announces then redis.pcall('PUBLISH', claim.channel, string.match(usage.key, '{[^{]*$')) end
end

-- 'spare' holds a usage to reuse for each position in a step.
local built, spare = {}, {}
kept = {}

local function claimsOf (shape)
  local claims = {}
  for at = 2, #shape, 5 do
    local code, claim = shape[at + 1], shape[at + 4] ~= 0 and shape[at + 4] or {}
    built[code] = built[code] or buildAlgorithm(code)
    claim.algorithm, claim.cost, claim.max, claim.windowMs = built[code], shape[at], shape[at + 2], shape[at + 3]
    claims[#claims + 1] = claim
    spare[#claims] = spare[#claims] or newUsage()
  end
  shape.claims = claims
  return claims
end

local function run (operation, claims, repeats, at)
  for i = 1, #claims do
    local index, keep = byte(steps, at + 2 * i, at + 2 * i + 1)
    local usage = kept[index]
    if not usage then
      usage = keep == 1 and newUsage() or spare[i]
      -- A reset needs nothing of the old value, and so heals a spoilt one.
      if operation == RESET then usage.key = keys[index] else read(usage, index, claims[i].algorithm.journal) end
      if keep == 1 then kept[index] = usage end
    end
    usages[i] = usage
  end
  if operation ~= PEEK then
    for _ = 1, repeats do (operation <= ACQUIRE and acquire or adjust)(claims, operation) end
    return
  end
  -- A peek advances the usage that it read, so its repeats copy its decisions.
  local before = replied
  peek(claims)
  for i = 1, (replied - before) * (repeats - 1) do reply[replied + 1], replied = reply[before + i], replied + 1 end
end

return function (shape, repeats, at)
  local claims, before = shape.claims or claimsOf(shape), replied
  -- A key that cannot be read fails its own step. Any other error of the server fails the whole call.
  local done, failure = pcall(run, shape[1], claims, repeats, at)
  if not done then
    failure = type(failure) == 'table' and failure.err or tostring(failure)
    if isInCommand and not find(failure, 'WRONGTYPE', 1, true) then error(failure, 0) end
    reply[before + 1], reply[before + 2], replied, isInCommand = ${UNREADABLE}, failure, before + 2, false
  end
  for i = 1, #claims do
    local index, keep = byte(steps, at + 2 * i, at + 2 * i + 1)
    if keep == 0 then
      local usage = kept[index] or spare[i]
      if usage.changed and (done or kept[index]) then write(usage) end
      usage.changed, kept[index], values[index] = false, nil, nil
    end
  end
end`
