// The page in a real browser, over two processes on Redis.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import Fastify from 'fastify'
import tap from 'tap'
import { startRedis, until } from '../helpers/redis-server.js'
import { API, appWithDashboard } from './app.js'
import { executablePath, launchChromium } from './chromium.js'

const MARKUP = '<img src=x onerror="document.title=1"></script>&amp;'

async function startProcess (t, redisUrl) {
  const child = fork(new URL('worker.js', import.meta.url), [redisUrl], { execArgv: [] })
  t.teardown(() => child.kill('SIGKILL'))
  return (await once(child, 'message'))[0]
}

tap.test('the page', { skip: executablePath === undefined && 'there is no chromium on PATH' }, async t => {
  const redis = await startRedis()
  const [browser, first, second] = await Promise.all([launchChromium(), startProcess(t, redis.url), startProcess(t, redis.url)])
  t.teardown(async () => {
    await browser.close()
    await redis.stop()
  })
  const page = await browser.newPage({ locale: 'en-GB' })
  page.setDefaultTimeout(60_000)
  await page.context().addCookies([{ name: 'role', value: 'admin', url: first }])
  const [faults, urls] = [[], []]
  page.on('pageerror', error => faults.push(error.message))
  page.on('console', message => /Content.Security.Policy|Trusted/i.test(message.text()) && faults.push(message.text()))
  page.on('request', request => urls.push(request.url()))
  page.on('framenavigated', frame => urls.push(frame.url()))

  const home = `${first}/admin/limits`
  const send = async (origin, policy, key) => {
    const response = await fetch(`${origin}/${policy}?key=${encodeURIComponent(key)}`)
    return { status: response.status, ...await response.json() }
  }
  const button = name => page.getByRole('button', { name, exact: true })
  const sees = text => page.getByText(text).first().waitFor()
  const figure = async label => (await page.locator('.figure', { hasText: label }).first().innerText()).split('\n').slice(1)
  async function tabTo (target) {
    await target.waitFor()
    for (let presses = 0; presses < 40; presses++) {
      if (await target.evaluate(element => element === element.ownerDocument.activeElement)) return
      await page.keyboard.press('Tab')
    }
    throw new Error(`Tab never reaches ${target}`)
  }

  await t.test('enforcing the suggested limit refuses the share that was promised', async t => {
    // 240 clients send 2 to 4 requests, and one sends 120. Each goes to the two processes in turn.
    async function play (round) {
      const refusedBy = [0, 0]
      await Promise.all([...Array.from({ length: 240 }, (_, client) => 2 + client % 3), 120].map(async (requests, client) => {
        for (let sent = 0; sent < requests; sent++) {
          const process = (client + sent) % 2
          if ((await send([first, second][process], 'api', `${round} ${client}`)).status === 429) refusedBy[process]++
        }
      }))
      return refusedBy
    }
    t.strictSame(await play('dry run'), [0, 0])
    await page.goto(`${home}#/limits/api`)
    await sees('Suggested')
    const [max] = await figure('With a max of')
    const [share, seen] = await figure('Requests above it')
    t.strictSame([max, seen], ['4', 'of 420, as they came'], 'one process has seen half of the requests, with the counts of both')

    await button(`Enforce ${max}…`).click()
    await sees('This affects every client')
    // The toast goes away by itself, so the page notes it.
    await page.locator('.toast').evaluate(toast => {
      const observer = new globalThis.MutationObserver(() => { toast.dataset.first ??= toast.textContent })
      observer.observe(toast, { subtree: true, childList: true, characterData: true })
    })
    await button('Apply to everybody').click()
    await page.locator('[data-first="Enforce this limit: done"]').waitFor({ state: 'attached' })
    await sees('Override: max 4')
    await until(async () => (await send(second, 'api', Math.random())).max === 4)
    const refusedBy = await play('enforced')
    t.equal((100 * refusedBy[0] / 420).toFixed(1), parseFloat(share).toFixed(1), 'exactly so in that process')
    t.ok(Math.abs(100 * (refusedBy[0] + refusedBy[1]) / 840 - parseFloat(share)) < 1, 'and within a point in both')
  })

  await t.test('where every request costs 0, it says why it suggests nothing', async t => {
    const { app, send } = await appWithDashboard(t, { policies: { tokens: { ...API, cost: 0, dryRun: true } } })
    await send('tokens', 'a')
    const other = await browser.newPage()
    await other.goto(`${await app.listen({ host: '127.0.0.1', port: 0 })}/limits#/limits`)
    t.match(await other.locator('.figure', { hasText: 'With a max of' }).innerText(), 'a cost of 0 hides windows')
    t.equal(await other.getByText('Windows above it').count(), 0)
    await other.close()
  })

  await t.test('the keyboard alone moves the slider, finds a client and ends its lockout', async t => {
    await tabTo(page.getByRole('slider'))
    await page.keyboard.press('ArrowLeft')
    await button('Enforce 3…').waitFor()

    for (let tries = 0; tries < 2; tries++) await send(second, 'login', 'mallory')
    await tabTo(page.getByRole('link', { name: 'Clients' }))
    await page.keyboard.press('Enter')
    await tabTo(page.getByRole('searchbox', { name: 'Key' }))
    await page.keyboard.type('mallory\n')
    await sees('It may retry in 24 h')
    const retry = await page.getByText('It may retry').textContent()
    for (let polls = 0; polls < 2; polls++) await page.waitForResponse(/api\/overview/)
    t.equal(await page.getByText('It may retry').textContent(), retry, 'the time stays as the page is drawn again')
    await tabTo(button('Reset'))
    await page.keyboard.press('Enter')
    await page.getByRole('dialog').waitFor()
    await page.keyboard.press('Escape')
    await page.locator('dialog').waitFor({ state: 'detached' })
    t.equal((await send(second, 'login', 'mallory')).status, 429, 'Escape changes nothing')
    await page.keyboard.press('Enter')
    await tabTo(button('Apply'))
    await page.keyboard.press('Enter')
    await sees('Nothing counts against this key')
    t.equal((await send(first, 'login', 'mallory')).status, 200)
  })

  await t.test('a key that holds markup is text wherever it shows', async t => {
    for (let tries = 0; tries < 2; tries++) await send(first, 'login', MARKUP)
    // A list stands still under the pointer.
    await page.mouse.move(0, 0)
    const showsAsText = async region => {
      await region.getByText(MARKUP, { exact: true }).first().waitFor()
      t.equal(await page.locator('img').count(), 0)
    }
    await showsAsText(page.getByRole('region', { name: 'Refused last' }))
    await page.getByRole('combobox', { name: 'Policy' }).selectOption('login')
    await button('Scan').click()
    await showsAsText(page.getByRole('region', { name: 'Heaviest keys' }))
    await button(MARKUP).first().click()
    await button('Suspend').click()
    await showsAsText(page.getByRole('dialog'))
    await button('Apply').click()
    await sees('Its limit is 0')
    await page.getByRole('link', { name: 'Overview' }).click()
    await showsAsText(page.getByRole('region', { name: 'Overrides' }))
    t.equal(await page.title(), 'Rate limits')
  })

  await t.test("each view fits a phone's width, also in the dark", async t => {
    await page.setViewportSize({ width: 360, height: 740 })
    await page.emulateMedia({ colorScheme: 'dark' })
    for (const [view, text] of [['Clients', 'Its limit is 0'], ['Limits', 'With a max of'], ['Overview', 'GET /login']]) {
      await page.getByRole('link', { name: view }).click()
      await sees(text)
      // A chart shrinks a frame later. On a second look, waitForFunction would break the page's policy against eval.
      await until(() => page.evaluate('document.documentElement.scrollWidth <= 360'))
      t.equal(await page.evaluate('getComputedStyle(document.body).backgroundColor'), 'rgb(14, 16, 21)', view)
    }
    await page.setViewportSize({ width: 1200, height: 800 })
  })

  await t.test('so far the page has kept to its own origin, put no key in a URL, and scanned once', async t => {
    t.strictSame(urls.filter(url => !url.startsWith(home) || /mallory|onerror/.test(url)), [])
    t.equal(urls.filter(url => url.endsWith('/scan')).length, 1)
  })

  await t.test("another site cannot make a change with the operator's cookie", async t => {
    const target = `${home}/api/block`
    const change = JSON.stringify({ policy: 'login', key: 'victim', duration: '1 day' })
    const site = Fastify({ forceCloseConnections: true })
    t.teardown(() => site.close())
    site.get('/', (_request, reply) => reply.type('text/html')
      .send(`<form method=post enctype=text/plain action="${target}"><input name='${change}'><button>Send</button></form>`))
    await page.goto(await site.listen({ host: '127.0.0.1', port: 0 }))
    await page.evaluate(([target, body]) => Promise.allSettled([
      fetch(target, { method: 'POST', body, credentials: 'include', mode: 'no-cors' }),
      fetch(target, { method: 'POST', body, credentials: 'include', headers: { 'content-type': 'application/json' } })
    ]), [target, change])
    await button('Send').click()
    await sees('takes no requests from another site')
    t.equal((await send(first, 'login', 'victim')).status, 200)
  })

  await t.test('it stays usable with 200 policies and 2,000 routes, and says what is missing', async t => {
    let isSignedIn = true
    const policies = Object.fromEntries(Array.from({ length: 200 }, (_, index) => [`policy-${index}`, API]))
    const { app } = await appWithDashboard(t, { policies, overrides: false }, { authorize: () => isSignedIn, readOnly: true }, app => {
      for (let index = 0; index < 2000; index++) {
        app.post(`/area-${index % 40}/route-${index}`, { config: { rateLimit: `policy-${index % 200}` } }, async () => '')
      }
    })
    await page.goto(`${await app.listen({ host: '127.0.0.1', port: 0 })}/limits/`)
    for (const text of ['No requests in the last hour', 'Overrides are off', 'Read only', 'policy-199']) await sees(text)
    await page.getByRole('searchbox').fill('/route-1999')
    await sees('POST /area-39/route-1999')
    t.strictSame(await page.getByRole('rowheader').getByRole('link').allInnerTexts(), ['policy-199'])

    const pollNow = () => page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    isSignedIn = false
    await pollNow()
    await sees('Access refused')
    t.equal(await page.getByRole('table').count(), 0)
    await app.close()
    await pollNow()
    await sees('The app does not answer')
  })

  t.strictSame(faults, [], 'the page threw nothing, and broke no rule of its Content-Security-Policy')
})
