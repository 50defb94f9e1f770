// Fastify makes each scope with its parent as the prototype.

export const parentOf = (scope: object): object | null => Object.getPrototypeOf(scope)

export const contains = (outer: object, inner: object): boolean =>
  outer === inner || Object.prototype.isPrototypeOf.call(outer, inner)
