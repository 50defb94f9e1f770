/** As `Map.prototype.getOrInsertComputed`, which Node does not have yet. */
export function getOrInsert<Key, Value> (map: Map<Key, Value>, key: Key, make: () => Value): Value {
  let value = map.get(key)
  if (value === undefined) map.set(key, value = make())
  return value
}
