-- The twin of token-bucket.ts. `entry.detail` is when the bucket was last full.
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

-- A low's level is text, since cjson would round a number.
local function withLow (lows, at, level)
  local kept, least, nearest = {}, huge
  for _, low in ipairs(lows or {}) do kept[#kept + 1] = level - low[2] > 0 and low or nil end
  kept[#kept + 1] = { at, asText(level) }
  if #kept <= MAX_LOWS then return kept end
  for index = 1, MAX_LOWS do
    local gap = kept[index + 1][2] - (index > 1 and kept[index - 1][2] or 0)
    if gap < least then least, nearest = gap, index end
  end
  table.remove(kept, nearest)
  return kept
end

return {
  advance = function (entry, claim)
    local used, counted = refilled(entry.used, now - entry.since, claim)
    if used > 0 then
      entry.since, entry.used = entry.since + counted, used
      if counted > 0 then entry.lows = withLow(entry.lows, entry.since, used) end
    else
      entry.since, entry.used, entry.detail, entry.lows = now, 0, now, nil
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

  spend = addToSum,

  refund = function (entry, claim, amount, spentAt)
    if spentAt < entry.detail then return end
    for _, low in ipairs(entry.lows or {}) do
      if low[1] > spentAt then amount, low[2] = min(amount, low[2]), asText(max(0, low[2] - amount)) end
    end
    entry.used = max(0, (refilled(entry.used - amount, 0, claim)))
    entry.excused = entry.excused and entry.used > 0 and min(entry.excused, entry.used)
  end,

  backdate = function (entry, claim, backlog, fit)
    local at, amount, ahead = unpack(backlog.charges[1])
    local left, counted = refilled(amount + ahead, entry.detail - at, claim)
    if left <= 0 then return end
    if entry.used == 0 then entry.since = at + counted end
    local added = fit(min(amount, left), claim.max - missing(entry, claim))
    entry.used, entry.detail = entry.used + added, 0
    for _, low in ipairs(entry.lows or {}) do low[2] = asText(low[2] + added) end
  end,

  summary = function (entry)
    local lows = entry.lows and cjson.encode(entry.lows):gsub('"', '')
    return (lows or entry.excused) and { asText(entry.excused or 0), lows }
  end
}
