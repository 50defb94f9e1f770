-- For shortcut.lua: each algorithm's `advance`, `wait`, `spend` and `lifetime` in one, on bare numbers, for a key with no
-- lockout or line. It changes `since`, `used`, `detail` and `size`, and sets `body`, `expiresAt` and the reply's `digest`.
-- It sets `fits` unless the algorithm has more to do. `terms` is as `termsOf` in ../encode.ts writes it.
if kind == 'fixed-window' or kind == 'calendar-window' then
  -- A calendar's terms have the period in which the claim was made.
  local start, ending = terms[5] or now - windowMs + 1, terms[6]
  if used <= 0 or since < start then since, used = now, 0 end
  fits = cost <= limit - used and detail == 0 and (not ending or now >= start and now < ending)
  used, expiresAt = used + cost, ending or since + windowMs

elseif kind == 'sliding-counter' then
  -- `detail` is the last window's count.
  if now >= since + windowMs or used + detail <= 0 then
    local follows = now < since + 2 * windowMs and used > 0
    since, used, detail = follows and since + windowMs or now, 0, follows and used or 0
  end
  fits = cost <= limit - used - ceil(detail * (since + windowMs - now) / windowMs)
  used, expiresAt = used + cost, since + 2 * windowMs

elseif kind == 'log' then
  -- `detail` is the first live pair, and `size` the number of pairs.
  local segments, expired, lastTime, total = terms[5], now - windowMs, 0, 0
  if used > 0 then lastTime, total = fromBytes('<dd', stored, HEADER + PAIR * (size - 1) + 1) end
  if lastTime <= expired then since, used, total = now, 0, 0 end
  local stamp = segments and since + ceil(floor((now - since) * segments / windowMs) * windowMs / segments) or now
  if used > 0 then
    local headTime, headTotal = fromBytes('<dd', stored, HEADER + PAIR * detail + 1)
    while headTime <= expired do
      used, detail = total - headTotal, detail + 1
      headTime, headTotal = fromBytes('<dd', stored, HEADER + PAIR * detail + 1)
    end
    if stamp <= lastTime then stamp, size = lastTime, size - 1 end
    body = sub(stored, HEADER + PAIR * detail + 1, HEADER + PAIR * size)
  end
  body, used = body .. toBytes('<dd', stamp, total + cost), used + cost
  -- Past half of the limit, the reply needs a summary.
  fits, detail, size, digest, expiresAt = 2 * used <= limit and stamp <= now, 0, #body / PAIR, stamp, stamp + windowMs

elseif isBucket then
  -- `detail` is `fullAt`.
  local refill, isStepped, counted, fraction, lastMax, excused, newer = terms[5], terms[6], now - since, used % 1, limit, 0, 0
  if isStepped then counted = counted - counted % windowMs end
  used = isStepped and used - counted / windowMs * refill
    or used - fraction + (floor(fraction * windowMs + 0.5) - counted * refill) / windowMs
  if used > 0 then
    since, lastMax, excused, olderFrom, newerFrom, newer = since + counted, fromBytes(BUCKET, stored, HEADER + 1)
    if used < newer then olderFrom, newerFrom, newer = newerFrom, since, 0 end
  else
    since, used, detail, olderFrom, newerFrom = now, 0, now, now, now
  end
  -- A sync can leave fractions for which the reply has no place.
  fits = used <= limit - cost and excused == 0 and lastMax == limit and newer % 1 == 0 and not (isStepped and fraction > 0)
  used, digest = used + cost, newer + cost
  body = toBytes(BUCKET, limit, 0, olderFrom, newerFrom, digest, used)
  expiresAt = since + (isStepped and ceil(used / refill) * windowMs or ceil(floor(used * windowMs + 0.5) / refill))

elseif kind == 'leaky-bucket' then
  local backlog = floor(used * windowMs + 0.5) - (now - since) * limit
  fits, since, used = backlog < limit, now, (backlog > 0 and backlog / windowMs or 0) + cost
  expiresAt = now + ceil(floor(used * windowMs + 0.5) / limit)

elseif isLeased then
  -- `size` is the number of leases.
  local serial, held, released, unconfirmed, pending = unpack(steps, at + 2, at + 1 + OWNER_FIELDS)
  local own, releasing, leaseEnd = 0, 0, now + terms[5]
  used, expiresAt = 0, 0
  for from = HEADER + 1, HEADER + LEASE_BYTES * size, LEASE_BYTES do
    local id, leased, endsAt, leaseSerial, takenOff = fromBytes(LEASE, stored, from)
    if id ~= writer and endsAt > now then
      body, used, expiresAt = body .. sub(stored, from, from + LEASE_BYTES - 1), used + leased, max(expiresAt, endsAt)
    elseif id == writer and leaseSerial == serial then
      own, releasing = leased, max(0, released - takenOff)
    end
  end
  own = max(held, min(own - releasing, held + pending - cost))
  if kind ~= 'release' then
    local kept = min(releasing, unconfirmed)
    own, released = own + kept + cost, released - kept
  end
  if own > 0 then body, expiresAt = toBytes(LEASE, writer, own, leaseEnd, serial, released) .. body, max(expiresAt, leaseEnd) end
  used, size, digest = used + own, #body / LEASE_BYTES, own
  fits = kind == 'release' or used <= limit
end
