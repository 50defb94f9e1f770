/**
 * How the script keeps a usage in one Redis string: format 1, which docs/redis.md describes. Numbers are
 * stored as doubles, since Lua's text keeps only 14 digits. `a`, `b` and `tail` belong to the algorithm.
 */
export const storageLua = `
local PLAIN, WATCHED = 160, 161
local USAGE, LOCKOUT = '<Bddddd', '<dddd'
local USAGE_BYTES, HEADER, PAIR = 41, 73, 16
local JOURNAL_READ_AHEAD = HEADER + 16 * PAIR

local function clear (usage)
  usage.since, usage.used, usage.a, usage.b, usage.tail, usage.edits, usage.firstEdit = 0, 0, 0, 0, '', false, false
end

local function read (usage)
  local journal = usage.rule.algorithm.journal
  local stored = journal and redis.call('GETRANGE', usage.key, 0, JOURNAL_READ_AHEAD - 1) or redis.call('GET', usage.key) or ''
  clear(usage)
  usage.stored, usage.storedExpiry, usage.watched = stored, 0, false
  usage.strikes, usage.lengthMs, usage.lockedUntil, usage.forgetAt = 0, 0, 0, 0
  if stored == '' then return end

  local mark, expiresAt, since, used, a, b = struct.unpack(USAGE, stored)
  assert(mark == PLAIN or mark == WATCHED)
  if expiresAt <= now then return end
  usage.storedExpiry, usage.watched, usage.since, usage.used, usage.a, usage.b = expiresAt, mark == WATCHED, since, used, a, b
  if #stored == USAGE_BYTES then return end

  local strikes, lengthMs, lockedUntil, forgetAt = struct.unpack(LOCKOUT, stored, USAGE_BYTES + 1)
  if forgetAt > now then usage.strikes, usage.lengthMs, usage.lockedUntil, usage.forgetAt = strikes, lengthMs, lockedUntil, forgetAt end
  if not journal then usage.tail = string.sub(stored, HEADER + 1) end
end

local function expireIn (usage, lifetimeMs)
  if lifetimeMs <= 0 then clear(usage) end
  usage.expiresAt = max(now + lifetimeMs, usage.forgetAt)
end

local function header (usage)
  local short = struct.pack(USAGE, usage.watched and WATCHED or PLAIN, usage.expiresAt, usage.since, usage.used, usage.a, usage.b)
  if usage.forgetAt == 0 and usage.b == 0 and usage.tail == '' then return short end
  return short .. struct.pack(LOCKOUT, usage.strikes, usage.lengthMs, usage.lockedUntil, usage.forgetAt)
end

-- Writes only the edited pairs of a long journal. Gives the live pairs instead where the whole is to be
-- written: when it is short, or when half of it has expired.
local function saveJournal (usage)
  local firstEdit, edited = min(usage.firstEdit or usage.b, usage.b), {}
  for index = firstEdit, usage.b - 1 do edited[#edited + 1] = struct.pack('<dd', unpack(usage.edits[index])) end
  local from, to = HEADER + PAIR * usage.a, HEADER + PAIR * firstEdit
  if to <= #usage.stored or firstEdit == 0 or usage.a * 2 > usage.b then
    local kept = (to <= #usage.stored or from >= to) and string.sub(usage.stored, from + 1, to) or redis.call('GETRANGE', usage.key, from, to - 1)
    usage.a, usage.b = 0, usage.b - usage.a
    return kept .. table.concat(edited)
  end
  redis.call('SETRANGE', usage.key, to, table.concat(edited))
  redis.call('SETRANGE', usage.key, 0, header(usage))
  redis.call('PEXPIREAT', usage.key, usage.expiresAt)
end

local function save (usage)
  if usage.expiresAt <= now then return redis.call('DEL', usage.key) end
  local tail = usage.tail
  if usage.b > 0 then tail = saveJournal(usage) end
  if not tail then return end
  if usage.expiresAt == usage.storedExpiry then return redis.call('SET', usage.key, header(usage) .. tail, 'KEEPTTL') end
  redis.call('SET', usage.key, header(usage) .. tail, 'PXAT', usage.expiresAt)
end`
