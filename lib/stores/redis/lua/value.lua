-- Reads and writes a key's value, in format 2 (docs/format.md): a header, a log's pairs, leases or other figures,
-- the marks, and the rest as JSON. Numbers are doubles, since Lua's text keeps only 14 digits.
local BLANK = ('\0'):rep(HEADER + BUCKET_BYTES)

local function read (index, claim, shape)
  local stored, isLog, kind = values[index], claim.isLog, shape.change and shape.change.type
  local isBucket = claim.name == 'token-bucket'
  local isWritten = stored == true
  if not stored or isWritten then
    stored = isLog and redis.pcall('GETRANGE', KEYS[index], '0', FIRST_READ_END) or redis.pcall('GET', KEYS[index]) or ''
    if type(stored) ~= 'string' then stored = find(stored.err, 'WRONGTYPE', 1, true) and '?' or error(stored.err, 0) end
  end
  if stored ~= '' and stored:byte() ~= FORMAT then
    local isRead, converted = pcall(require('./format-1'), KEYS[index], claim)
    stored = isRead and converted or '?'
  end
  local format, expiresAt, since, used, detail, size, markBytes, restBytes, markedUntil, incarnation =
    fromBytes(LAYOUT, #stored < HEADER and BLANK or stored)

  -- `tail` holds the log's last pair, the marks and the rest. The marks begin after its byte `from`.
  local tail, from = stored, HEADER + (isBucket and BUCKET_BYTES or size * (isLog and PAIR or claim.leaseMs and LEASE_BYTES or PEAK))
  if isLog and #stored == FIRST_READ and size < 2 ^ 24 then
    tail, from = call('GETRANGE', KEYS[index], from - PAIR, from + markBytes + restBytes - 1), PAIR
  end
  local isSound = stored == '' or format == FORMAT and #tail >= from + markBytes + restBytes and markBytes % MARK == 0
  local marks, fault, rest = '', nil, nil
  if restBytes > 0 then isSound, rest = pcall(cjson.decode, isSound and sub(tail, from + markBytes + 1, from + markBytes + restBytes)) end

  -- A sync reads the marks in its own way. A peek must not run twice either, or the replica would learn a charge that
  -- it is about to make again.
  local ending = isSound and from + markBytes or 0
  if kind == 'sync' or kind == 'merge' then marks = sub(tail, from + 1, ending) else dofile('./marks') end
  if isWritten then fault = nil end

  -- A reset heals a spoilt value. The marks stay to stop late copies, but their charges are gone, and so become 0.
  if kind == 'reset' and not fault then
    marks, expiresAt, since, used = marks:gsub('(' .. ('.'):rep(MARK - 8) .. ')........', '%1' .. toBytes('<d', 0)), 0, 0, 0
  elseif not isSound then fault, expiresAt = UNREADABLE, 0 end
  -- `endedAt` is as `lastEnd` in ../../backend/operations.ts.
  local windowMs = claim.inferred and used > 0 and expiresAt - since or claim.windowMs
  local last = claim.name == 'fixed-window'
    and { since = since, used = used, windowMs = windowMs, endedAt = since, incarnation = incarnation }
  if last and used > 0 and since + windowMs <= now then last.endedAt = since + windowMs end
  if expiresAt <= now then expiresAt, since, used, detail, size, rest = 0, 0, 0, 0, 0, nil end
  if used == 0 and detail == 0 then incarnation = now % INCARNATIONS end

  local entry = {
    marks = marks, markedUntil = isSound and markedUntil or 0, fault = fault, expiresAt = expiresAt, storedExpiry = expiresAt,
    since = since, used = used, detail = detail, size = size, incarnation = incarnation, charged = 0
  }
  if isLog then
    entry.key, entry.stored, entry.firstEdit, entry.lastTime, entry.lastTotal = KEYS[index], stored, size - 1, 0, 0
    if size > 0 then entry.lastTime, entry.lastTotal = fromBytes('<dd', tail, from - PAIR + 1) end
  elseif isBucket then
    entry.lastMax, entry.excused, entry.olderFrom, entry.newerFrom, entry.newer, entry.owed =
      fromBytes(BUCKET, expiresAt > 0 and stored or BLANK, HEADER + 1)
  elseif claim.leaseMs then
    entry.leases = {}
    for nth = 1, size do
      local lease = {}
      lease.id, lease.cost, lease.expiresAt, lease.serial, lease.released = fromBytes(LEASE, stored, HEADER + LEASE_BYTES * (nth - 1) + 1)
      entry.leases[nth] = lease
    end
  else
    entry.last, entry.peak = last, size > 0 and fromBytes('<d', stored, HEADER + 1) or 0
  end
  if rest then
    entry.carried = rest.carried
    entry.lockout = rest.lockout and rest.lockout.forgetAt > now and rest.lockout
    for _, ticket in ipairs(rest.line or {}) do
      if (ticket.expiresAt or huge) > now then
        entry.line = entry.line or {}
        table.insert(entry.line, ticket)
      end
    end
  end
  return entry
end

local function write (entry, index)
  local key, marks, expiresAt, detail, size = KEYS[index], entry.marks, entry.expiresAt, entry.detail, entry.size
  local line, lastChange, body, rest, offset = entry.line, entry.lastChange, '', '', nil
  values[index] = true
  -- This writer wakes its own waiters. A reset has emptied the line, so it cannot tell who else waits.
  if lastChange == 'reset' or line and entry.announces and (#line > 1 or line[1].id ~= writer) then
    redis.pcall('PUBLISH', batch.channel, string.match(key, '{[^{]*$'))
  end
  -- After a DEL, even a full Redis takes the marks. A probe needs none, and leaves no key behind.
  if expiresAt == 0 and lastChange == 'reset' and call('DEL', key) and number <= answered then return end

  -- The oldest marks are the first. Of too many, ours goes, so that one busy writer does not push out the others'.
  while marks ~= '' and not batch.keepsMarks and fromBytes('<d', marks, 17) <= now - MARK_MS do marks = sub(marks, MARK + 1) end
  if #marks >= MARK * MAX_MARKS then
    local at = find(marks, writer, 1, true) or 1
    marks = sub(marks, 1, at - 1) .. sub(marks, at + MARK)
  end
  if line or entry.lockout or entry.carried then
    rest = cjson.encode({ line = line or nil, lockout = entry.lockout or nil, carried = entry.carried })
  end
  if entry.leases then
    size = #entry.leases
    for _, lease in ipairs(entry.leases) do
      body = body .. toBytes(LEASE, lease.id, lease.cost, lease.expiresAt, lease.serial, lease.released)
    end
  end
  if entry.peak then
    size = detail > 0 and entry.peak > 0 and 1 or 0
    body = toBytes('<d', entry.peak):rep(size)
  end
  if entry.owed then body = toBytes(BUCKET, entry.lastMax, entry.excused, entry.olderFrom, entry.newerFrom, entry.newer, entry.owed) end
  if entry.stored and size > 0 then
    local from, to = HEADER + PAIR * detail, HEADER + PAIR * entry.firstEdit
    body = (entry.edits and table.concat(entry.edits, '', 1, size - 1 - entry.firstEdit) or '')
      .. toBytes('<dd', entry.lastTime, entry.lastTotal)
    -- All of a log is written if it is short, or once half of it has expired.
    if from >= to then
      body = sub(body, from - to + 1)
    elseif to <= #entry.stored or detail * 2 > size then
      body = (to <= #entry.stored and sub(entry.stored, from + 1, to) or call('GETRANGE', key, from, to - 1)) .. body
    else
      offset = to
    end
    if not offset then detail, size = 0, size - detail end
  end

  local last = entry.last
  local since = last and entry.used == 0 and last.endedAt or entry.since
  -- Even an empty key keeps its marks for as long as a copy of any writer's batch could run.
  -- Only its mark can tell that a refund has been made, so that outlives the last charge.
  local isRefunded = expiresAt == 0 and (lastChange == 'refund' or lastChange == 'sync')
  local markedUntil = max(entry.markedUntil, deadline + 1, isRefunded and now + MARK_MS or 0)
  local value = toBytes(
    VALUE, FORMAT, expiresAt, since, entry.used, detail, size, #marks + MARK, #rest, markedUntil, entry.incarnation,
    body, marks, writer, number, max(now, entry.lastTime or entry.since), entry.incarnation, entry.charged, rest
  )
  local keptUntil = max(expiresAt, markedUntil, last and since + 2 * last.windowMs or 0)
  if offset then
    call('SETRANGE', key, offset, sub(value, HEADER + 1))
    call('SETRANGE', key, '0', sub(value, 1, HEADER))
    call('PEXPIREAT', key, asText(keptUntil))
  elseif keptUntil == entry.storedExpiry then
    call('SET', key, value, 'KEEPTTL')
  else
    -- Redis 6.0 has no PXAT. PX counts from no earlier than `now`, so the key lasts until its stored expiry.
    call('SET', key, value, 'PX', asText(keptUntil - now))
  end
end

return read, write
