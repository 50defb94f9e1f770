import { createHash } from 'node:crypto'

/** The same seed gives the same choices. Their timing is the machine's. */
export function seededRandom (seed) {
  let draws = 0
  const fraction = () => createHash('sha256').update(`${seed} ${draws++}`).digest().readUInt32BE() / 2 ** 32
  const between = (least, most) => least + Math.floor(fraction() * (most - least + 1))
  return {
    between,
    chance: probability => fraction() < probability,
    pick: items => items[between(0, items.length - 1)],
    shuffled: items => items.map(item => [fraction(), item]).sort(([one], [other]) => one - other).map(([, item]) => item)
  }
}
