import { withScope } from './scope.js'

/**
 * Gives each entrant's samples by its name. `start(options, scope)` sets an entrant up, and gives the function that measures one round.
 * Entrants take turns, in reverse order every other round, so that a slow spell of the machine hits all alike.
 * Two processes of the same code can differ by a tenth for as long as they live, so each serves only `roundsPerProcess`.
 */
export async function takeTurns (entrants, { rounds, roundsPerProcess }, start) {
  const names = Object.keys(entrants)
  const samples = Object.fromEntries(names.map(name => [name, []]))
  for (let first = 0; first < rounds; first += roundsPerProcess) {
    await withScope(async scope => {
      const measure = {}
      for (const name of names) measure[name] = await naming(name, () => start(entrants[name], scope))
      for (let round = first; round < Math.min(rounds, first + roundsPerProcess); round++) {
        for (const name of round % 2 === 0 ? names : names.toReversed()) samples[name].push(await naming(name, measure[name]))
      }
    })
  }
  return samples
}

const naming = (name, work) => work().catch(cause => { throw new Error(`${name}: ${cause.message}`, { cause }) })
