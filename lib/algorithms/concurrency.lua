-- The twin of concurrency.ts. `entry.leases` is a list, with this writer's first, or false.
-- Gives the lease's cost, and the part of it whose release has yet to reach the store.
local function leased (entry, claim)
  for _, lease in ipairs(entry.leases or {}) do
    if lease.id == writer then return lease.cost, max(0, min(lease.cost, claim.released - (lease.released or huge))) end
  end
  return 0, 0
end

local function staying (entry, claim, pending)
  local own, left = leased(entry, claim)
  return max(claim.held, min(own - left, claim.held + pending)), left
end

local function setLease (entry, claim, cost, left)
  local own = { id = writer, cost = cost, expiresAt = now + claim.leaseMs, released = claim.released - (left or 0) }
  entry.changed = entry.changed or cost + leased(entry, claim) > 0
  local leases, used = { cost > 0 and own or nil }, cost
  for _, lease in ipairs(entry.leases or {}) do
    if lease.id ~= writer and lease.expiresAt > now then leases[#leases + 1], used = lease, used + lease.cost end
  end
  entry.leases, entry.used = used > 0 and leases, used
end

return {
  setLease = setLease,
  staying = staying,

  advance = function (entry, claim)
    local own, left = staying(entry, claim, claim.pending - claim.cost)
    setLease(entry, claim, own + left, left)
  end,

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

  spend = function (entry, claim, amount)
    local own, left = leased(entry, claim)
    setLease(entry, claim, own + amount, left)
  end,

  digest = leased
}
