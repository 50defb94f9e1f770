// The Chromium on PATH, driven by playwright-core, which brings no browser of its own.
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'

export const executablePath = process.env.PATH.split(delimiter)
  .flatMap(folder => ['chromium', 'chromium-browser', 'google-chrome'].map(name => join(folder, name)))
  .find(existsSync)

export async function launchChromium () {
  if (executablePath === undefined) throw new Error('There is no chromium on PATH.')
  const { chromium } = await import('playwright-core')
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] })
}
