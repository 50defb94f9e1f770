-- The twin of concurrency.ts. `entry.leases` is a list, with this writer's first.
local function leased (entry, claim)
  for _, lease in ipairs(entry.leases) do
    -- The second is what `releasingOf` gives.
    if lease.id == writer and lease.serial == claim.serial then
      return lease.cost, max(0, claim.released - lease.released)
    end
  end
  return 0, 0
end

local function setLease (entry, claim, cost, releasing)
  local released = claim.released - (releasing or 0)
  local own = { id = writer, cost = cost, expiresAt = now + claim.leaseMs, serial = claim.serial, released = released }
  entry.changed = entry.changed or cost + leased(entry, claim) > 0
  local leases, used = { cost > 0 and own or nil }, cost
  for _, lease in ipairs(entry.leases) do
    if lease.id ~= writer and lease.expiresAt > now then leases[#leases + 1], used = lease, used + lease.cost end
  end
  entry.leases, entry.used = leases, used
end

return {
  setLease = setLease,

  advance = function (entry, claim)
    local own, releasing = leased(entry, claim)
    local kept = min(releasing, claim.unconfirmed)
    setLease(entry, claim, max(claim.held, min(own - releasing, claim.held + claim.pending - claim.cost)) + kept, kept)
  end,

  wait = function (entry, claim, amount, reserved)
    if entry.used + amount > (claim.ceiling or claim.max) then return huge end
    if not claim.ceiling or amount == 0 then return 0 end
    local own = leased(entry, claim)
    return (own == 0 or own + amount - (reserved or 0) <= claim.max) and 0 or huge
  end,

  lifetime = function (entry)
    local longest = 0
    for _, lease in ipairs(entry.leases) do longest = max(longest, lease.expiresAt - now) end
    return longest
  end,

  spend = function (entry, claim, amount)
    local own, releasing = leased(entry, claim)
    setLease(entry, claim, own + amount, releasing)
  end,

  digest = leased
}
