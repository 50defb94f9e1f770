/** Format 1, which docs/format.md describes. Numbers are stored as doubles, since Lua's text keeps only 14 digits. */
export const LAYOUT = {
  /** The values of the flag in the first byte. `watched` asks whoever gives quota back to announce it. */
  plain: 160,
  watched: 161,
  /** The offsets of `since`, and of the time at which the lockout is forgotten. */
  sinceAt: 9,
  forgetAt: 65,
  usageBytes: 41,
  /** The usage and the lockout, ahead of a tail. */
  headerBytes: 73,
  pairBytes: 16
}

/** A journal that is shorter than this is read and written whole. */
export const JOURNAL_READ = LAYOUT.headerBytes + 64 * LAYOUT.pairBytes

/** The text of a Lua string that stands where a key with a tail has no lockout. */
export const NO_LOCKOUT = '\\0'.repeat(LAYOUT.headerBytes - LAYOUT.usageBytes)

/** How the script keeps a usage in one Redis string. `a`, `b` and `tail` belong to the algorithm. */
export const storageLua = `
local PLAIN, WATCHED = ${LAYOUT.plain}, ${LAYOUT.watched}
local USAGE_BYTES, HEADER, PAIR = ${LAYOUT.usageBytes}, ${LAYOUT.headerBytes}, ${LAYOUT.pairBytes}

-- Redis would print a number as a float, which is slow.
local function text (integer) return format('%d', integer) end

-- 'isInCommand' stays true if the command fails, which tells the server's errors from those of a spoilt value.
local isInCommand = false
local function callServer (...)
  isInCommand = true
  local answer = call(...)
  isInCommand = false
  return answer
end

local function clear (usage)
  usage.since, usage.used, usage.a, usage.b, usage.tail = 0, 0, 0, 0, ''
  usage.firstEdit, usage.lastTime, usage.owner = false, false, false
end

-- With every field, so that the table never has to grow.
local function newUsage ()
  return {
    key = '', stored = '', storedExpiry = 0, expiresAt = 0, flag = PLAIN, lockout = false, changed = false,
    status = 0, waitMs = 0, since = 0, used = 0, a = 0, b = 0, tail = '', owner = false, own = 0, finish = false,
    firstEdit = false, edits = '', lastTime = false, lastTotal = 0
  }
end

local function newLockout () return { strikes = 0, lengthMs = 0, lockedUntil = 0, forgetAt = 0, pausedUntil = 0 } end

local function empty (usage)
  usage.flag, usage.expiresAt, usage.lockout = PLAIN, 0, false
  clear(usage)
end

-- Format 1 has no fields for these two: a pause's end is stored as negative strikes, and 'earned' as half a
-- millisecond on the length.
local function readLockout (stored)
  local strikes, lengthMs, lockedUntil, forgetAt = fromBytes('<dddd', stored, USAGE_BYTES + 1)
  return forgetAt > now and {
    strikes = max(0, strikes), pausedUntil = max(0, -strikes), lengthMs = floor(lengthMs), earned = lengthMs % 1 > 0,
    lockedUntil = lockedUntil, forgetAt = forgetAt
  }
end

local function lockoutBytes (record)
  local strikes = record.pausedUntil > now and -record.pausedUntil or record.strikes
  return toBytes('<dddd', strikes, record.lengthMs + (record.earned and 0.5 or 0), record.lockedUntil, record.forgetAt)
end

local function read (usage, index, journal)
  local key = keys[index]
  local stored = values[index]
    or journal and callServer('GETRANGE', key, '0', '${JOURNAL_READ - 1}')
    or callServer('GET', key) or ''
  usage.key, usage.stored, usage.storedExpiry = key, stored, 0
  if stored == '' then return empty(usage) end

  local flag, expiresAt, since, used, a, b = fromBytes('<Bddddd', stored)
  if flag ~= PLAIN and flag ~= WATCHED then error('it is not in format 1', 0) end
  if expiresAt <= now then return empty(usage) end
  usage.flag, usage.storedExpiry, usage.expiresAt = flag, expiresAt, expiresAt
  usage.since, usage.used, usage.a, usage.b = since, used, a, b
  usage.tail, usage.lockout, usage.firstEdit, usage.lastTime, usage.owner = '', false, false, false, false
  if #stored == USAGE_BYTES then return end
  usage.lockout = readLockout(stored)
  if not journal then usage.tail = sub(stored, HEADER + 1) end
end

local function header (usage, hasTail)
  local short = toBytes('<Bddddd', usage.flag, usage.expiresAt, usage.since, usage.used, usage.a, usage.b)
  if usage.lockout then return short .. lockoutBytes(usage.lockout) end
  return hasTail and short .. '${NO_LOCKOUT}' or short
end

-- Writes only the edited pairs of a long journal. Gives the live pairs instead where the whole is to be
-- written: when it is short, or when half of it has expired.
local function writeJournal (usage)
  local key, stored, head, size = usage.key, usage.stored, usage.a, usage.b
  local firstEdit = usage.firstEdit or size
  local edited = firstEdit < size and usage.edits .. toBytes('<dd', usage.lastTime, usage.lastTotal) or ''

  local from, to = HEADER + PAIR * head, HEADER + PAIR * firstEdit
  if to <= #stored or from >= to or head * 2 > size then
    usage.a, usage.b = 0, size - head
    if from >= to then return sub(edited, from - to + 1) end
    return (to <= #stored and sub(stored, from + 1, to) or call('GETRANGE', key, text(from), text(to - 1))) .. edited
  end
  call('SETRANGE', key, text(to), edited)
  call('SETRANGE', key, '0', header(usage, true))
  if usage.expiresAt ~= usage.storedExpiry then call('PEXPIREAT', key, text(usage.expiresAt)) end
end

local function write (usage)
  if usage.expiresAt <= now then return call('DEL', usage.key) end
  if usage.owner then usage.finish(usage) end
  local tail = usage.tail
  if usage.b > 0 then tail = writeJournal(usage) end
  if not tail then return end
  local value = header(usage, tail ~= '') .. tail
  if usage.expiresAt == usage.storedExpiry then return call('SET', usage.key, value, 'KEEPTTL') end
  -- Redis 6.0 has no PXAT. PX counts from no earlier than 'now', so the key lasts until its stored expiry.
  call('SET', usage.key, value, 'PX', text(ceil(usage.expiresAt - now)))
end`
