import { withScope } from './scope.js'

/**
 * Gives each entrant's samples by its name. `start(options, scope)` sets an entrant up, and gives the function that measures one round.
 * Entrants take turns, in reverse order every other round, so that a slow spell of the machine hits all alike.
 * With `together` their rounds overlap, for a measurement that takes shorter turns by itself.
 * Two processes of the same code can differ by a tenth for as long as they live, so each serves only `roundsPerProcess`.
 */
export async function takeTurns (entrants, { rounds, roundsPerProcess, warmUpRounds = 0, together = false }, start) {
  const names = Object.keys(entrants)
  const samples = Object.fromEntries(names.map(name => [name, []]))
  for (let first = 0; first < rounds; first += roundsPerProcess) {
    await withScope(async scope => {
      const measure = {}
      for (const name of names) measure[name] = await naming(name, () => start(entrants[name], scope))
      for (let round = first - warmUpRounds; round < Math.min(rounds, first + roundsPerProcess); round++) {
        const order = round % 2 === 0 ? names : names.toReversed()
        async function run (name) {
          const sample = await naming(name, measure[name])
          if (round >= first) samples[name].push(sample)
        }
        if (together) await Promise.all(order.map(run))
        else for (const name of order) await run(name)
      }
    })
  }
  return samples
}

const naming = (name, work) => work().catch(cause => { throw new Error(`${name}: ${cause.message}`, { cause }) })
