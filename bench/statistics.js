export function quantile (values, share) {
  const sorted = values.toSorted((one, other) => one - other)
  const position = (sorted.length - 1) * share
  const [below, above] = [sorted[Math.floor(position)], sorted[Math.ceil(position)]]
  return below + (above - below) * (position % 1)
}

export const median = values => quantile(values, 0.5)

export const mean = values => values.reduce((sum, value) => sum + value, 0) / values.length

export const column = (samples, field) => samples.map(sample => sample[field])

/** Compares within each round, where both had the same machine, and gives the median. */
export const medianRatio = (samples, others, field) => median(samples.map((sample, round) => sample[field] / others[round][field]))
