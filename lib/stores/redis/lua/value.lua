-- Reads and writes a key's value, in format 2 (docs/format.md): a header, a log's pairs, the marks, and the rest as
-- JSON. Numbers are doubles, since Lua's text keeps only 14 digits.
local FORMAT, MARK, MARK_MS, MAX_MARKS = 162, 32, 75000, 512
-- A longer log is read and written in parts.
local FIRST_READ = 1500

local function get (...)
  local text = redis.pcall(...) or ''
  if type(text) == 'string' then return text end
  if not find(text.err, 'WRONGTYPE', 1, true) then error(text.err, 0) end
  return '?'
end

-- Gives the marks without those of ours that have been answered, and what they say of this batch.
local function sift (marks)
  local at, fault = find(marks, writer, 1, true), false
  while at do
    local number = fromBytes('<d', marks, at + 8)
    if number >= batch.number and fault ~= REPEAT then fault = number == batch.number and REPEAT or OVERTAKEN end
    if number <= batch.answered then marks = sub(marks, 1, at - 1) .. sub(marks, at + MARK) else at = at + MARK end
    at = at < #marks and find(marks, writer, at, true)
  end
  return marks, fault
end

-- What is left to do of a sync, given what the marks say has happened.
local function undone (sync, marks)
  local doubted, refunds = {}, {}
  for _, number in ipairs(sync.doubted) do doubted[number] = 'not run' end
  for at = 1, #marks, MARK do
    local id, number, madeAt, charged = fromBytes('<c8ddd', marks, at)
    if id == writer and number > sync.after then return { type = 'renew' } end
    if id == writer and doubted[number] then
      doubted[number], refunds[#refunds + 1] = 'run', charged > 0 and { at = madeAt, amount = charged } or nil
    end
  end
  for _, refund in ipairs(sync.refunds) do refunds[#refunds + 1] = doubted[refund.batch] ~= 'run' and refund or nil end
  return setmetatable({ refunds = refunds }, { __index = sync })
end

-- The keys that this call has written. Their marks hold this batch's, which shows no repeat.
local written = {}

local function read (entry, index, values, claim, change, isPeek)
  local key, isLog, kind = KEYS[index], claim.algorithm.isLog, change and change.type
  local stored = values[index] or isLog and get('GETRANGE', key, '0', FIRST_READ - 1) or get('GET', key)
  local format, expiresAt, since, used, detail, size, markBytes, restBytes = 0, 0, 0, 0, 0, 0, 0, 0
  values[index] = nil
  if stored ~= '' and string.byte(stored) ~= FORMAT then
    local isRead, converted = pcall(require('./format-1'), key, claim.name, isLog)
    stored = isRead and converted or '?'
  end
  if #stored >= HEADER then
    format, expiresAt, since, used, detail, size, markBytes, restBytes = fromBytes('<BdddddI4I4', stored)
  end

  -- `tail` holds the log's last pair, the marks and the rest. The marks begin after its byte `from`.
  local tail, from = stored, isLog and HEADER + PAIR * size or HEADER
  if isLog and #stored == FIRST_READ and #stored < from + markBytes + restBytes and size < 2 ^ 24 then
    tail, from = get('GETRANGE', key, from - PAIR, from + markBytes + restBytes - 1), PAIR
  end
  local marks, rest, fault = sub(tail, from + 1, from + markBytes), false, false
  if restBytes > 0 then
    local isJson, decoded = pcall(cjson.decode, sub(tail, from + markBytes + 1, from + markBytes + restBytes))
    rest = isJson and type(decoded) == 'table' and decoded
  end
  local isSound = stored == '' or format == FORMAT and #tail >= from + markBytes + restBytes and (rest or restBytes == 0)
  -- A reset needs nothing of the old value, and so heals a spoilt one.
  if not isSound then marks, fault = '', kind ~= 'reset' and UNREADABLE end
  local sync = kind == 'sync' and undone(change, marks)
  if marks ~= '' and not (isPeek or sync) then
    marks, fault = sift(marks)
    fault = not written[key] and fault
  end
  if expiresAt <= now or not isSound or kind == 'reset' and not fault then
    expiresAt, since, used, detail, size, rest = 0, 0, 0, 0, 0, false
    if kind == 'reset' and not fault then marks = '' end
  end

  -- With every field, so that the table never has to grow.
  entry = entry or {
    key = '', marks = '', fault = false, sync = false, expiresAt = 0, storedExpiry = 0, since = 0, used = 0, detail = 0, size = 0,
    lockout = false, line = false, leases = false, excused = false, changed = false, charged = 0, announces = false,
    lastChange = false, status = 0, waitMs = 0
  }
  entry.key, entry.marks, entry.fault, entry.sync, entry.expiresAt, entry.storedExpiry = key, marks, fault, sync, expiresAt, expiresAt
  entry.since, entry.used, entry.detail, entry.size = since, used, detail, size
  entry.lockout, entry.line, entry.leases, entry.excused, entry.lastChange = false, false, false, false, false
  entry.changed, entry.charged, entry.announces = false, 0, false
  if isLog then
    entry.stored, entry.firstEdit, entry.edits, entry.lastTime, entry.lastTotal = stored, size - 1, false, 0, 0
    if size > 0 then entry.lastTime, entry.lastTotal = fromBytes('<dd', tail, from - PAIR + 1) end
  elseif entry.stored then
    entry.stored = false
  end
  if rest then
    entry.lockout, entry.leases = rest.lockout and rest.lockout.forgetAt > now and rest.lockout or false, rest.leases or false
    entry.excused = tonumber(rest.excused) or false
    for _, ticket in ipairs(rest.line or {}) do
      if (ticket.expiresAt or huge) > now then
        entry.line = entry.line or {}
        entry.line[#entry.line + 1] = ticket
      end
    end
  end
  return entry
end

local function write (entry)
  local key, marks, expiresAt, line, detail, size = entry.key, entry.marks, entry.expiresAt, entry.line, entry.detail, entry.size
  written[key] = true
  -- This writer wakes its own waiters. A reset has emptied the line, so it cannot tell who else waits.
  if entry.lastChange == 'reset' or entry.announces and line and (#line > 1 or line[1].id ~= writer) then
    redis.pcall('PUBLISH', batch.channel, string.match(key, '{[^{]*$'))
  end
  -- To repeat one of these does no harm, so an empty key needs no mark of it.
  if expiresAt == 0 and (entry.lastChange == 'reset' or entry.lastChange == 'release') then return call('DEL', key) end

  -- The oldest marks are the first.
  while marks ~= '' and (#marks >= MARK * MAX_MARKS or fromBytes('<d', marks, 17) <= now - MARK_MS) do marks = sub(marks, MARK + 1) end
  local rest = (line or entry.lockout or entry.leases or entry.excused) and cjson.encode({
    line = line or nil, lockout = entry.lockout or nil, leases = entry.leases or nil,
    excused = entry.excused and string.format('%.17g', entry.excused) or nil
  }) or ''
  local log, offset = '', false
  if entry.stored and size > 0 then
    local from, to = HEADER + PAIR * detail, HEADER + PAIR * entry.firstEdit
    log = (entry.edits and table.concat(entry.edits, '', 1, size - 1 - entry.firstEdit) or '')
      .. toBytes('<dd', entry.lastTime, entry.lastTotal)
    -- All of a log is written if it is short, or once half of it has expired.
    if from >= to then
      log = sub(log, from - to + 1)
    elseif to <= #entry.stored or detail * 2 > size then
      log = (to <= #entry.stored and sub(entry.stored, from + 1, to) or call('GETRANGE', key, from, to - 1)) .. log
    else
      offset = to
    end
    if not offset then detail, size = 0, size - detail end
  end

  local header = toBytes('<BdddddI4I4', FORMAT, expiresAt, entry.since, entry.used, detail, size, #marks + MARK, #rest)
  local mark = toBytes('<c8ddd', writer, batch.number, now, entry.charged)
  -- The mark must last for as long as the client may send this batch again.
  local keptUntil = expiresAt > batch.deadline and expiresAt or batch.deadline
  if offset then
    call('SETRANGE', key, offset, log .. marks .. mark .. rest)
    call('SETRANGE', key, '0', header)
    call('PEXPIREAT', key, string.format('%d', keptUntil))
  elseif keptUntil == entry.storedExpiry then
    call('SET', key, header .. log .. marks .. mark .. rest, 'KEEPTTL')
  else
    -- Redis 6.0 has no PXAT. PX counts from no earlier than `now`, so the key lasts until its stored expiry.
    call('SET', key, header .. log .. marks .. mark .. rest, 'PX', string.format('%d', max(1, keptUntil - now)))
  end
end

return read, write
