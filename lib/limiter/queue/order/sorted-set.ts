import btree from 'sorted-btree'

/** A B-tree of which only the keys are used. The package is CommonJS, so its class is a member of the default. */
export class SortedSet<Item> extends btree.default<Item, undefined> {
  readonly compare: (one: Item, other: Item) => number

  constructor (compare: (one: Item, other: Item) => number) {
    super(undefined, compare)
    this.compare = compare
  }

  add (item: Item): void {
    this.set(item, undefined)
  }

  /** Either may be missing. */
  replace (old: Item | undefined, item: Item | undefined): void {
    if (old !== undefined) this.delete(old)
    if (item !== undefined) this.add(item)
  }

  /** Merges sorted sequences, of which the set holds the first items. It is lazy, and leaves the set as it is. */
  * merge (successorOf: (item: Item) => Item | undefined): Generator<Item> {
    const successors = new SortedSet(this.compare)
    for (let first = this.minKey(); ;) {
      const successor = successors.minKey()
      const item = first === undefined || (successor !== undefined && this.compare(successor, first) < 0)
        ? successor
        : first
      if (item === undefined) return
      yield item
      if (item === first) first = this.nextHigherKey(first)
      successors.replace(item === successor ? item : undefined, successorOf(item))
    }
  }
}
