/**
 * A level that drains smoothly, times the window's length. In these units it loses a whole number each
 * millisecond, so rounding here undoes the error of the stored fraction, and none builds up.
 */
export const scaled = (level: number, windowMs: number): number => Math.floor(level * windowMs + 0.5)

export const scaledLua = 'local function scaled (level, windowMs) return floor(level * windowMs + 0.5) end'
