// One contender in a process of its own.
import { buildApp } from './contenders.js'

const app = await buildApp(JSON.parse(process.argv[2]))
process.send(await app.listen({ host: '127.0.0.1', port: 0 }))
process.on('disconnect', () => process.exit())
