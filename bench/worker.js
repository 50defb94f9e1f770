// Serves calls to the exports of one module in tasks/.
const tasks = await import(`./tasks/${process.argv[2]}.js`)

process.on('message', async ({ task, options }) => process.send({ result: await tasks[task](options) }))
process.on('disconnect', () => process.exit())
process.send({})
