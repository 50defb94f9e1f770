import btree from 'sorted-btree'

/** A B-tree of which only the keys are used. The package is CommonJS, so its class is a member of the default. */
export class SortedSet<Item> extends btree.default<Item, undefined> {
  constructor (compare: (one: Item, other: Item) => number) {
    super(undefined, compare)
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
    // A clone shares its nodes until one is changed, so it takes constant time.
    const firsts = this.clone()
    for (let item = firsts.minKey(); item !== undefined; item = firsts.minKey()) {
      yield item
      const successor = successorOf(item)
      firsts.delete(item)
      if (successor !== undefined) firsts.set(successor, undefined)
    }
  }
}
