export function median (values) {
  const sorted = values.toSorted((one, other) => one - other)
  const middle = (sorted.length - 1) / 2
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2
}

export const column = (samples, field) => samples.map(sample => sample[field])

/** Compares within each round, where both had the same machine, and gives the median. */
export const medianRatio = (samples, others, field) => median(samples.map((sample, round) => sample[field] / others[round][field]))
