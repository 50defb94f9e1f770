import fc from 'fast-check'

/** Checks a property as one assertion. SEED picks other cases, and RUNS more of them. */
export function holds (t, runs, arbitraries, check) {
  const settings = { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? runs), includeErrorInReport: true }
  return t.resolves(fc.assert(fc.asyncProperty(fc.record(arbitraries), check), settings), 'holds for every case')
}

export const between = (min, max) => fc.integer({ min, max })
export const listOf = (item, maxLength) => fc.array(item, { maxLength, size: 'max' })

/** `rare` in one case of seven, and else the value `usual`. */
export const rarely = (rare, usual) => fc.oneof({ weight: 1, arbitrary: rare }, { weight: 6, arbitrary: fc.constant(usual) })
