-- The twin of line.ts. `entry.line` is a list of tickets, or false.
local EXACT_UP_TO, MAY_PASS, RENEW_MS, GRACE_MS = 64, 1 / 16, 1000, 500

local function costOf (line, first, last)
  local sum = 0
  for i = first or 1, last or line and #line or 0 do sum = sum + line[i].cost end
  return sum
end

local function indexOf (line, id, fromLast)
  for i = 1, line and #line or 0 do
    local index = fromLast and #line + 1 - i or i
    if line[index].id == id then return index end
  end
end

return {
  costOf = costOf,
  indexOf = indexOf,

  ticketsOf = function (entry)
    local sum = 0
    for _, ticket in ipairs(entry.line or {}) do sum = sum + (ticket.id == writer and ticket.cost or 0) end
    return sum
  end,

  add = function (entry, cost)
    local line = entry.line or {}
    local last, waiting = indexOf(line, writer, true), costOf(line)
    local passed = last and costOf(line, last + 1) or huge
    if passed == 0 or (waiting > EXACT_UP_TO * cost and passed <= waiting * MAY_PASS) then
      line[last].cost = line[last].cost + cost
    else
      line[#line + 1] = { id = writer, cost = cost }
    end
    entry.line = line
  end,

  remove = function (entry, id, amount, fromLast)
    while amount > 0 do
      local line = entry.line
      local index = indexOf(line, id, fromLast)
      if not index then return end
      amount = amount - line[index].cost
      if amount < 0 then line[index].cost = -amount else table.remove(line, index) end
      entry.line, entry.changed = #line > 0 and line, true
    end
  end,

  stand = function (entry, cost, dueAt, waitMs)
    local line = entry.line or {}
    local index = indexOf(line, writer) or #line + 1
    local expiresAt = now + min(waitMs, RENEW_MS) + GRACE_MS
    line[index] = { id = writer, cost = cost, dueAt = line[index] and line[index].dueAt or dueAt, expiresAt = expiresAt }
    entry.line = line
  end
}
