-- The twin of leaky-bucket.ts.
local NO_SHOW_MS, CATCH_UP_MS, ROUNDING_MS = 1000, 100, 1
local lines = require('./line')

local function rate (claim) return claim.max > 0 and claim.max or 1 end

local function waiting (entry) return lines.costOf(entry.line) end

local function drainTime (ahead, entry, claim)
  local backlog = max(0, floor(entry.used * claim.windowMs + 0.5))
  return entry.since - now + (backlog + ahead * claim.windowMs) / rate(claim)
end

local function undrained (amount, since, claim)
  return max(0, amount - max(0, now - since) * rate(claim) / claim.windowMs)
end

local function wait (entry, claim)
  if claim.cost == 0 then return 0 end
  local own = claim.hasTicket and lines.indexOf(entry.line, writer)
  local ahead = not claim.waited and waiting(entry) or own and lines.costOf(entry.line, 1, own - 1) or 0
  return max(ahead > 0 and 1 or 0, floor(drainTime(ahead, entry, claim)))
end

return {
  holdsTickets = true,

  advance = function (entry, claim, pausedUntil)
    local since, perWindow, windowMs = max(now, pausedUntil), rate(claim), claim.windowMs
    local backlog = floor(entry.used * windowMs + 0.5) - max(0, since - entry.since) * perWindow
    if since > now then backlog = max(0, backlog) end
    while entry.line and backlog < -NO_SHOW_MS * perWindow and entry.line[1].id ~= writer do
      local missed = min(entry.line[1].cost, ceil((-NO_SHOW_MS * perWindow - backlog) / windowMs))
      lines.remove(entry, entry.line[1].id, missed)
      backlog = backlog + missed * windowMs
    end
    entry.since, entry.used = since, (entry.line or backlog > 0) and backlog / windowMs or 0
  end,

  remaining = function (entry, claim)
    return min(claim.max, claim.capacity - waiting(entry) + (not entry.line and drainTime(0, entry, claim) < 1 and 1 or 0))
  end,

  wait = wait,

  waitForRoom = function (entry, claim)
    local excess = waiting(entry) + claim.cost - claim.capacity
    if excess <= 0 or claim.waited then return 0 end
    return max(1, claim.cost > claim.capacity and wait(entry, claim) or floor(drainTime(excess - 1, entry, claim)))
  end,

  startIn = function (entry, claim) return floor(drainTime(0, entry, claim)) end,

  lifetime = function (entry, claim) return ceil(drainTime(waiting(entry), entry, claim)) end,

  spend = function (entry, claim, amount)
    local perMs = rate(claim) / claim.windowMs
    entry.used = (entry.used < -CATCH_UP_MS * perMs and -ROUNDING_MS * perMs or entry.used) + amount
  end,

  refund = function (entry, claim, amount, spentAt)
    if entry.used > 0 then entry.used = max(0, entry.used - undrained(amount, spentAt, claim)) end
  end,

  backdate = function (entry, claim, sync, fit)
    local backlog, at, amount, ahead = max(0, entry.used), unpack(sync.charges[1])
    entry.used = backlog + fit(min(amount, undrained(amount + ahead, at, claim)), max(claim.max, claim.capacity) - backlog)
  end,

  digest = waiting
}
