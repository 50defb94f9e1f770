-- The twin of token-bucket.ts. The entry has the fields of a `Bucket`, with `fullAt` as `detail` and `size` as `lastMax`.
local function missing (entry, claim)
  return entry.excused > 0 and floor((entry.used - entry.excused) * claim.windowMs + 0.5) / claim.windowMs or entry.used
end

local function timeToReach (level, used, entry, claim)
  if used <= level then return 0 end
  local fromSince = claim.stepped
    and ceil((used - level) / (level < 0 and min(claim.refill, claim.max) or claim.refill)) * claim.windowMs
    or ceil(floor((used - level) * claim.windowMs + 0.5) / claim.refill)
  return max(1, entry.since + fromSince - now)
end

local function wait (entry, claim, amount) return timeToReach(claim.max - amount, missing(entry, claim), entry, claim) end

-- Gives what is left of `used` after a span, and the part of that span which has brought tokens.
local function refilled (used, elapsedMs, claim)
  local windowMs, counted, fraction = claim.windowMs, max(0, elapsedMs), used % 1
  if claim.stepped then
    counted = counted - counted % windowMs
    return used - counted / windowMs * claim.refill, counted
  end
  -- As `drained` in drain.ts.
  return used - fraction + (floor(fraction * windowMs + 0.5) - counted * claim.refill) / windowMs, counted
end

local function spend (entry, _, amount)
  if entry.used < entry.newer then entry.olderFrom, entry.newerFrom, entry.newer = entry.newerFrom, entry.since, 0 end
  local used = entry.used + amount
  entry.used, entry.owed, entry.newer = used, used, entry.newer + amount
end

local function fill (entry, claim, at)
  entry.since, entry.detail, entry.olderFrom, entry.newerFrom = at, at, at, at
  entry.used, entry.lastMax, entry.excused, entry.newer, entry.owed = 0, claim.max, 0, 0, 0
end

return {
  advance = function (entry, claim)
    local used, counted = refilled(entry.used, now - entry.since, claim)
    if used <= 0 then return fill(entry, claim, now) end
    entry.since, entry.used = entry.since + counted, used
    local shrunkBy, excused = claim.max > 0 and entry.lastMax - claim.max or 0, entry.excused
    entry.excused = max(0, min(used, excused + min(shrunkBy, max(0, used - excused - claim.max))))
    entry.lastMax, entry.changed = entry.lastMax - shrunkBy, entry.changed or shrunkBy ~= 0
  end,

  remaining = function (entry, claim) return claim.max - ceil(missing(entry, claim)) end,

  wait = wait,

  startIn = wait,

  lifetime = function (entry, claim) return timeToReach(0, entry.used, entry, claim) end,

  spend = spend,

  refund = function (entry, claim, amount, spentAt)
    if spentAt < entry.olderFrom then return end
    if spentAt >= entry.newerFrom then entry.newer = max(0, entry.newer - amount) end
    local given = min(amount, entry.owed - entry.newer)
    entry.owed, entry.used = entry.owed - given, max(0, (refilled(entry.used - given, 0, claim)))
    entry.excused = min(entry.excused, entry.used)
  end,

  backdate = function (entry, claim, backlog, fit)
    local at, amount, ahead = unpack(backlog.charges[1])
    local left, counted = refilled(amount + ahead, entry.detail - at, claim)
    if left <= 0 then return end
    if entry.used == 0 then fill(entry, claim, at + counted) end
    entry.detail = 0
    spend(entry, claim, fit(min(amount, left), claim.max - missing(entry, claim)))
  end,

  summary = function (entry) return { entry.olderFrom, entry.newerFrom, exact(entry.excused) } end,

  digest = function (entry) return exact(entry.newer) end
}
