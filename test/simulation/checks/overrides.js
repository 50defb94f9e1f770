// Which limits may have been in force during a span, given when each override was made and how fast it spreads.

/** Gives the `lowest` and `highest` of `{ max, refill }`, and whether the policy may have been, or surely was, off or a dry run. */
export function limitsDuring (budget, { timing, script }, from, to) {
  const calls = budget.callsOf('override', 'clearOverride')
  const { policy } = budget
  const isOff = script.mode === 'off'
  if (calls.length === 0) return { lowest: policy, highest: policy, mayBeOff: isOff, isSurelyOff: isOff }

  const ofPolicy = possibleValues(calls.filter(({ key }) => key === undefined), timing, from, to)
  const ofKey = possibleValues(calls.filter(({ key }) => key !== undefined), timing, from, to)
  const all = ofPolicy.flatMap(wide => ofKey.map(own => {
    const { max = policy.max, scale = 1, mode = isOff ? 'off' : undefined } = { ...wide, ...own }
    return { max: own.max ?? Math.ceil(max * scale), refill: Math.ceil(policy.refill * scale), mode }
  }))
  const extreme = pick => ({ max: pick(...all.map(({ max }) => max)), refill: pick(...all.map(({ refill }) => refill)) })
  const hasMode = ({ mode }) => mode !== undefined
  return { lowest: extreme(Math.min), highest: extreme(Math.max), mayBeOff: all.some(hasMode), isSurelyOff: all.every(hasMode) }
}

function possibleValues (calls, timing, from, to) {
  const known = calls.filter(call => call.hasReturned && timing.knownBy(call.to) < from)
  const isReplaced = call => known.some(later => later.from > timing.heardBy(call.to))
  const current = calls.filter(call => call.from <= to && !isReplaced(call))
  const slackMs = timing.decisionMs + timing.clockStepsMs
  const mayHaveEnded = ({ from: madeAt, durationMs = Infinity }) => madeAt + durationMs - slackMs <= to
  const hasEnded = ({ to: madeBy, durationMs = Infinity }) => timing.heardBy(madeBy) + durationMs + slackMs < from

  const mayBeNone = known.length === 0 || current.some(mayHaveEnded) || timing.all('data loss').some(loss => loss.from <= to)
  return [...current.filter(call => !hasEnded(call)).map(({ values = {} }) => values), ...mayBeNone ? [{}] : []]
}
