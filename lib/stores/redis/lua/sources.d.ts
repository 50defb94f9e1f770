// scripts/build/lua.js writes this module: each script that it names, joined with the files that it requires.

export interface Script {
  readonly source: string
  readonly sha: string
}

export const batch: Script
export const readTexts: Script
export const run: Script
export const scan: Script
export const swapPages: Script
