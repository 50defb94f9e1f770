// Finds the servers that the SQL tests start. POSTGRES_BIN names another folder of PostgreSQL's programs.
import { existsSync, readdirSync } from 'node:fs'
import { delimiter, join } from 'node:path'

const DEBIAN_VERSIONS = '/usr/lib/postgresql'
const PATH = [...process.env.PATH.split(delimiter), '/usr/sbin']

export function postgresFolder () {
  const versions = existsSync(DEBIAN_VERSIONS) ? readdirSync(DEBIAN_VERSIONS).sort((a, b) => b - a) : []
  const folders = process.env.POSTGRES_BIN ? [process.env.POSTGRES_BIN] : [...versions.map(version => join(DEBIAN_VERSIONS, version, 'bin')), ...PATH]
  return folders.find(folder => existsSync(join(folder, 'postgres')) && existsSync(join(folder, 'initdb')))
}

export const pgbouncerProgram = () => PATH.map(folder => join(folder, 'pgbouncer')).find(existsSync)
