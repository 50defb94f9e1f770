-- The commonest step by far is a lone claim that simply fits, or the release of a slot. This makes it straight on the
-- stored bytes, in half the time of step.lua, and sets `isDone`. It breaks off at anything unusual.
repeat
  local key, kind, cost, limit, windowMs = KEYS[index], terms[1], terms[2], terms[3], terms[4]
  local stored = values[index] or kind == 'log' and redis.pcall('GETRANGE', key, '0', FIRST_READ_END) or redis.pcall('GET', key) or ''
  local storedExpiry, since, used, detail, size, markedUntil, incarnation, marks = 0, 0, 0, 0, 0, 0, 0, ''
  local isLeased, isBucket = kind == 'concurrency' or kind == 'release', kind == 'token-bucket'
  if stored ~= '' then
    if stored == true or stored.err or #stored < HEADER then break end
    values[index] = stored
    local format, markBytes, restBytes, fault
    format, storedExpiry, since, used, detail, size, markBytes, restBytes, markedUntil, incarnation = fromBytes(LAYOUT, stored)
    local tail, ending = stored, #stored
    local from = HEADER + (kind == 'log' and PAIR * size or isLeased and LEASE_BYTES * size or isBucket and BUCKET_BYTES or 0)
    if format ~= FORMAT or restBytes > 0 or from + markBytes ~= ending or markBytes % MARK > 0 or now < since then break end
    dofile('./marks')
    -- Others' marks may be due to go.
    if fault or marks ~= '' and (#marks >= MARK * MAX_MARKS or fromBytes('<d', marks, 17) <= now - MARK_MS) then break end
    if storedExpiry <= now then since, used, detail, size = 0, 0, 0, 0 end
  end
  if used == 0 and detail == 0 then incarnation = now % INCARNATIONS end

  local body, fits, expiresAt, digest, olderFrom, newerFrom = '', false, nil, nil, nil, nil
  dofile('./transition')
  if not fits or used > 2 ^ 50 or expiresAt > now + HORIZON_MS then break end
  if markedUntil <= deadline then markedUntil = deadline + 1 end
  local value = toBytes(
    VALUE, FORMAT, expiresAt, since, used, detail, size, #marks + MARK, 0, markedUntil, incarnation,
    body, marks, writer, number, now, incarnation, kind == 'release' and 0 or cost, ''
  )
  if expiresAt == storedExpiry and expiresAt >= markedUntil and #value == #stored then
    call('SETRANGE', key, '0', value)
  else
    local keptUntil = kind == 'fixed-window' and expiresAt + windowMs or expiresAt
    call('SET', key, value, 'PX', asText((keptUntil > markedUntil and keptUntil or markedUntil) - now))
  end

  local fraction = used % 1
  reply[replied + 1] = incarnation
  -- As ../decode.ts reads a bucket.
  if isBucket then
    reply[replied + 2] = terms[6] and since or floor(fraction * windowMs + 0.5)
    reply[replied + 3] = used - fraction
    reply[replied + 4] = olderFrom
    reply[replied + 5] = newerFrom
    replied = replied + 6
  else
    reply[replied + 2] = since
    reply[replied + 3] = fraction == 0 and used or asText(used)
    replied = replied + 4
  end
  reply[replied], values[index], isDone = digest or detail, true, true
  at = at + 2 + ((isLeased or kind == 'leaky-bucket') and OWNER_FIELDS or 0)
until true
