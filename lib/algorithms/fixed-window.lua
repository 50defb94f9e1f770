-- The twin of fixed-window.ts and calendar-window.ts. Lua knows no time zones, so a calendar's claim brings the
-- boundaries of the periods near the present, and Redis's clock picks.
local function windowEnd (since, claim)
  local boundaries = claim.boundaries
  if not boundaries then return since + claim.windowMs end
  local i = 2
  while i < #boundaries and max(now, since) >= boundaries[i] do i = i + 1 end
  return since < boundaries[i - 1] and boundaries[i - 1] or boundaries[i]
end

-- After an adjustment, `detail` is the count that it left, and `peak` that of the requests before it.
local function noteAdjustment (entry, before)
  entry.detail, entry.peak = entry.used, before > entry.detail and max(entry.peak, before) or entry.peak
end

local function partsOf (entry)
  local parts = { { entry.since, entry.used }, unpack(entry.carried or {}) }
  for i = 2, #parts do parts[1][2] = parts[1][2] - parts[i][2] end
  return parts
end

local function giveBack (entry, amountOf)
  local carried, used = {}, 0
  for i, part in ipairs(partsOf(entry)) do
    part[2] = part[2] - amountOf(unpack(part))
    carried[#carried + 1], used = i > 1 and part[2] > 0 and part or nil, used + part[2]
  end
  entry.carried, entry.used = carried[1] and carried, used
end

return {
  endsAtOnce = true,
  noteAdjustment = noteAdjustment,

  advance = function (entry, claim)
    local before = entry.used
    if entry.carried then giveBack(entry, function (since, charged) return now < windowEnd(since, claim) and 0 or charged end) end
    if entry.used < before then noteAdjustment(entry, before) end
    if entry.used <= 0 or now >= windowEnd(entry.since, claim) then
      entry.since, entry.used, entry.detail, entry.peak = now, 0, 0, 0
    end
  end,

  summary = function (entry)
    return entry.detail > 0 and { exact(entry.peak), entry.carried and cjson.encode(entry.carried) }
  end,

  remaining = maxLessUsed,

  wait = function (entry, claim, amount)
    local left = claim.max
    if amount <= left - entry.used then return 0 end
    for _, part in ipairs(partsOf(entry)) do
      left = left - part[2]
      if left < amount then
        return windowEnd(part[1], claim) - now + max(0, ceil((amount - max(0, left)) / claim.max) - 1) * claim.windowMs
      end
    end
  end,

  lifetime = function (entry, claim) return entry.used > 0 and windowEnd(entry.since, claim) - now or 0 end,

  spend = addToSum,

  refund = function (entry, claim, amount, spentAt, syncedAt)
    for _, takesAny in ipairs { false, spentAt >= entry.since or syncedAt >= entry.since and now < windowEnd(spentAt, claim) } do
      giveBack(entry, function (since, charged)
        local taken = (takesAny or spentAt == since) and min(amount, charged) or 0
        amount = amount - taken
        return taken
      end)
    end
  end,

  backdate = function (entry, claim, backlog, fit)
    local before, at, amount = entry.used, unpack(backlog.charges[1])
    if now >= windowEnd(at, claim) then return end
    if before == 0 and (backlog.endedAt or 0) <= at then entry.since = min(entry.since, at) end
    local added = fit(amount, claim.max - before)
    entry.used = before + added
    if added == 0 or at >= entry.since then return end
    entry.carried = { { at, added }, unpack(entry.carried or {}) }
    table.sort(entry.carried, function (one, other) return one[1] > other[1] end)
    noteAdjustment(entry, before)
  end
}
