/**
 * Charges in time order, as pairs of (time, running total). Running totals make the sum of any span one
 * subtraction, so no question about the journal has to walk it. Pairs before `head` have expired.
 */
export interface Journal {
  readonly head: number
  readonly pairs: number[]
}

export const sizeOf = ({ pairs }: Journal): number => pairs.length / 2
export const timeAt = ({ pairs }: Journal, index: number): number => pairs[2 * index]
export const totalAt = ({ pairs }: Journal, index: number): number => pairs[2 * index + 1]
export const lastTime = ({ pairs }: Journal): number => pairs[pairs.length - 2]
export const lastTotal = ({ pairs }: Journal): number => pairs[pairs.length - 1]

/** The first live index that passes a test which all later ones pass too. Near the head it takes a step or two. */
export function search (journal: Journal, passes: (index: number) => boolean): number {
  let low = journal.head
  let high = sizeOf(journal)
  for (let stride = 1; low < high; stride *= 2) {
    const probe = Math.min(low + stride - 1, Math.floor((low + high) / 2))
    if (passes(probe)) high = probe
    else low = probe + 1
  }
  return low
}

/** Drops the expired pairs once they are half of all, which spreads the copying thinly. */
export function compact (journal: Journal): Journal {
  return journal.head * 2 > sizeOf(journal) ? { head: 0, pairs: journal.pairs.slice(2 * journal.head) } : journal
}

/**
 * In Redis the pairs follow the key's header, and are read and written one by one. `usage.a` is the head and
 * `usage.b` the size. The last pair is at hand in `lastTime` and `lastTotal`. The pairs from `firstEdit` on have
 * yet to be written: the last, and before it those in the text `edits`.
 */
export const journalLua = `
local function pairAt (usage, index)
  if index == usage.b - 1 and usage.lastTime then return usage.lastTime, usage.lastTotal end
  local firstEdit = usage.firstEdit
  if firstEdit and index >= firstEdit then return fromBytes('<dd', usage.edits, PAIR * (index - firstEdit) + 1) end
  local from = HEADER + PAIR * index
  if from + PAIR <= #usage.stored then return fromBytes('<dd', usage.stored, from + 1) end
  return fromBytes('<dd', callServer('GETRANGE', usage.key, text(from), text(from + PAIR - 1)))
end

local function append (usage, time, total)
  if not usage.firstEdit then
    usage.firstEdit, usage.edits = usage.b, ''
  elseif usage.firstEdit < usage.b then
    usage.edits = usage.edits .. toBytes('<dd', usage.lastTime, usage.lastTotal)
  end
  usage.b, usage.lastTime, usage.lastTotal = usage.b + 1, time, total
end

local function addToLast (usage, amount)
  if not usage.firstEdit or usage.firstEdit == usage.b then usage.firstEdit, usage.edits = usage.b - 1, '' end
  usage.lastTotal = usage.lastTotal + amount
end

local function truncate (usage, size)
  local lastTime, lastTotal = 0, 0
  if size > 0 then lastTime, lastTotal = pairAt(usage, size - 1) end
  local firstEdit = min(usage.firstEdit or size, size)
  usage.edits = firstEdit < size and sub(usage.edits, 1, PAIR * (size - 1 - firstEdit)) or ''
  usage.b, usage.firstEdit, usage.lastTime, usage.lastTotal = size, firstEdit, lastTime, lastTotal
end

-- Puts other pairs in place of those from 'first' on: a list of packed ones, and then the last, if there is one.
local function replaceFrom (usage, first, packed, lastTime, lastTotal)
  truncate(usage, first)
  if not lastTime then return end
  append(usage, lastTime, lastTotal)
  usage.b, usage.edits = usage.b + #packed, usage.edits .. table.concat(packed)
end

local function search (usage, passes)
  local low, high, stride = usage.a, usage.b, 1
  while low < high do
    local probe = min(low + stride - 1, floor((low + high) / 2))
    if passes(pairAt(usage, probe)) then high = probe else low = probe + 1 end
    stride = stride * 2
  end
  return low
end`
