-- Runs one batch of operations, as ../protocol.ts writes it, and gives the state of each key after each.
local call, toBytes, fromBytes, sub, find = redis.call, struct.pack, struct.unpack, string.sub, string.find
local floor, ceil, min, max, huge = math.floor, math.ceil, math.min, math.max, math.huge
local FITS, WAITS, REFUSED, LOCKING, LOCKED, NEVER, UNREADABLE, REPEAT, OVERTAKEN = 0, 1, 2, 3, 4, 5, 6, 7, 8
local HEADER, PAIR, HORIZON_MS = 49, 16, 31557600000000

local time = call('TIME')
local now = time[1] * 1000 + floor(time[2] / 1000)
local batch = cjson.decode(ARGV[1])
local writer, steps = batch.writer, batch.steps
-- A late batch does nothing. That leaves no backlog of charges after an outage, even on a key whose marks have expired.
if now < batch.earliest or now > batch.deadline then return { now } end

local loadedLines
local function lines ()
  loadedLines = loadedLines or require('../../../algorithms/line')
  return loadedLines
end

local function load (name)
  if name == 'fixed-window' or name == 'calendar-window' then return require('../../../algorithms/fixed-window') end
  if name == 'sliding-log' or name == 'sliding-window' then return require('../../../algorithms/sliding-log') end
  if name == 'sliding-counter' then return require('../../../algorithms/sliding-counter') end
  if name == 'token-bucket' then return require('../../../algorithms/token-bucket') end
  if name == 'leaky-bucket' then return require('../../../algorithms/leaky-bucket') end
  return require('../../../algorithms/concurrency')
end

local read, write = require('./value')
local judge, acquire, adjust = require('../../decide')

-- A key that MGET does not give is read again alone, since it may hold another type, or MGET may be forbidden.
local values = batch.short > 1 and redis.pcall('MGET', unpack(KEYS, 1, batch.short)) or {}
local reply, replied = { now, 0, 0, 0 }, 1
-- `open` has the entries that a later step goes on with, and `spare` those that can be used again.
local entries, open, spare, algorithms = {}, {}, {}, {}

local function report (entry, claim, isLast, isAdvanced)
  local algorithm, status, waitMs, used = claim.algorithm, entry.status, entry.waitMs, entry.used
  local summary = algorithm.summary and algorithm.summary(entry, claim, isLast)
  if status ~= FITS or waitMs > 0 or entry.lockout or not isAdvanced or summary then
    reply[replied + 1], reply[replied + 2] = -1 - status, waitMs == huge and -1 or min(waitMs, HORIZON_MS)
    reply[replied + 3], reply[replied + 4] = entry.expiresAt, entry.lockout and cjson.encode(entry.lockout) or ''
    reply[replied + 5], replied = summary and #summary or 0, replied + 5
    for i = 1, reply[replied] do reply[replied + 1], replied = summary[i], replied + 1 end
  end
  -- Redis would cut a number down to a 64-bit integer.
  reply[replied + 1], reply[replied + 2] = entry.since, (used % 1 > 0 or used > 2 ^ 50) and string.format('%.17g', used) or used
  reply[replied + 3], replied = algorithm.digest and algorithm.digest(entry) or entry.detail, replied + 3
end

-- Sets when an advanced entry expires, as `conclude` in decide.ts does.
local function expire (entry, claim)
  local lifetimeMs = claim.algorithm.lifetime(entry, claim)
  local expiresAt = now + (lifetimeMs < HORIZON_MS and lifetimeMs or HORIZON_MS)
  if lifetimeMs <= 0 then expiresAt, entry.since, entry.used, entry.detail, entry.size = 0, 0, 0, 0, 0 end
  if entry.lockout then expiresAt = max(expiresAt, entry.lockout.forgetAt) end
  for i = 1, entry.line and #entry.line or 0 do expiresAt = max(expiresAt, entry.line[i].expiresAt or 0) end
  if expiresAt ~= entry.expiresAt then entry.expiresAt, entry.changed = expiresAt, true end
end

-- A step is the position of its shape, and then that of each claim's key, negated where it is the entry's last use.
local at = 1
while steps[at] do
  local shape = batch.shapes[steps[at]]
  local claims, change, isPeek, fault = shape.claims, shape.change, shape.isPeek, false
  for i = 1, #claims do
    local claim, index = claims[i], steps[at + i]
    if index < 0 then index = -index end
    if not claim.algorithm then
      algorithms[claim.name] = algorithms[claim.name] or load(claim.name)
      claim.algorithm = algorithms[claim.name]
    end
    local entry = open[index] or read(spare[i], index, values, claim, change, isPeek)
    if entry == spare[i] then spare[i] = false end
    entries[i], entry.status, entry.waitMs, fault = entry, FITS, 0, fault or entry.fault
  end

  local isAdvanced = true
  if fault then
    reply[replied + 1], replied = -1 - fault, replied + 1
  elseif change then
    isAdvanced = adjust(claims[1], entries[1].sync or change, entries[1])
  elseif not isPeek then
    acquire(claims, entries)
  end

  for i = 1, #claims do
    local entry, claim, index = entries[i], claims[i], steps[at + i]
    if not fault then
      -- A peek that does not know the pace gets the state as it is stored, but for a log's expired pairs.
      if isPeek and (not claim.inferred or claim.algorithm.isLog) then
        entry.status, entry.waitMs = judge(entry, claim, claim.algorithm)
      end
      report(entry, claim, index < 0, isAdvanced and not claim.inferred)
      if isAdvanced and not isPeek then expire(entry, claim) end
    end
    if index > 0 then
      open[index] = entry
    else
      if entry.changed and not isPeek then write(entry) end
      open[-index], spare[i] = nil, entry
    end
  end
  at = at + 1 + #claims
end
return reply
