// The build makes assets.js from the page folder, in scripts/build/dashboard.js.

/** The whole page, with its script and styles. */
export const html: string
/** The hashes of that script and those styles, as a Content-Security-Policy writes them. */
export const scriptHash: string
export const styleHash: string
