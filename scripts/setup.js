// Installs the packages if one is missing or out of date, and is silent otherwise.
import { spawnSync } from 'node:child_process'

const npm = (command, stdio) => spawnSync(`npm ${command}`, { shell: true, stdio }).status

if (npm('ls --include=dev', 'ignore') !== 0) {
  console.log('Installing packages...')
  // Without scripts, since `prepare` would build, and so does whatever comes next.
  process.exitCode = npm('ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error', 'inherit') ?? 1
}
