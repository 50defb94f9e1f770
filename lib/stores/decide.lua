-- What each operation means on Redis: the twin of decide.ts. It changes entries, and leaves it to the caller to
-- work out the figures of a decision from them.
local SLOT_PATIENCE_MS, LONGEST_LEAD_MS, YIELD_MS = 120, 250, 100
local lines, lockouts = require('../algorithms/line'), require('../algorithms/lockout')

local function standsInLine (claim, algorithm)
  return not (claim.behind or claim.dryRun or algorithm.holdsTickets) and claim.cost > 0 and (claim.leaseMs or claim.waited)
end

local function judge (entry, claim, algorithm)
  local lockout, cost = entry.lockout, claim.cost
  local pausedUntil = lockout and lockout.pausedUntil or 0
  if algorithm.holdsTickets then lines.remove(entry, writer, lines.ticketsOf(entry) - claim.held - claim.pending + cost, true) end
  algorithm.advance(entry, claim, pausedUntil)
  if claim.never then return NEVER, huge end
  if lockout and lockout.lockedUntil > now then return LOCKED, algorithm.wait(entry, claim, cost) end

  local demand, leadMs, line = claim.demand or cost, claim.leadMs or 0, entry.line
  local waitMs = algorithm.wait(entry, claim, demand)
  local ownWaitMs = waitMs
  if line and claim.mayWait and standsInLine(claim, algorithm) then
    local reserved, lapsesInMs = 0, huge
    for _, ticket in ipairs(line) do
      if ticket.id == writer then break end
      if ticket.dueAt <= now then reserved, lapsesInMs = reserved + ticket.cost, min(lapsesInMs, ticket.expiresAt - now) end
    end
    if reserved > 0 then waitMs = max(waitMs, min(lapsesInMs, algorithm.wait(entry, claim, demand + reserved, reserved))) end
    if claim.isOwnQueue and line[1].id == writer and #line > 1 then leadMs = LONGEST_LEAD_MS end
  end
  if pausedUntil <= now and not claim.behind then
    if waitMs == 0 then return FITS, 0 end
    if waitMs <= leadMs and algorithm.startIn then return FITS, algorithm.startIn(entry, claim, cost) end
  end
  local forRoomMs = claim.mayWait and algorithm.holdsTickets and algorithm.waitForRoom(entry, claim) or 0
  if forRoomMs > 0 then return REFUSED, forRoomMs end
  return claim.mayWait and WAITS or REFUSED, max(1, ownWaitMs, min(waitMs, YIELD_MS))
end

local function acquire (claims, entries)
  local admitted, refused, someWait = true, false, false
  for i, claim in ipairs(claims) do
    local entry = entries[i]
    local status = entry.status
    if status ~= FITS then
      someWait = someWait or status == WAITS
      -- A late copy of this batch could find room before the deadline, and must not be charged then.
      if status < NEVER then entry.needsMark = true end
      if not claim.dryRun then admitted, refused = false, refused or status ~= WAITS end
    end
  end

  for i, claim in ipairs(claims) do
    local entry = entries[i]
    local algorithm, status, cost = claim.algorithm, entry.status, claim.cost
    if claim.lockout and (admitted or not (claim.dryRun or (someWait and claim.waited)))
      and (status == LOCKED or status == REFUSED and not (entry.lockout and entry.lockout.pausedUntil > now)) then
      lockouts.strike(entry, claim.lockout, claim.windowMs, claim.leaseMs and 0 or min(algorithm.lifetime(entry, claim), HORIZON_MS))
      if status == REFUSED and entry.lockout.lockedUntil > now then entry.status = LOCKING end
    end
    local willWait = status == WAITS and (admitted or not (refused or claim.dryRun))
    if admitted and cost > 0 and (status == FITS or status ~= WAITS and algorithm.endsAtOnce) then
      algorithm.spend(entry, claim, cost)
      if claim.hasTicket then lines.remove(entry, writer, cost) end
      entry.changed, entry.charged = true, entry.charged + cost
    elseif willWait and algorithm.holdsTickets and not claim.waited then
      lines.add(entry, cost)
      entry.changed = true
    end
    if claim.mayWait and standsInLine(claim, algorithm) then
      if admitted or claim.isOwnQueue and status == FITS then
        lines.remove(entry, writer, huge)
        entry.announces = entry.announces or not admitted
      elseif claim.isOwnQueue and willWait and not claim.demand then
        lines.stand(entry, cost, now + (claim.leaseMs and SLOT_PATIENCE_MS or 0), entry.waitMs)
        entry.changed = true
      end
    end
  end
end

-- What is left to do of a sync, given what the key's marks say has happened.
local function undone (sync, entry)
  local doubted, refunds, marks, last, isShared = {}, {}, entry.marks, entry.last, false
  for _, number in ipairs(sync.doubted) do doubted[number] = 'not run' end
  for at = 1, #marks, MARK do
    local id, number, madeAt, incarnation, charged = fromBytes('<c8ddI4d', marks, at)
    if id ~= writer then
      isShared = true
    elseif number > sync.after then
      entry.firstRun = { since = madeAt, incarnation = incarnation }
      return { type = 'renew', cut = charged }
    elseif doubted[number] then
      doubted[number], refunds[#refunds + 1] = 'run', charged > 0 and { at = madeAt, amount = charged, incarnation = incarnation } or nil
    end
  end
  for _, refund in ipairs(sync.refunds) do
    if doubted[refund.batch] ~= 'run' then refunds[#refunds + 1] = refund end
  end
  -- A window that the refunds empty was never open. Another process may have had one until it began.
  for _, refund in ipairs(last and refunds or {}) do
    local isInside = refund.at >= last.since and refund.at < last.since + last.windowMs
    if last.used > 0 and isInside and (refund.incarnation or last.incarnation) == last.incarnation then
      last.used = last.used - refund.amount
      if last.used <= 0 then last.endedAt = isShared and last.since or 0 end
    end
  end
  return setmetatable({ refunds = refunds, endedAt = last and last.endedAt }, { __index = sync })
end

local function adjust (claim, change, entry)
  local algorithm, kind, cut = claim.algorithm, change.type, change.cut or 0
  -- All but these may give quota back, or end a wait in another way.
  entry.changed, entry.announces = true, entry.announces or kind ~= 'charge' and kind ~= 'renew'
  -- A repeated sync only renews, but its mark must last as long as the first one's.
  entry.lastChange = change.cut and 'sync' or kind

  if kind == 'unblock' then entry.lockout = false end
  if change.durationMs then lockouts[kind](entry, now + change.durationMs) end
  if change.lockout and change.lockout.forgetAt > now then lockouts.merge(entry, change.lockout) end
  if change.durationMs or kind == 'unblock' or kind == 'merge' then
    entry.expiresAt = max(entry.expiresAt, entry.lockout and entry.lockout.forgetAt or 0)
    return false
  end

  local function advance () algorithm.advance(entry, claim, entry.lockout and entry.lockout.pausedUntil or 0) end

  local function refund (each)
    if each.incarnation and each.incarnation ~= entry.incarnation then return end
    local before, lockout = algorithm.remaining(entry, claim), entry.lockout
    algorithm.refund(entry, claim, each.amount, each.at or huge, each.syncedAt or 0)
    local madeRoom = algorithm.remaining(entry, claim) >= max(before + 1, claim.cost)
    if each.pardons and madeRoom and claim.lockout and lockout and lockout.earned and lockout.lockedUntil > now then
      lockouts.pardon(entry, claim.lockout)
    end
  end

  advance()
  local before = entry.used
  if claim.leaseMs then
    local own, releasing = algorithm.digest(entry, claim)
    algorithm.setLease(entry, claim, own - releasing)
  end
  if kind == 'leave' or kind == 'release' and not claim.leaseMs then
    lines.remove(entry, writer, change.amount or huge, true)
  elseif kind == 'charge' then
    algorithm.spend(entry, claim, change.amount)
    entry.charged = entry.charged + change.amount
  elseif kind == 'refund' then
    refund(change)
  elseif kind == 'sync' and not claim.leaseMs then
    for _, each in ipairs(change.refunds) do refund(each) end
    advance()
    if change.charges[1] then
      algorithm.backdate(entry, claim, change, function (amount, room)
        local added = min(amount, max(0, room) + change.overdraft)
        cut = cut + amount - added
        return added
      end)
    end
    if algorithm.holdsTickets then
      local missing = claim.held - lines.ticketsOf(entry)
      if missing > 0 then lines.add(entry, missing) else lines.remove(entry, writer, -missing, true) end
    end
    advance()
  end
  if algorithm.endsAtOnce and entry.used ~= before and not change.rollsBack then algorithm.noteAdjustment(entry, before) end
  -- What a sync had no room for goes in its mark, for a repeat, and in the reply.
  entry.charged, entry.cut = entry.charged + cut, cut
  return true
end

-- Leaves a status and `waitMs` on each entry. Gives whether it has advanced them.
return function (shape, entries)
  local claims, change = shape.claims, shape.change
  for i, claim in ipairs(claims) do
    local entry = entries[i]
    entry.status, entry.waitMs = FITS, 0
    -- A peek that does not know the pace gets the state as it is stored, but for a log's expired pairs.
    if not change and (claim.isLog or not claim.inferred) then entry.status, entry.waitMs = judge(entry, claim, claim.algorithm) end
  end
  if change then return adjust(claims[1], change.type == 'sync' and undone(change, entries[1]) or change, entries[1]) end
  if not shape.isPeek then acquire(claims, entries) end
  return true
end
