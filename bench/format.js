/** With three significant digits. */
export const number = value => value.toLocaleString('en-US', { maximumSignificantDigits: 3 })

export const times = ratio => `${ratio < 0.1 ? ratio.toPrecision(2) : ratio.toFixed(2)}×`

export const table = (headings, rows) => [headings, headings.map(() => '---'), ...rows].map(row => `| ${row.join(' | ')} |`).join('\n')
