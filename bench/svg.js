export const COLOURS = { ours: '#1a6fc4', other: '#9aa4af', refused: '#d1495b', ink: '#1f2328' }

export const text = (x, y, words, attributes = '') => `<text x="${x}" y="${y}" ${attributes}>${words}</text>`

/** On white, so that it reads the same on a dark page. */
export const picture = (width, height, title, shapes) => [
  `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" height="${height}" ` +
    `font-family="sans-serif" font-size="13" fill="${COLOURS.ink}">`,
  `<title>${title}</title>`,
  `<rect width="${width}" height="${height}" fill="#fff"/>`,
  ...shapes,
  '</svg>\n'
].join('\n')
