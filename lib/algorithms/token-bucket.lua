-- The twin of token-bucket.ts. `entry.detail` is when the bucket was last full.
local function timeToReach (level, entry, claim)
  if entry.used <= level then return 0 end
  local fromSince = claim.stepped
    and ceil((entry.used - level) / (level < 0 and min(claim.refill, claim.max) or claim.refill)) * claim.windowMs
    or ceil(floor((entry.used - level) * claim.windowMs + 0.5) / claim.refill)
  return max(1, entry.since + fromSince - now)
end

return {
  advance = function (entry, claim)
    local used, size, windowMs, counted = entry.used, entry.size, claim.windowMs, max(0, now - entry.since)
    if claim.max > 0 then
      if claim.max < size then used = min(used, claim.max + max(0, used - size)) end
      entry.size = claim.max
    end
    if claim.stepped then
      counted = counted - counted % windowMs
      used = used - counted / windowMs * claim.refill
    else
      -- As `drained` in drain.ts.
      local fraction = used % 1
      used = used - fraction + (floor(fraction * windowMs + 0.5) - counted * claim.refill) / windowMs
    end
    if used > 0 then
      entry.since, entry.used = entry.since + counted, used
    else
      entry.since, entry.used, entry.detail = now, 0, now
    end
  end,

  remaining = function (entry, claim) return claim.max - ceil(entry.used) end,

  wait = function (entry, claim, amount) return timeToReach(claim.max - amount, entry, claim) end,

  startIn = function (entry, claim) return timeToReach(claim.max - claim.cost, entry, claim) end,

  lifetime = function (entry, claim) return timeToReach(0, entry, claim) end,

  spend = function (entry, _, amount) entry.used = entry.used + amount end,

  refund = function (entry, _, amount, spentAt)
    if spentAt >= entry.detail then entry.used = max(0, entry.used - amount) end
  end,

  backdate = function (entry, claim, charges, fitting)
    local at, amount = unpack(charges[1])
    if entry.used == 0 then entry.since = at end
    entry.used, entry.detail = entry.used + fitting(amount, claim.max - entry.used), 0
  end
}
