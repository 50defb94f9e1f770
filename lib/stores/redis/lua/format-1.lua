-- Reads what releases before 0.2.0 stored, and gives the same value in format 2. It throws at anything else.
return function (key, claim)
  local stored = call('GET', key)
  local flag, expiresAt, since, used, detail, size = fromBytes('<Bddddd', stored)
  assert(flag == 160 or flag == 161)
  local tail, rest = sub(stored, 74), {}

  if #stored > 41 then
    -- A pause's end stands as negative strikes, and an earned lockout has half a millisecond on its length.
    local strikes, lengthMs, lockedUntil, forgetAt = fromBytes('<dddd', stored, 42)
    rest.lockout = {
      strikes = max(0, strikes), pausedUntil = max(0, -strikes), lengthMs = floor(lengthMs), earned = lengthMs % 1 > 0,
      lockedUntil = lockedUntil, forgetAt = forgetAt
    }
  end
  local body = claim.isLog and sub(tail, 1, PAIR * size) or ''
  -- For these, `size` was the last `max` or the peak.
  if claim.name == 'token-bucket' then body, size = toBytes(BUCKET, size, 0, 0, 0, 0, used), 0 end
  if claim.algorithm.endsAtOnce then body, size = toBytes('<d', size), 1 end
  for id, cost, leaseEnd in string.gmatch(claim.isLog and '' or tail, ',([^:]*):(%d+):?(%d*)') do
    if claim.leaseMs then
      -- Its owner cannot read format 2, so the lease needs no name of its own.
      body = body .. toBytes(LEASE, '(format)', tonumber(cost), tonumber(leaseEnd), 0, 0)
      size = #body / LEASE_BYTES
    else
      rest.line = rest.line or {}
      table.insert(rest.line, { id = id, cost = tonumber(cost), expiresAt = tonumber(leaseEnd) })
    end
  end

  local text = cjson.encode(rest)
  return toBytes(LAYOUT, FORMAT, expiresAt, since, used, detail, size, 0, #text, 0, 0) .. body .. text
end
