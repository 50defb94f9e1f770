-- Sets `marks` to those in `tail` after `from` and up to `ending`, without those of ours that have been answered.
-- Any other of ours from this batch on shows that it must not run, and `fault` then says why.
local keepFrom = from + 1
local ownAt = keepFrom < ending and find(tail, writer, keepFrom, true)
while ownAt and ownAt < ending do
  local marked, _, _, charged = fromBytes('<ddI4d', tail, ownAt + 8)
  if marked >= number and fault ~= REPEAT then fault = marked == number and charged ~= NO_EFFECT and REPEAT or OVERTAKEN end
  if marked <= answered then marks, keepFrom = ownAt > keepFrom and marks .. sub(tail, keepFrom, ownAt - 1) or marks, ownAt + MARK end
  ownAt = ownAt + MARK < ending and find(tail, writer, ownAt + MARK, true)
end
if keepFrom < ending then marks = marks .. sub(tail, keepFrom, ending) end
