// Each rule in its plainest form: how much is spent at `now`, worked out afresh from every charge `{ at, cost }` so far.
const total = charges => charges.reduce((sum, { cost }) => sum + cost, 0)
const divideUp = (dividend, divisor) => Number((dividend + divisor - 1n) / divisor)

const formats = new Map()

function nameOfPeriod (time, period, timeZone) {
  if (!formats.has(timeZone)) formats.set(timeZone, new Intl.DateTimeFormat('sv', { timeZone, dateStyle: 'short', timeStyle: 'long' }))
  const [day, clock, offset] = formats.get(timeZone).format(time).split(' ')
  const monday = new Date(day)
  while (monday.getUTCDay() !== 1) monday.setUTCDate(monday.getUTCDate() - 1)
  return { hour: `${day} ${clock.slice(0, 2)} ${offset}`, day, week: monday.toISOString(), month: day.slice(0, 7) }[period]
}

export const spentUnder = {
  'fixed-window' ({ timeWindow }, charges, now) {
    let opened = -Infinity
    for (const { at } of charges) if (at >= opened + timeWindow) opened = at
    return now < opened + timeWindow ? total(charges.filter(({ at }) => at >= opened)) : 0
  },

  'sliding-log': ({ timeWindow }, charges, now) => total(charges.filter(({ at }) => now - at < timeWindow)),

  'sliding-window' ({ timeWindow, segments }, charges, now) {
    let first
    let counted = []
    const segmentOf = time => Math.floor((time - first) * segments / timeWindow)
    const liveAt = time => counted.filter(({ at }) => segmentOf(time) < segmentOf(at) + segments)
    for (const charge of charges) {
      counted = [...liveAt(charge.at), charge]
      if (counted.length === 1) first = charge.at
    }
    return total(liveAt(now))
  },

  'sliding-counter' ({ timeWindow }, charges, now) {
    let first = -Infinity
    let latest = -Infinity
    const windowOf = time => Math.floor((time - first) / timeWindow)
    for (const { at } of charges) {
      if (latest === -Infinity || windowOf(at) > windowOf(latest) + 1) first = at
      latest = at
    }
    if (charges.length === 0) return 0
    const countIn = window => total(charges.filter(({ at }) => at >= first && windowOf(at) === window))
    const overlap = timeWindow - (now - first) % timeWindow
    return countIn(windowOf(now)) + divideUp(BigInt(countIn(windowOf(now) - 1)) * BigInt(overlap), BigInt(timeWindow))
  },

  // Counts in parts of a token, of which a whole number arrives each millisecond.
  'token-bucket' ({ timeWindow, refill, refillMode }, charges, now) {
    let [missing, excused, lastSize] = [0n, 0n, 0n]
    let refilledAt = 0
    const [least, most] = [(one, other) => one < other ? one : other, (one, other) => one > other ? one : other]
    for (const { at, cost, max } of [...charges, { at: now, cost: 0 }]) {
      const passed = at - refilledAt - (refillMode === 'step' ? (at - refilledAt) % timeWindow : 0)
      missing -= BigInt(passed) * BigInt(refill)
      refilledAt += passed
      if (missing <= 0n) [missing, refilledAt] = [0n, at]
      // A bucket that shrinks is empty at worst, and has no more tokens than that once it grows again.
      const size = max ? BigInt(max * timeWindow) : lastSize
      excused = least(missing, most(0n, size < lastSize ? most(excused, missing - size) : excused - (size - lastSize)))
      lastSize = size
      missing += BigInt(cost) * BigInt(timeWindow)
    }
    return divideUp(missing - excused, BigInt(timeWindow))
  },

  'calendar-window' ({ period, timeZone }, charges, now) {
    const present = nameOfPeriod(now, period, timeZone)
    return total(charges.filter(charge => (charge.period ??= nameOfPeriod(charge.at, period, timeZone)) === present))
  }
}
