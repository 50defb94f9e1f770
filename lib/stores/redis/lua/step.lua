-- Gives the function that runs one step of a batch, and adds the state of its keys to the reply. That gives
-- where the next step begins.
local huge = math.huge
-- In a reply, Redis would cut a number down to a 64-bit integer.
local function exact (value) return (value % 1 > 0 or value > 2 ^ 50) and asText(value) or value end
local function addToSum (entry, _, amount) entry.used = entry.used + amount end
local function maxLessUsed (entry, claim) return claim.max - entry.used end

local batch = cjson.decode(ARGV[2])
for _, shape in ipairs(batch.shapes) do
  for _, claim in ipairs(shape.claims) do
    local name = claim.name
    -- Each algorithm is loaded once, and kept in the batch.
    batch[name] = batch[name]
      or (name == 'fixed-window' or name == 'calendar-window') and require('../../../algorithms/fixed-window')
      or claim.isLog and require('../../../algorithms/sliding-log')
      or name == 'sliding-counter' and require('../../../algorithms/sliding-counter')
      or name == 'token-bucket' and require('../../../algorithms/token-bucket')
      or name == 'leaky-bucket' and require('../../../algorithms/leaky-bucket')
      or name == 'concurrency' and require('../../../algorithms/concurrency')
    claim.algorithm = batch[name]
  end
end

local read, write = require('./value')
local decide
-- `open` has the entries that a later step goes on with.
local entries, open = {}, {}

return function (at)
  local shape = batch.shapes[steps[at]]
  -- Most steps are charges that simply fit, and need nothing of decide.lua.
  local claims, isPlain, isAdvanced, fault = shape.claims, shape.isPlain, true, nil
  local ending = at + 1 + #claims
  for i = 1, #claims do
    local claim, index = claims[i], steps[at + i]
    if index < 0 then index = -index end
    if claim.leaseMs or claim.algorithm.holdsTickets then
      claim.serial, claim.held, claim.released, claim.unconfirmed, claim.pending = unpack(steps, ending, ending + OWNER_FIELDS - 1)
      ending = ending + OWNER_FIELDS
    end
    local entry = open[index] or read(index, claim, shape)
    entries[i], fault = entry, fault ~= REPEAT and entry.fault or fault
    isPlain = isPlain and not (fault or entry.lockout or entry.line)
    if isPlain then
      claim.algorithm.advance(entry, claim, 0)
      isPlain = claim.algorithm.wait(entry, claim, claim.cost) == 0
    end
  end

  if fault then
    reply[replied + 1], replied = -1 - fault, replied + 1
  elseif not isPlain then
    decide = decide or require('../../decide')
    isAdvanced = decide(shape, entries)
  end

  for i = 1, #claims do
    local entry, claim, index = entries[i], claims[i], steps[at + i]
    local algorithm = claim.algorithm
    if isPlain then
      algorithm.spend(entry, claim, claim.cost)
      entry.changed, entry.charged = true, entry.charged + claim.cost
    end

    if not fault then
      local lockout, summary = entry.lockout, algorithm.summary and algorithm.summary(entry, claim, index < 0)
      if not isPlain and (entry.waitMs ~= 0 or lockout or not isAdvanced or claim.inferred) then
        reply[replied + 1], reply[replied + 2], reply[replied + 3] = -1 - entry.status, exact(entry.waitMs), entry.expiresAt
        reply[replied + 4], replied = lockout and cjson.encode(lockout) or '', replied + 4
      end
      reply[replied + 1], reply[replied + 2], reply[replied + 3], replied = entry.incarnation, entry.since, exact(entry.used), replied + 3
      if summary then
        reply[replied + 1], replied = -#summary, replied + 1
        for nth = 1, #summary do reply[replied + 1], replied = summary[nth], replied + 1 end
      end
      reply[replied + 1], replied = algorithm.digest and algorithm.digest(entry, claim) or entry.detail, replied + 1
      if shape.change and shape.change.type == 'sync' then
        local run = entry.firstRun or entry
        reply[replied + 1], reply[replied + 2], reply[replied + 3], replied = exact(entry.cut), run.since, run.incarnation, replied + 3
      end

      -- As `conclude` in decide.ts.
      if isAdvanced and not shape.isPeek then
        local lifetimeMs = algorithm.lifetime(entry, claim)
        local expiresAt = now + (lifetimeMs < HORIZON_MS and lifetimeMs or HORIZON_MS)
        if lifetimeMs <= 0 then expiresAt, entry.since, entry.used, entry.detail, entry.size = 0, 0, 0, 0, 0 end
        if lockout then expiresAt = max(expiresAt, lockout.forgetAt) end
        for ticket = 1, entry.line and #entry.line or 0 do expiresAt = max(expiresAt, entry.line[ticket].expiresAt or 0) end
        if expiresAt ~= entry.expiresAt then entry.expiresAt, entry.changed = expiresAt, true end
      end
    end

    if index > 0 then
      open[index], values[index] = entry, true
    else
      if entry.changed and not shape.isPeek then
        write(entry, -index)
      elseif entry.needsMark then
        -- A refusal stores only its mark, and stands even if Redis is too full for that.
        entry = read(-index, claim, shape)
        entry.charged = NO_EFFECT
        pcall(write, entry, -index)
      end
      open[-index] = nil
    end
  end
  return ending
end
