// What a charge that fits does under each algorithm, as Lua functions for ./shortcut.ts. Each says the same as the
// algorithm's `advance`, `spend`, `remaining` and `lifetime`, and the differential test holds them equal.

const counterRule = (body: string): string => `function (now, since, used, a, cost, limit, windowMs, own)${body}\nend`

/**
 * For a usage of three numbers. `own` holds the algorithm's own limits. A rule returns the new `since`, `used` and
 * `a`, what remains, and the lifetime. If less than 0 remains, the charge is left to ./decide.ts.
 */
export const COUNTER_RULES: Readonly<Record<string, string>> = {
  'fixed-window': counterRule(`
  if used <= 0 or now >= since + windowMs then since, used = now, 0 end
  return since, used + cost, a, limit - used - cost, since + windowMs - now`),

  'calendar-window': counterRule(`
  local start, ending = own.boundaries[2], own.boundaries[3]
  if used <= 0 or since < start then since, used = now, 0 end
  return since, used + cost, a, now >= start and now < ending and limit - used - cost or -1, ending - now`),

  // `a` is the last window's count.
  'sliding-counter': counterRule(`
  if now >= since + windowMs or used + a <= 0 then
    if now < since + 2 * windowMs and used > 0 then since, a = since + windowMs, used else since, a = now, 0 end
    used = 0
  end
  local carried = a > 0 and ceil(a * math.min(windowMs, since + windowMs - now) / windowMs) or 0
  return since, used + cost, a, limit - used - cost - carried, since + 2 * windowMs - now`),

  // `a` is when the bucket was last full.
  'token-bucket': counterRule(`
  local elapsed, refill, stepped, whole = now > since and now - since or 0, own.refill, own.stepped, used - used % 1
  if stepped then
    elapsed = floor(elapsed / windowMs) * windowMs
    used = used - elapsed / windowMs * refill
  else
    used = whole + (floor((used - whole) * windowMs + 0.5) - elapsed * refill) / windowMs
  end
  if used > 0 then since = since + elapsed else since, used, a = now, 0, now end
  local remaining = used <= limit - cost and limit - ceil(used + cost) or -1
  used = used + cost
  local refillMs = stepped and ceil(used / refill) * windowMs or ceil(floor(used * windowMs + 0.5) / refill)
  return since, used, a, remaining, since - now + refillMs`),

  // What remains of a leaky bucket is its room to wait.
  'leaky-bucket': counterRule(`
  local backlog = floor(used * windowMs + 0.5) - (now > since and now - since or 0) * limit
  used = (backlog > 0 and backlog / windowMs or 0) + cost
  local drainMs = floor(used * windowMs + 0.5) / limit
  local room = drainMs < 1 and own.capacity + 1 or own.capacity
  return now, used, a, backlog >= limit and -1 or room < limit and room or limit, ceil(drainMs)`)
}

const journalRule = (body: string): string => `function (now, since, windowMs, own)${body}\nend`

/** For a journal. A rule returns the time under which a charge is recorded. */
export const JOURNAL_RULES: Readonly<Record<string, string>> = {
  'sliding-log': journalRule(`
  return now`),

  'sliding-window': journalRule(`
  return since + ceil(floor((now - since) * own.segments / windowMs) * windowMs / own.segments)`)
}

export const hasShortcut = ({ name }: { name: string }): boolean => name in COUNTER_RULES || name in JOURNAL_RULES
