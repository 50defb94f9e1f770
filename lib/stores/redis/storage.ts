/** Format 1, which docs/redis.md describes. Numbers are stored as doubles, since Lua's text keeps only 14 digits. */
export const LAYOUT = {
  /** The first byte. `watched` asks whoever gives quota back to announce it. */
  plain: 160,
  watched: 161,
  usedAt: 17,
  usageBytes: 41,
  /** The usage and the lockout, ahead of a tail. */
  headerBytes: 73,
  pairBytes: 16
}

/** A journal of up to this many pairs is read and written whole. */
const SHORT_JOURNAL = 16

/** How the script keeps a usage in one Redis string. `a`, `b` and `tail` belong to the algorithm. */
export const storageLua = `
local PLAIN, WATCHED = ${LAYOUT.plain}, ${LAYOUT.watched}
local USAGE_BYTES, HEADER, PAIR = ${LAYOUT.usageBytes}, ${LAYOUT.headerBytes}, ${LAYOUT.pairBytes}

-- Redis would print a number as a float, which is slow.
local function text (integer) return string.format('%d', integer) end

local function clear (usage)
  usage.since, usage.used, usage.a, usage.b, usage.tail, usage.edits, usage.firstEdit = 0, 0, 0, 0, '', false, false
end

-- With every field, so that the table never has to grow.
local function newUsage ()
  return {
    key = '', stored = '', storedExpiry = 0, mark = PLAIN, lockout = false, status = 0, retryAfterMs = 0,
    since = 0, used = 0, a = 0, b = 0, tail = '', edits = false, firstEdit = false
  }
end

local function newLockout () return { strikes = 0, lengthMs = 0, lockedUntil = 0, forgetAt = 0 } end

local function read (usage, key, journal)
  local stored = journal and call('GETRANGE', key, '0', '${LAYOUT.headerBytes + SHORT_JOURNAL * LAYOUT.pairBytes - 1}') or call('GET', key) or ''
  usage.key, usage.stored, usage.lockout = key, stored, false
  if journal then usage.edits, usage.firstEdit = false, false end

  if stored ~= '' then
    local mark, expiresAt, since, used, a, b = fromBytes('<Bddddd', stored)
    if mark ~= PLAIN and mark ~= WATCHED then error('not format 1') end
    if expiresAt > now then
      usage.mark, usage.storedExpiry, usage.since, usage.used, usage.a, usage.b, usage.tail = mark, expiresAt, since, used, a, b, ''
      if #stored == USAGE_BYTES then return end
      local strikes, lengthMs, lockedUntil, forgetAt = fromBytes('<dddd', stored, USAGE_BYTES + 1)
      if forgetAt > now then usage.lockout = { strikes = strikes, lengthMs = lengthMs, lockedUntil = lockedUntil, forgetAt = forgetAt } end
      if not journal then usage.tail = string.sub(stored, HEADER + 1) end
      return
    end
  end
  usage.mark, usage.storedExpiry, usage.since, usage.used, usage.a, usage.b, usage.tail = PLAIN, 0, 0, 0, 0, 0, ''
end

local function header (usage, expiresAt, hasTail)
  local short, lockout = toBytes('<Bddddd', usage.mark, expiresAt, usage.since, usage.used, usage.a, usage.b), usage.lockout
  if lockout then return short .. toBytes('<dddd', lockout.strikes, lockout.lengthMs, lockout.lockedUntil, lockout.forgetAt) end
  return hasTail and short .. '${'\\0'.repeat(LAYOUT.headerBytes - LAYOUT.usageBytes)}' or short
end

-- Writes only the edited pairs of a long journal. Gives the live pairs instead where the whole is to be
-- written: when it is short, or when half of it has expired.
local function saveJournal (usage, expiresAt)
  local key, stored, head, size = usage.key, usage.stored, usage.a, usage.b
  local firstEdit, edited = min(usage.firstEdit or size, size), {}
  for index = firstEdit, size - 1 do edited[#edited + 1] = toBytes('<dd', unpack(usage.edits[index])) end
  edited = #edited == 1 and edited[1] or table.concat(edited)

  local from, to = HEADER + PAIR * head, HEADER + PAIR * firstEdit
  if to <= #stored or firstEdit == 0 or head * 2 > size then
    usage.a, usage.b = 0, size - head
    if from >= to then return edited end
    return (to <= #stored and string.sub(stored, from + 1, to) or call('GETRANGE', key, text(from), text(to - 1))) .. edited
  end
  call('SETRANGE', key, text(to), edited)
  call('SETRANGE', key, '0', header(usage, expiresAt, true))
  if expiresAt ~= usage.storedExpiry then call('PEXPIREAT', key, text(expiresAt)) end
end

local function write (usage, expiresAt)
  if expiresAt <= now then return call('DEL', usage.key) end
  local tail = usage.tail
  if usage.b > 0 then tail = saveJournal(usage, expiresAt) end
  if not tail then return end
  local value = header(usage, expiresAt, tail ~= '') .. tail
  if expiresAt == usage.storedExpiry then return call('SET', usage.key, value, 'KEEPTTL') end
  call('SET', usage.key, value, 'PXAT', text(expiresAt))
end`
