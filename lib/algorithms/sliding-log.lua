-- The twin of sliding-log.ts and sliding-window.ts. A log can be long, so its pairs are read one by one.
--
-- `entry.detail` is the first live pair, and `entry.size` the number of pairs. The last pair is in `lastTime` and
-- `lastTotal`. Those before `firstEdit` are as stored, and the others are packed in the list `edits`.
local TIME, TOTAL = 1, 2
local SAMPLES = 8

local function pairAt (entry, index)
  if index == entry.size - 1 then return entry.lastTime, entry.lastTotal end
  if index >= entry.firstEdit then return fromBytes('<dd', entry.edits[index - entry.firstEdit + 1]) end
  local from = HEADER + PAIR * index
  if from + PAIR <= #entry.stored then return fromBytes('<dd', entry.stored, from + 1) end
  return fromBytes('<dd', call('GETRANGE', entry.key, from, from + PAIR - 1))
end

local function totalAt (entry, index) return (select(TOTAL, pairAt(entry, index))) end

local function firstAbove (entry, field, bound)
  local low, high, stride = entry.detail, entry.size, 1
  while low < high do
    local probe = min(low + stride - 1, floor((low + high) / 2))
    if select(field, pairAt(entry, probe)) > bound then high = probe else low = probe + 1 end
    stride = stride * 2
  end
  return low
end

local function append (entry, time, amount)
  if entry.used == 0 then
    entry.detail, entry.size, entry.firstEdit, entry.edits, entry.lastTime, entry.lastTotal = 0, 1, 0, false, time, 0
  elseif time > entry.lastTime then
    entry.edits = entry.edits or {}
    entry.edits[entry.size - entry.firstEdit] = toBytes('<dd', entry.lastTime, entry.lastTotal)
    entry.size, entry.lastTime = entry.size + 1, time
  end
  entry.used, entry.lastTotal = entry.used + amount, entry.lastTotal + amount
end

local function cut (entry, first)
  local charges, before = {}, first > entry.detail and totalAt(entry, first - 1) or entry.lastTotal - entry.used
  local previous = before
  for index = first, entry.size - 1 do
    local time, total = pairAt(entry, index)
    charges[#charges + 1], previous = { time, total - previous }, total
  end
  if first > entry.detail then entry.lastTime = pairAt(entry, first - 1) end
  entry.used, entry.lastTotal = entry.used - (entry.lastTotal - before), before
  entry.size, entry.firstEdit = first, min(entry.firstEdit, first - 1)
  return charges
end

return {
  advance = function (entry, claim)
    local expired = now - (claim.inferred and entry.expiresAt - entry.lastTime or claim.windowMs)
    if entry.used == 0 or entry.lastTime <= expired then
      entry.since, entry.used, entry.detail, entry.size = 0, 0, 0, 0
    elseif pairAt(entry, entry.detail) <= expired then
      entry.detail = firstAbove(entry, TIME, expired)
      entry.used = entry.lastTotal - totalAt(entry, entry.detail - 1)
    end
  end,

  remaining = maxLessUsed,

  wait = function (entry, claim, amount)
    if entry.used + amount <= claim.max then return 0 end
    local windows = max(0, ceil(amount / claim.max) - 1)
    local mayStay = claim.max - (amount - windows * claim.max)
    if entry.used <= mayStay then return windows * claim.windowMs end
    return pairAt(entry, firstAbove(entry, TOTAL, entry.lastTotal - mayStay - 1)) + (windows + 1) * claim.windowMs - now
  end,

  lifetime = function (entry, claim) return entry.used > 0 and entry.lastTime + claim.windowMs - now or 0 end,

  spend = function (entry, claim, amount)
    if entry.used == 0 then entry.since = now end
    local since, segments, windowMs = entry.since, claim.segments, claim.windowMs
    append(entry, segments and since + ceil(floor((now - since) * segments / windowMs) * windowMs / segments) or now, amount)
  end,

  refund = function (entry, _, amount, spentAt)
    local ending = firstAbove(entry, TIME, spentAt)
    if ending == entry.detail then return end
    local first = firstAbove(entry, TOTAL, totalAt(entry, ending - 1) - amount)
    local charges, kept = cut(entry, first), -amount
    for i = 1, ending - first do kept = kept + charges[i][2] end
    if kept > 0 then append(entry, charges[1][1], kept) end
    for i = ending - first + 1, #charges do append(entry, unpack(charges[i])) end
  end,

  backdate = function (entry, claim, backlog, fit)
    local live, total = {}, 0
    for _, charge in ipairs(backlog.charges) do
      if charge[1] > now - claim.windowMs then live[#live + 1], total = charge, total + charge[2] end
    end
    if not live[1] then return end
    local added = fit(total, claim.max - entry.used)
    local room, excess, merged = added - backlog.overdraft, total - added, {}
    if entry.used == 0 then entry.since = live[1][1] else merged = cut(entry, firstAbove(entry, TIME, live[1][1])) end
    for _, charge in ipairs(live) do
      local at, amount = unpack(charge)
      local dropped = min(excess, amount, max(0, amount - room))
      if dropped < amount then merged[#merged + 1] = { at, amount - dropped } end
      excess, room = excess - dropped, room - amount
    end
    table.sort(merged, function (one, other) return one[1] < other[1] end)
    for _, charge in ipairs(merged) do append(entry, unpack(charge)) end
  end,

  digest = function (entry) return entry.lastTime end,

  -- Some earlier pairs for the replica, which dates each charge by the next pair that it has. With half of the limit
  -- left it needs none: by the time that it has spent as much again, all that it did not know of has expired.
  summary = function (entry, claim, isLastUse)
    local earlier = entry.size - 1 - entry.detail
    if not isLastUse or earlier < 1 or entry.used * 2 <= claim.max then return end
    local numbers, count = {}, min(SAMPLES, earlier)
    for i = 0, count - 1 do
      local time, total = pairAt(entry, entry.detail + floor(i * earlier / count))
      numbers[2 * i + 1], numbers[2 * i + 2] = time, total - (entry.lastTotal - entry.used)
    end
    return numbers
  end
}
