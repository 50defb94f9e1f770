-- The twin of sliding-counter.ts. `entry.detail` is the last window's count.
local function remaining (entry, claim)
  local windowMs = claim.windowMs
  return claim.max - entry.used - ceil(entry.detail * min(windowMs, entry.since + windowMs - now) / windowMs)
end

local function fadeTime (count, room, windowMs)
  return count <= room and 0 or windowMs - floor(room * windowMs / count)
end

return {
  advance = function (entry, claim)
    local since, used, windowMs = entry.since, entry.used, claim.windowMs
    if now < since + windowMs and used + entry.detail > 0 then return end
    local follows = now < since + 2 * windowMs and used > 0
    entry.since, entry.used, entry.detail = follows and since + windowMs or now, 0, follows and used or 0
  end,

  remaining = remaining,

  wait = function (entry, claim, amount)
    if amount <= remaining(entry, claim) then return 0 end
    local windows = ceil(max(0, amount - claim.max) / max(0.5, claim.max - 1))
    local room = max(0, claim.max - amount)
    local fitsAt = entry.used <= room
      and entry.since + fadeTime(entry.detail, room - entry.used, claim.windowMs)
      or entry.since + claim.windowMs + fadeTime(entry.used, room, claim.windowMs)
    return max(0, fitsAt - now) + windows * claim.windowMs
  end,

  lifetime = function (entry, claim)
    if entry.used > 0 then return entry.since + 2 * claim.windowMs - now end
    return entry.detail > 0 and entry.since + claim.windowMs - now or 0
  end,

  spend = addToSum,

  refund = function (entry, claim, amount, spentAt)
    local fromThis = spentAt >= entry.since and min(amount, entry.used) or 0
    entry.used = entry.used - fromThis
    if spentAt >= entry.since - claim.windowMs then entry.detail = max(0, entry.detail - (amount - fromThis)) end
  end,

  backdate = function (entry, claim, backlog, fit)
    local since = backlog.charges[2][1]
    if entry.detail == 0 and (entry.used == 0 or now < since + claim.windowMs) then entry.since = min(entry.since, since) end
    for _, charge in ipairs(backlog.charges) do
      local at = charge[1]
      local added = at < entry.since - claim.windowMs and 0 or fit(charge[2], remaining(entry, claim))
      if at >= entry.since then entry.used = entry.used + added else entry.detail = entry.detail + added end
    end
  end
}
