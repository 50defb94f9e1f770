type Column = Float64Array | Int32Array | Uint8Array

/** The column, or a longer copy if `index` lies past its end. It grows by a quarter, since slack is paid per key. */
export function reaching<Numbers extends Column> (column: Numbers, index: number): Numbers {
  if (index < column.length) return column
  const longer = new (column.constructor as new (length: number) => Numbers)(64 + Math.ceil(index * 1.25))
  longer.set(column)
  return longer
}
