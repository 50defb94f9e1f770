// The dashboard's page, as text in a module. So it needs no file at run time, and survives an app's own bundler.
import { createHash } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { build } from 'esbuild'

const PAGE = 'lib/dashboard/page'
const BUNDLED = ['preact', 'uplot']

const hashOf = text => `'sha256-${createHash('sha256').update(text).digest('base64')}'`

export async function writeDashboardAssets () {
  const licences = BUNDLED.map(name => `/*! ${name}\n${readFileSync(`node_modules/${name}/LICENSE`, 'utf8').replaceAll('\r', '')}*/`)
  const { outputFiles } = await build({
    entryPoints: [`${PAGE}/main.tsx`, `${PAGE}/style.css`],
    bundle: true,
    minify: true,
    target: ['chrome111', 'firefox115', 'safari16.4'],
    banner: { js: licences.join('\n') },
    outdir: 'build',
    write: false
  })
  const [script, style] = ['.js', '.css'].map(ending => outputFiles.find(({ path }) => path.endsWith(ending)).text)
  const html = readFileSync(`${PAGE}/index.html`, 'utf8')
    .replace('<style>', tag => tag + style)
    .replace('<script type="module">', tag => tag + script)
  const assets = Object.entries({ html, scriptHash: hashOf(script), styleHash: hashOf(style) })
  writeFileSync('build/lib/dashboard/assets.js', assets.map(([name, text]) => `export const ${name} = ${JSON.stringify(text)}\n`).join(''))
  // The bundler reads a source map for each module.
  writeFileSync('build/lib/dashboard/assets.js.map', JSON.stringify({ version: 3, sources: [], mappings: '' }))
}
