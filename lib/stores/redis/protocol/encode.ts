// How a batch is written for the script.
import { keyName, type Claim } from '../../claim.ts'
import { PREAMBLE } from './codes.ts'
import { markerNames, type Envelope, type Operation } from './operation.ts'
import { areAlike, shapeOf } from './shapes.ts'

/** A batch runs only if Redis's clock is at most this far behind our estimate, on which its calendar dates rest. */
const CLOCK_TOLERANCE_MS = 600_000

export interface Encoded {
  readonly keys: string[]
  readonly args: string[]
  /** How many operations each step stands for. */
  readonly repeats: number[]
}

/** The latest step on a key. */
interface KeyUse {
  /** The key's position in KEYS, from 1. */
  readonly index: number
  /** That step's claim, if the next step may go on with its usage. */
  readonly claim: Claim | undefined
  /** The position of that step's `keep` flag. */
  readonly keepAt: number
}

/**
 * The first argument is JSON: the times between which the batch may run, how many of the first keys MGET may read,
 * and the shapes. A shape is an operation without its keys, and is sent once however often it occurs.
 *
 * The second argument is the steps. A step is a shape's position, how often it repeats, and for each claim its key's
 * position and `keep`. That is 1 if a later step goes on with the key's usage, which is then read and written once.
 */
export function encode (operations: readonly Operation[], envelope: Envelope): Encoded {
  const shapes = new Map<string, number>()
  const uses = new Map<string, KeyUse>()
  const keys: string[] = []
  const steps: number[] = []
  const repeats: number[] = []
  let previous: Operation | undefined
  let previousShape = ''
  let stepAt = 0
  // A journal can be long, so MGET stops ahead of the first one.
  let keysBeforeJournal = 0

  for (const operation of operations) {
    const shape = previous && areAlike(operation, previous) ? previousShape : shapeOf(operation, envelope)
    const hasSameShape = shape === previousShape
    if (hasSameShape && haveSameKeys(operation, previous!)) {
      steps[stepAt + 1] = ++repeats[repeats.length - 1]
      continue
    }
    if (!hasSameShape && !shapes.has(shape)) shapes.set(shape, PREAMBLE + shapes.size + 1)
    stepAt = steps.push(hasSameShape ? steps[stepAt] : shapes.get(shape)!, 1) - 2
    repeats.push(1)

    for (const claim of operation.claims) {
      const name = envelope.prefix + keyName(claim)
      const use = uses.get(name)
      const index = use?.index ?? keys.push(name)
      if (index === keysBeforeJournal + 1 && !claim.rule.algorithm.journal) keysBeforeJournal++
      const sharer = sharesUsage(operation) ? claim : undefined
      if (sharer && use?.claim?.rule === claim.rule && use.claim.owner === claim.owner) steps[use.keepAt] = 1
      uses.set(name, { index, claim: sharer, keepAt: steps.push(index, 0) - 1 })
    }
    previous = operation
    previousShape = shape
  }

  keys.push(...markerNames(operations, envelope.prefix))
  let json = `[${envelope.now - CLOCK_TOLERANCE_MS},${envelope.deadline},${keysBeforeJournal}`
  for (const shape of shapes.keys()) json += `,${shape}`
  return { keys, args: [`${json}]`, String.fromCharCode(...steps)], repeats }
}

const haveSameKeys = (one: Operation, other: Operation): boolean =>
  one.claims.every(({ key, policy }, index) => key === other.claims[index].key && policy === other.claims[index].policy)

/** A peek must not store the usage that it advances, and a block, unblock or pause does not advance it. */
const sharesUsage = ({ action }: Operation): boolean =>
  action === 'acquire' || (action !== 'peek' && action.type !== 'unblock' && !('durationMs' in action))
