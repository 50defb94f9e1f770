-- The twin of fixed-window.ts and calendar-window.ts. Lua knows no time zones, so a calendar's claim brings the
-- boundaries of the periods near the present, and Redis's clock picks.
local function windowEnd (since, claim)
  local boundaries = claim.boundaries
  if not boundaries then return since + claim.windowMs end
  local i = 2
  while i < #boundaries and max(now, since) >= boundaries[i] do i = i + 1 end
  return since < boundaries[i - 1] and boundaries[i - 1] or boundaries[i]
end

return {
  endsAtOnce = true,

  advance = function (entry, claim)
    if entry.used <= 0 or now >= windowEnd(entry.since, claim) then
      entry.since, entry.used, entry.detail, entry.size = now, 0, 0, 0
    end
  end,

  -- After an adjustment, `detail` is the count that it left, and `size` the peak of the requests before it.
  summary = function (entry) return entry.detail > 0 and { string.format('%.17g', entry.size) } end,

  remaining = function (entry, claim) return claim.max - entry.used end,

  wait = function (entry, claim, amount)
    local left = claim.max - entry.used
    if amount <= left then return 0 end
    return windowEnd(entry.since, claim) - now + max(0, ceil((amount - max(0, left)) / claim.max) - 1) * claim.windowMs
  end,

  lifetime = function (entry, claim) return entry.used > 0 and windowEnd(entry.since, claim) - now or 0 end,

  spend = function (entry, _, amount) entry.used = entry.used + amount end,

  refund = function (entry, _, amount, spentAt)
    if spentAt >= entry.since then entry.used = max(0, entry.used - amount) end
  end,

  backdate = function (entry, claim, backlog, fit)
    local at, amount = unpack(backlog.charges[1])
    local used = entry.used
    local added = fit(amount, now < windowEnd(at, claim) and claim.max - used)
    entry.used = used + added
    local mayMove = entry.size == 0 and entry.detail == used and entry.used >= claim.max
    if backlog.isAlone then mayMove = used == 0 end
    if added > 0 and mayMove then entry.since = min(entry.since, at) end
  end
}
