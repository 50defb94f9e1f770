// How a batch is written for the script.
import { keyName, type Claim } from '../../claim.ts'
import { PREAMBLE, SHARINGS } from './codes.ts'
import { markerNames, type Envelope, type Operation } from './operation.ts'
import { describe } from './shapes.ts'

/** A batch runs only if Redis's clock is at most this far behind our estimate, on which its calendar dates rest. */
const CLOCK_TOLERANCE_MS = 600_000
const [ALONE, KEPT, LAST] = SHARINGS.keys()

export interface Encoded {
  readonly keys: string[]
  readonly args: string[]
  /** How many operations each step stands for. */
  readonly repeats: number[]
}

/** A key of the batch. */
interface KeyUse {
  readonly name: string
  readonly isJournal: boolean
  /** Its place in KEYS, from 1. */
  index: number
  /** Of the last step on this key, unless that stands alone. */
  claim: Claim | undefined
  /** Where that step says how it shares the key. */
  sharingAt: number
}

/** A key stands in for its place in KEYS, which is known only at the end. */
type Steps = Array<number | KeyUse>

/**
 * The first argument is JSON: the times between which the batch may run, how many of the keys can be read whole,
 * and the shapes. A shape is an operation without its keys, and is sent once however often it occurs. The second
 * argument is the steps. A step is a shape's place, how often it repeats, and for each claim its key's place and
 * its sharing, from which the script reads and writes each key once.
 */
export function encode (operations: readonly Operation[], envelope: Envelope): Encoded {
  const shapes = new Map<string, number>()
  const uses = new Map<string, KeyUse>()
  const steps: Steps = []
  const repeats: number[] = []
  let previous: Operation | undefined
  let previousShape = ''
  let repeatsAt = 0

  for (const operation of operations) {
    const shape = describe(operation, envelope)
    if (shape === previousShape && haveSameKeys(operation, previous!)) {
      steps[repeatsAt] = ++repeats[repeats.length - 1]
      continue
    }
    if (!shapes.has(shape)) shapes.set(shape, PREAMBLE + shapes.size + 1)
    repeatsAt = steps.push(shapes.get(shape)!, 1) - 1
    repeats.push(1)
    const isAlone = standsAlone(operation)
    for (const claim of operation.claims) addKey(steps, uses, envelope.prefix + keyName(claim), claim, isAlone)
    previous = operation
    previousShape = shape
  }

  // Journals come last, since the script reads them in parts and not with MGET.
  const keys: string[] = []
  for (const use of uses.values()) if (!use.isJournal) use.index = keys.push(use.name)
  const preamble = `${envelope.now - CLOCK_TOLERANCE_MS},${envelope.deadline},${keys.length}`
  for (const use of uses.values()) if (use.isJournal) use.index = keys.push(use.name)
  keys.push(...markerNames(operations, envelope.prefix))
  const codes = steps.map(step => typeof step === 'number' ? step : step.index)
  return { keys, args: [`[${preamble},${[...shapes.keys()].join()}]`, String.fromCharCode(...codes)], repeats }
}

const haveSameKeys = (one: Operation, other: Operation): boolean =>
  one.claims.every(({ key, policy }, index) => key === other.claims[index].key && policy === other.claims[index].policy)

/** These cannot share a usage with other steps: a peek must not store it, and a block or pause does not advance it. */
const standsAlone = ({ action }: Operation): boolean =>
  action === 'peek' || (action !== 'acquire' && (action.type === 'unblock' || 'durationMs' in action))

/** Steps on one key share its usage, so that it is read and written once, while their rule and holder are the same. */
function addKey (steps: Steps, uses: Map<string, KeyUse>, name: string, claim: Claim, isAlone: boolean): void {
  let use = uses.get(name)
  if (use === undefined) {
    use = { name, isJournal: claim.rule.algorithm.journal === true, index: 0, claim: undefined, sharingAt: 0 }
    uses.set(name, use)
  }
  const follows = !isAlone && use.claim?.rule === claim.rule && use.claim.holder === claim.holder
  if (follows) steps[use.sharingAt] = KEPT
  use.sharingAt = steps.push(use, follows ? LAST : ALONE) - 1
  use.claim = isAlone ? undefined : claim
}
