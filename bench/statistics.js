export function median (values) {
  const sorted = values.toSorted((one, other) => one - other)
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2
}

/** Compares within each round, where both had the same machine, and gives the median. */
export const medianRatio = (values, others) => median(values.map((value, round) => value / others[round]))

/** Takes turns, in reverse order every other round, so that a slow spell of the machine hits all alike. */
export async function interleave (entrants, rounds, measure) {
  const samples = new Map(entrants.map(entrant => [entrant, []]))
  for (let round = 0; round < rounds; round++) {
    for (const entrant of round % 2 === 0 ? entrants : entrants.toReversed()) samples.get(entrant).push(await measure(entrant, round))
  }
  return entrants.map(entrant => samples.get(entrant))
}

export const number = (value, digits = 0) => value.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits })

/** The median, with the lowest and highest. */
export const withSpread = (values, digits) =>
  `${number(median(values), digits)} (${number(Math.min(...values), digits)} to ${number(Math.max(...values), digits)})`

export const table = (headings, rows) => [headings, headings.map(() => '---'), ...rows].map(row => `| ${row.join(' | ')} |`).join('\n')
