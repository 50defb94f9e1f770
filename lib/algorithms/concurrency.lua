-- The twin of concurrency.ts. `entry.leases` is a list, with this writer's first, or false.
local function leased (entry, claim)
  for _, lease in ipairs(entry.leases or {}) do
    if lease.id == writer then return lease.cost - max(0, claim.released - (lease.released or huge)) end
  end
  return 0
end

local function setLease (entry, claim, cost)
  local own = { id = writer, cost = cost, expiresAt = now + claim.leaseMs, released = claim.released }
  local leases, used = { cost > 0 and own or nil }, cost
  for _, lease in ipairs(entry.leases or {}) do
    if lease.id ~= writer and lease.expiresAt > now then leases[#leases + 1], used = lease, used + lease.cost end
  end
  entry.leases, entry.used, entry.changed = used > 0 and leases, used, entry.changed or cost > 0
end

return {
  setLease = setLease,

  advance = function (entry, claim) setLease(entry, claim, max(claim.held, leased(entry, claim))) end,

  wait = function (entry, claim, amount, reserved)
    if entry.used + amount > (claim.ceiling or claim.max) then return huge end
    if not claim.ceiling or amount == 0 then return 0 end
    local own = leased(entry, claim)
    return (own == 0 or own + amount - (reserved or 0) <= claim.max) and 0 or huge
  end,

  lifetime = function (entry)
    local longest = 0
    for _, lease in ipairs(entry.leases or {}) do longest = max(longest, lease.expiresAt - now) end
    return longest
  end,

  spend = function (entry, claim, amount) setLease(entry, claim, leased(entry, claim) + amount) end,

  digest = leased
}
