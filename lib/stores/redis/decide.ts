// What each action means: the Lua twin of ../decide.ts.
import { HORIZON_MS, LATEST } from '../../algorithms/algorithm.ts'
import { lockoutLua } from '../../algorithms/lockout.ts'
import { algorithms } from '../../algorithms/registry.ts'
import { ACTIONS, STATUSES } from '../store.ts'
import { storageLua } from './storage.ts'

/** In place of an operation's verdicts. */
export const UNREADABLE = -STATUSES.length

const constants = (names: readonly string[]): string =>
  `local ${names.map(name => name.toUpperCase()).join(', ')} = ${names.map((_, code) => code).join(', ')}`

// Each is built on first use, since the script starts afresh for every call.
const algorithmsLua = Object.values(algorithms)
  .map(({ name, lua }) => `if name == '${name}' then\n${lua}\nend`)
  .join('\n')

/** A chunk that returns `perform(number)`, which runs the next operation, of that shape, and adds its verdicts to the reply. */
export const decideLua = `
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil
local LATEST, HORIZON_MS = ${LATEST}, ${HORIZON_MS}
${constants(ACTIONS)}
${constants(STATUSES)}
${storageLua}
${lockoutLua}

local function windowsAhead (amount, limit) return max(0, ceil(amount / limit) - 1) end

local function buildAlgorithm (name)
${algorithmsLua}
end

-- The usages are used again by the next operation.
local built, shapes, usages, writing = {}, {}, {}, false

local function save (usage, expiresAt)
  writing = true
  write(usage, expiresAt)
  writing = false
end

local function expiry (usage, lifetimeMs)
  if lifetimeMs <= 0 then clear(usage) end
  return usage.lockout and max(now + lifetimeMs, usage.lockout.forgetAt) or now + lifetimeMs
end

local function judge (usage, charge, algorithm)
  if charge.never then return NEVER, math.huge end
  if usage.lockout and usage.lockout.lockedUntil > now then return LOCKED, algorithm.wait(usage, charge, charge.cost) end
  if not charge.behind and algorithm.wait(usage, charge, charge.cost) == 0 then return FITS, 0 end
  local forPlace = charge.patient and algorithm.line and algorithm.line.waitForPlace(usage, charge) or 0
  if forPlace > 0 then return REFUSED, forPlace end
  return charge.patient and WAITS or REFUSED, max(1, algorithm.wait(usage, charge, charge.demand))
end

local function decide (action, charges)
  local commits, willWait = true, true
  for i = 1, #charges do
    local usage, charge = usages[i], charges[i]
    local algorithm = charge.algorithm
    read(usage, keys[keysRead + i], algorithm.journal)
    algorithm.advance(usage, charge)
    local status, retryAfterMs = judge(usage, charge, algorithm)
    usage.status, usage.retryAfterMs = status, retryAfterMs
    if status ~= FITS and not charge.dryRun then commits, willWait = false, willWait and status == WAITS end
  end

  for i = 1, #charges do
    local usage, charge = usages[i], charges[i]
    local algorithm, rule, status, changed = charge.algorithm, charge.rule, usage.status, false
    if action == PEEK then
      -- Looking changes nothing.
    elseif status == FITS then
      changed = commits and charge.cost > 0
      if changed then algorithm.spend(usage, charge) end
    elseif status == WAITS then
      changed = willWait
      if changed then usage.mark = WATCHED end
      if changed and algorithm.line then algorithm.line.join(usage, charge) end
    elseif rule.lockout and status ~= NEVER and (commits or not charge.dryRun) then
      usage.lockout = usage.lockout or newLockout()
      changed = strike(usage.lockout, rule, algorithm.leases and 0 or min(algorithm.lifetime(usage, rule), HORIZON_MS))
      if status == REFUSED and usage.lockout.lockedUntil > now then status = LOCKING end
    end

    local lifetimeMs, remaining = min(algorithm.lifetime(usage, rule), HORIZON_MS), algorithm.remaining(usage, rule)
    local resetMs = algorithm.leases and 0 or lifetimeMs
    if remaining < 0 then remaining = 0 end
    if status == FITS then
      reply[replied + 1], reply[replied + 2], replied = remaining, resetMs, replied + 2
    else
      local lockedMs, retryAfterMs = usage.lockout and usage.lockout.lockedUntil - now or 0, usage.retryAfterMs
      if lockedMs > 0 then
        remaining, resetMs = 0, max(lockedMs, resetMs)
        if status ~= NEVER then retryAfterMs = algorithm.leases and lockedMs or max(lockedMs, retryAfterMs) end
      end
      reply[replied + 1], reply[replied + 2], reply[replied + 3] = -status, remaining, resetMs
      reply[replied + 4], replied = retryAfterMs == math.huge and -1 or min(retryAfterMs, HORIZON_MS), replied + 4
    end

    local expiresAt = expiry(usage, lifetimeMs)
    if changed or (action == ACQUIRE and usage.storedExpiry > 0 and expiresAt ~= usage.storedExpiry) then save(usage, expiresAt) end
  end
end

local function adjust (action, charges, channel)
  local usage, charge, key, frees = usages[1], charges[1], keys[keysRead + 1], action == RESET
  local algorithm = charge.algorithm
  if action == RESET then
    usage.key = key
    save(usage, 0)
  elseif action == BLOCK then
    read(usage, key, algorithm.journal)
    usage.lockout = usage.lockout or newLockout()
    lockOut(usage.lockout, charge.cost)
    save(usage, max(usage.storedExpiry, usage.lockout.forgetAt))
  else
    local change = algorithm[action == CHARGE and 'spend' or action == REFUND and 'refund' or 'release']
    read(usage, key, algorithm.journal)
    algorithm.advance(usage, charge)
    if change then change(usage, charge) end
    frees = action ~= CHARGE and usage.mark == WATCHED
    if frees then usage.mark = PLAIN end
    save(usage, expiry(usage, min(algorithm.lifetime(usage, charge.rule), HORIZON_MS)))
  end
  if frees then redis.pcall('PUBLISH', channel, string.match(key, '{[^{]*$')) end
  reply[replied + 1], replied = 0, replied + 1
end

local function open (number)
  local shape = cjson.decode(ARGV[1 + number])
  for i, charge in ipairs(shape[2]) do
    local rule = charge.rule
    built[rule.algorithm] = built[rule.algorithm] or buildAlgorithm(rule.algorithm)
    charge.algorithm, charge.never = built[rule.algorithm], rule.max == 0 or charge.cost > max(rule.max, rule.capacity)
    usages[i] = usages[i] or newUsage()
  end
  shapes[number] = shape
  return shape
end

return function (number)
  local shape, before = shapes[number] or open(number), replied
  local action, charges, hasIds, channel = shape[1], shape[2], shape[3], shape[4]
  if hasIds then
    for i = 1, #charges do charges[i].id, stepsRead = steps[stepsRead + 1], stepsRead + 1 end
  end
  -- A key that cannot be read fails its own operation. A write that fails is the server's fault, and fails all.
  local done, failure = pcall(action <= PEEK and decide or adjust, action, charges, channel)
  if not done then
    if writing then error(failure, 0) end
    reply[before + 1], replied = ${UNREADABLE}, before + 1
  end
  keysRead = keysRead + #charges
end`
