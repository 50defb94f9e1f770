import tap from 'tap'
import { soak } from './soak.js'

tap.setTimeout(170_000)

tap.test('a fleet keeps its limits through each kind of fault, and leaves nothing behind', async t => {
  const { failures, rounds, endings, charges, chargesWithoutRedis, ledgerWithoutRedis } = await soak({ seconds: 15, seed: 1, rate: 150 })
  t.strictSame(failures, [])
  t.strictSame(new Set(rounds).size, 5)
  for (const ending of ['200', '429', '503', 'hung up']) t.ok(endings[ending] > 0, `some requests ended with ${ending}`)
  t.ok(chargesWithoutRedis > 0 && chargesWithoutRedis < charges, 'both Redis and the fallback were audited')
  t.ok(ledgerWithoutRedis > 0, 'and so were the shares')
})
