-- The twin of token-bucket.ts. `entry.detail` is when the bucket was last full. `entry.generations` lists `olderFrom`,
-- `newerFrom`, `newer` and `owed`, the last two as text, since cjson would round them.
local function missing (entry, claim)
  return entry.excused and floor((entry.used - entry.excused) * claim.windowMs + 0.5) / claim.windowMs or entry.used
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
  local olderFrom, newerFrom, newer = unpack(entry.generations)
  if entry.used - newer < 0 then olderFrom, newerFrom, newer = newerFrom, entry.since, 0 end
  entry.used = entry.used + amount
  entry.generations = { olderFrom, newerFrom, asText(newer + amount), asText(entry.used) }
end

return {
  advance = function (entry, claim)
    local used, counted = refilled(entry.used, now - entry.since, claim)
    if used > 0 then
      entry.since, entry.used = entry.since + counted, used
    else
      entry.since, entry.used, entry.detail, entry.size, entry.generations = now, 0, now, claim.max, { now, now, 0, 0 }
    end
    local size, excused = claim.max > 0 and claim.max or entry.size, entry.excused
    if size < entry.size or excused then
      excused = min(used, (excused or 0) + min(entry.size - size, max(0, used - (excused or 0) - size)))
      entry.excused = excused > 0 and excused
    end
    if size ~= entry.size then entry.size, entry.changed = size, entry.changed or used > 0 end
  end,

  remaining = function (entry, claim) return claim.max - ceil(missing(entry, claim)) end,

  wait = wait,

  startIn = function (entry, claim) return wait(entry, claim, claim.cost) end,

  lifetime = function (entry, claim) return timeToReach(0, entry.used, entry, claim) end,

  spend = spend,

  refund = function (entry, claim, amount, spentAt)
    local olderFrom, newerFrom, newer, owed = unpack(entry.generations)
    if spentAt < olderFrom then return end
    if spentAt >= newerFrom then newer = max(0, newer - amount) end
    local given = min(amount, owed - newer)
    entry.generations = { olderFrom, newerFrom, asText(newer), asText(owed - given) }
    entry.used = max(0, (refilled(entry.used - given, 0, claim)))
    entry.excused = entry.excused and min(entry.excused, entry.used)
  end,

  backdate = function (entry, claim, backlog, fit)
    local at, amount, ahead = unpack(backlog.charges[1])
    local left, counted = refilled(amount + ahead, entry.detail - at, claim)
    if left <= 0 then return end
    if entry.used == 0 then entry.since, entry.generations = at + counted, { at + counted, at + counted, 0 } end
    entry.detail = 0
    spend(entry, claim, fit(min(amount, left), claim.max - missing(entry, claim)))
  end,

  summary = function (entry)
    return { entry.firstRunAt or 0, asText(entry.excused or 0), unpack(entry.generations or {}) }
  end
}
