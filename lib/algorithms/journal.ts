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

/** The first live index that passes a test which all later ones pass too. Near the head, it takes a step or two. */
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
 * In Redis the pairs follow the key's header, and are read and written one by one. `usage.a` is the head,
 * `usage.b` the size, and `usage.edits` holds the pairs that `save` has yet to write.
 */
export const journalLua = `
local function pairAt (usage, index)
  local edit = usage.edits and usage.edits[index]
  if edit then return edit[1], edit[2] end
  local from = HEADER + PAIR * index
  if from + PAIR <= #usage.stored then return struct.unpack('<dd', usage.stored, from + 1) end
  return struct.unpack('<dd', redis.call('GETRANGE', usage.key, from, from + PAIR - 1))
end

local function setPair (usage, index, time, total)
  usage.edits = usage.edits or {}
  usage.edits[index] = { time, total }
  usage.firstEdit = min(usage.firstEdit or index, index)
  usage.b = index + 1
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
