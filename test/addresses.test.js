import { isIPv6 } from 'node:net'
import fc from 'fast-check'
import { normalizeIP } from 'fastify-limiter'
import ipaddr from 'ipaddr.js'
import tap from 'tap'

const check = (t, property) => t.doesNotThrow(() => fc.assert(property, { seed: 6, numRuns: 3000 }))

function expected (text, subnet) {
  const address = ipaddr.IPv6.parse(text)
  if (address.isIPv4MappedAddress()) return address.toIPv4Address().toString()
  return ipaddr.IPv6.networkAddressFromCIDR(`${text}/${subnet}`).toRFC5952String()
}

const group = fc.oneof(fc.constant(0), fc.constantFrom(0, 1, 0xffff), fc.nat(0xffff))
const groups = fc.oneof(
  { weight: 4, arbitrary: fc.array(group, { minLength: 8, maxLength: 8 }) },
  { weight: 1, arbitrary: fc.tuple(group, group).map(last => [0, 0, 0, 0, 0, 0xffff, ...last]) }
)

function spellingsOf (parts) {
  const address = new ipaddr.IPv6(parts)
  const dotted = `${parts.slice(0, 6).map(part => part.toString(16)).join(':')}:${address.toByteArray().slice(12).join('.')}`
  const forms = [address.toRFC5952String(), address.toFixedLengthString().toUpperCase(), dotted, dotted.replace(/(^|:)(0:)+/, '::')]
  return forms.flatMap(form => [form, `${form}%eth0`, `[${form}]`, `[${form}]:443`, `${form}:54321`])
}

tap.test('each client has one spelling', async t => {
  for (const [ip, subnet, key] of [
    ['192.0.2.1', undefined, '192.0.2.1'],
    ['192.0.2.1:8080', undefined, '192.0.2.1'],
    ['::ffff:192.0.2.1', 0, '192.0.2.1'],
    ['::FFFF:c000:201', undefined, '192.0.2.1'],
    ['2001:DB8:0:1:2:3:4:5', undefined, '2001:db8:0:1::'],
    ['[2001:db8:aaaa:bbff::1]:443', 56, '2001:db8:aaaa:bb00::'],
    ['fe80::1%eth0.5', 128, 'fe80::1'],
    ['1:2:3:4:5:6:7::', 128, '1:2:3:4:5:6:7:0'],
    ['2001:db8::1:54321', undefined, '2001:db8::'],
    ['2001:db8::1:54321', 128, '2001:db8::1'],
    ['1:2:3:4:5:6:7:8:443', 128, '1:2:3:4:5:6:7:8'],
    ['::ffff:192.0.2.1:443', undefined, '192.0.2.1'],
    ['2001:db8::1:443', 128, '2001:db8::1:443'],
    ['::', 128, '::'],
    ['010.0.0.1', undefined, '010.0.0.1'],
    ['Not:An:Address', undefined, 'not:an:address']
  ]) t.equal(normalizeIP(ip, subnet), key, ip)
})

tap.test('every spelling of an IPv6 address gives what ipaddr.js gives', async t => {
  check(t, fc.property(groups, fc.nat(128), (parts, subnet) => {
    const key = expected(new ipaddr.IPv6(parts).toNormalizedString(), subnet)
    return spellingsOf(parts).every(spelling => normalizeIP(spelling, subnet) === key)
  }))
})

tap.test('an IPv4 address stays itself, with a port or mapped', async t => {
  check(t, fc.property(fc.ipV4(), fc.nat(65535), fc.nat(128), (ip, port, subnet) =>
    [ip, `${ip}:${port}`, `::ffff:${ip}`, `[::ffff:${ip}]:${port}`].every(spelling => normalizeIP(spelling, subnet) === ip)))
})

tap.test('text that is nearly an address is read as one only if it is one', async t => {
  const piece = fc.constantFrom(':', ':', '::', '.', '0', '1', 'f', 'ffff', '12345', 'g', '1.2.3.4', '1:2:3', '256', ' ')
  check(t, fc.property(fc.string({ unit: piece, maxLength: 9 }), text => {
    const key = normalizeIP(text, 128)
    if (key === text || /^[\d.]+:\d+$/.test(text)) return true
    // ipaddr.js takes ::1.2.3.4 for a mapped address, which it is not.
    const address = isIPv6(text) ? text : text.replace(/:\d+$/, '')
    return key === expected(address.replace(/^::(?=\d+\.)/, '0::'), 128)
  }))
})

tap.test('wrong arguments throw', async t => {
  for (const args of [[undefined], [42], ['::1', 129], ['::1', -1], ['::1', 1.5], ['::1', '64']]) {
    t.throws(() => normalizeIP(...args), { code: 'FST_LIMITER_INVALID_ARGUMENT' }, String(args))
  }
})
