// The one script. It is the twin of ../decide.ts, and takes the batches that ./protocol.ts writes.
import { createHash } from 'node:crypto'
import { LATEST } from '../../algorithms/algorithm.ts'
import { lockoutLua } from '../../algorithms/lockout.ts'
import { algorithms } from '../../algorithms/registry.ts'
import { ACTIONS, STATUSES } from '../store.ts'
import { storageLua } from './storage.ts'

/** In place of an operation's verdicts. */
export const UNREADABLE = -1

const constants = (names: readonly string[]): string =>
  `local ${names.map(name => name.toUpperCase()).join(', ')} = ${names.map((_, code) => code).join(', ')}`

// Each is built on first use, since the script starts afresh for every call.
const algorithmsLua = Object.values(algorithms)
  .map(({ name, lua }) => `if name == '${name}' then\n${lua}\nend`)
  .join('\n')

export const script = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local batch = cjson.decode(ARGV[1])
local notBefore, deadline, channel, rules, numbers = unpack(batch)
if now < notBefore or now > deadline then return { now } end

local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil
local LATEST = ${LATEST}
${constants(ACTIONS)}
${constants(STATUSES)}
${storageLua}
${lockoutLua}

local function windowsAhead (amount, limit) return max(0, ceil(amount / limit) - 1) end

local function buildAlgorithm (name)
${algorithmsLua}
end

local function judge (claim)
  local rule, cost = claim.rule, claim.cost
  local algorithm = rule.algorithm
  if rule.max == 0 or cost > max(rule.max, rule.capacity) then return NEVER, math.huge end
  if claim.lockedUntil > now then return LOCKED, algorithm.wait(claim, claim, cost) end
  if not claim.behind and algorithm.wait(claim, claim, cost) == 0 then return FITS, 0 end
  local forPlace = claim.patient and algorithm.line and algorithm.line.waitForPlace(claim, claim) or 0
  if forPlace > 0 then return REFUSED, forPlace end
  return claim.patient and WAITS or REFUSED, max(1, algorithm.wait(claim, claim, claim.demand))
end

local function decide (action, claims, count)
  local commits, willWait = true, true
  for i = 1, count do
    local claim = claims[i]
    read(claim)
    claim.rule.algorithm.advance(claim, claim)
    claim.status, claim.retryAfterMs = judge(claim)
    if claim.status ~= FITS and not claim.dryRun then commits, willWait = false, willWait and claim.status == WAITS end
  end

  for i = 1, count do
    local claim = claims[i]
    local rule, changed = claim.rule, false
    local algorithm = rule.algorithm
    if action == PEEK then
      -- Looking changes nothing.
    elseif claim.status == FITS then
      changed = commits and claim.cost > 0
      if changed then algorithm.spend(claim, claim) end
    elseif claim.status == WAITS then
      changed = willWait
      if changed then claim.watched = true end
      if changed and algorithm.line then algorithm.line.join(claim, claim) end
    elseif rule.lockout and (commits or not claim.dryRun) then
      changed = strike(claim, rule, algorithm.leases and 0 or algorithm.lifetime(claim, rule))
      if claim.status == REFUSED and claim.lockedUntil > now then claim.status = LOCKING end
    end

    local lifetimeMs, lockedMs = algorithm.lifetime(claim, rule), claim.lockedUntil - now
    claim.remaining, claim.resetMs = max(0, algorithm.remaining(claim, rule)), algorithm.leases and 0 or lifetimeMs
    if lockedMs > 0 then
      claim.remaining, claim.resetMs = 0, max(lockedMs, claim.resetMs)
      if claim.status ~= NEVER then claim.retryAfterMs = algorithm.leases and lockedMs or max(lockedMs, claim.retryAfterMs) end
    end
    expireIn(claim, lifetimeMs)
    claim.dirty = changed or (action == ACQUIRE and claim.storedExpiry > 0 and claim.expiresAt ~= claim.storedExpiry)
  end
end

local function adjust (action, claims)
  local claim = claims[1]
  local algorithm = claim.rule.algorithm
  claim.status, claim.remaining, claim.resetMs, claim.retryAfterMs, claim.dirty = FITS, 0, 0, 0, true
  if action == RESET then
    claim.expiresAt, claim.announce = 0, true
    return
  end
  read(claim)
  if action == BLOCK then
    lockOut(claim, claim.cost)
    claim.expiresAt = max(claim.storedExpiry, claim.forgetAt)
    return
  end
  local change = algorithm[action == CHARGE and 'spend' or action == REFUND and 'refund' or 'release']
  algorithm.advance(claim, claim)
  if change then change(claim, claim) end
  expireIn(claim, algorithm.lifetime(claim, claim.rule))
  if action ~= CHARGE then claim.announce, claim.watched = claim.watched, false end
end

local built = {}
for _, rule in ipairs(rules) do
  built[rule.algorithm] = built[rule.algorithm] or buildAlgorithm(rule.algorithm)
  rule.algorithm = built[rule.algorithm]
end

-- One table serves as a claim, its usage and its verdict, and is used again by the next operation.
local claims, reply, replied, at, keysRead = {}, { now }, 1, 1, 0
while at <= #numbers do
  local action, count = numbers[at], numbers[at + 1]
  at = at + 2
  for i = 1, count do
    local claim, extra = claims[i] or {}, numbers[at + 2]
    claims[i], claim.key, claim.rule, claim.cost = claim, KEYS[keysRead + i], rules[numbers[at]], numbers[at + 1]
    if extra == 0 then
      claim.dryRun, claim.patient, claim.behind, claim.waited, claim.demand, claim.id = false, false, false, false, claim.cost, ''
    else
      claim.dryRun, claim.patient, claim.behind, claim.waited, claim.demand, claim.id, claim.spentAt = unpack(extra)
    end
    at = at + 3
  end
  keysRead = keysRead + count

  -- A key that cannot be read fails its own operation. A write that fails is the server's fault, and fails all.
  if pcall(action <= PEEK and decide or adjust, action, claims, count) then
    for i = 1, count do
      local claim = claims[i]
      if claim.dirty then save(claim) end
      if claim.announce then
        redis.pcall('PUBLISH', channel, string.match(claim.key, '{[^{]*$'))
        claim.announce = false
      end
      reply[replied + 1], reply[replied + 2], reply[replied + 3] = claim.status, claim.remaining, claim.resetMs
      reply[replied + 4] = claim.retryAfterMs == math.huge and -1 or claim.retryAfterMs
      replied = replied + 4
    end
  else
    replied = replied + 1
    reply[replied] = ${UNREADABLE}
  end
end
return reply
`

export const scriptSha = createHash('sha1').update(script).digest('hex')
