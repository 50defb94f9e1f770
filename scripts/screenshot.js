// `npm run screenshot`: docs/dashboard.png. An hour of made-up traffic goes through a real limiter, on a fake clock.
import { mock } from 'node:test'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import dashboard from 'fastify-limiter/dashboard'
import { launchChromium } from '../test/dashboard/chromium.js'

const SECONDS = 3600

let seed = 7
const random = () => (seed = seed * 48_271 % 2_147_483_647) / 2_147_483_647

mock.timers.enable({ apis: ['Date'], now: Date.now() - 1000 * SECONDS })
const app = Fastify({ forceCloseConnections: true })
await app.register(limiter, { overrides: true, policies: { api: { max: 60, timeWindow: '1 minute', dryRun: true } } })
await app.register(dashboard, { authorize: () => true })
const url = await app.listen({ host: '127.0.0.1', port: 0 })

// Requests a second: most customers are light, a few are busy, and one runs a script for a quarter of an hour.
const rates = Array.from({ length: 200 }, () => 0.04 * 60 ** (random() * random()))
for (let second = 0; second < SECONDS; second++) {
  const tide = 1 + 0.2 * Math.sin(second / 400)
  const script = second > 2000 && second < 2900 ? 25 : 0
  for (const [customer, rate] of [...rates, script].entries()) {
    for (let left = Math.floor(rate * tide + random()); left > 0; left--) await app.limiter.tryAcquire('api', customer)
  }
  mock.timers.tick(1000)
}

const browser = await launchChromium()
const page = await browser.newPage({ viewport: { width: 1080, height: 800 }, locale: 'en-GB', timezoneId: 'UTC' })
await page.goto(`${url}/#/limits`)
await page.locator('canvas').nth(1).waitFor()
// It names the machine.
await page.getByText(/^Process /).evaluate(element => element.remove())
const curve = await page.getByRole('region').first().boundingBox()
await page.screenshot({ path: 'docs/dashboard.png', clip: { x: 0, y: 0, width: 1080, height: curve.y + curve.height + 15 } })
await browser.close()
await app.close()
