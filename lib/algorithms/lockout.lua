-- The twin of lockout.ts. Each function changes the lockout of an entry.
local function recordOf (entry)
  entry.lockout = entry.lockout
    or { strikes = 0, lengthMs = 0, lockedUntil = 0, forgetAt = 0, earned = false, pausedUntil = 0 }
  entry.changed = true
  return entry.lockout
end

return {
  strike = function (entry, rule, windowMs, lifetimeMs)
    local locked = entry.lockout and now < entry.lockout.lockedUntil
    if locked and not rule.extend then return end
    local record = recordOf(entry)
    if not locked and record.strikes + 1 < rule.after then
      record.strikes = record.strikes + 1
      record.forgetAt = max(record.forgetAt, now + (lifetimeMs > 0 and lifetimeMs or rule.durationMs))
      return
    end
    local lengthMs = min(rule.maxDurationMs, max(rule.durationMs, floor(record.lengthMs * (locked and 1 or rule.factor))))
    local probationMs = rule.factor > 1 and max(windowMs, min(rule.maxDurationMs, floor(lengthMs * rule.factor))) or 0
    record.strikes, record.lengthMs, record.lockedUntil = 0, lengthMs, max(record.lockedUntil, now + lengthMs)
    record.forgetAt = max(record.lockedUntil + probationMs, record.pausedUntil)
    record.earned = not locked or record.earned
  end,

  pardon = function (entry, rule)
    local record = entry.lockout
    record.lengthMs = record.lengthMs > rule.durationMs and floor(record.lengthMs / rule.factor) or 0
    record.forgetAt = record.lengthMs > 0 and record.forgetAt or record.pausedUntil
    record.lockedUntil, record.earned = 0, false
    if record.forgetAt <= now then entry.lockout = false end
  end,

  block = function (entry, ending)
    local record = recordOf(entry)
    record.lockedUntil, record.forgetAt, record.earned = ending, max(record.forgetAt, ending), false
  end,

  pause = function (entry, ending)
    local record = recordOf(entry)
    record.pausedUntil, record.forgetAt = max(record.pausedUntil, ending), max(record.forgetAt, ending)
  end,

  merge = function (entry, other)
    local own = recordOf(entry)
    local isLater = other.lockedUntil > own.lockedUntil or other.lockedUntil == own.lockedUntil and other.strikes > own.strikes
    local record = isLater and other or own
    record.pausedUntil, record.forgetAt = max(own.pausedUntil, other.pausedUntil), max(own.forgetAt, other.forgetAt)
    entry.lockout = record
  end
}
