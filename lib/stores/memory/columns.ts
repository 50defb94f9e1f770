type Column = Float64Array | Float32Array | Int32Array | Uint8Array

/** The length to which a column grows to hold `index`: by only a quarter, since slack is paid for each key. */
export const lengthFor = (index: number): number => 64 + Math.ceil(index * 1.25)

export function resized<Numbers extends Column> (column: Numbers, length: number): Numbers {
  const longer = new (column.constructor as new (length: number) => Numbers)(length)
  longer.set(column)
  return longer
}
