-- Sets `marks` to those in `tail` after `from` and up to `ending`, without those of ours that have been answered.
-- Any other of ours from this batch on shows that it must not run, and `fault` then says why.
local kept = from + 1
local own = kept < ending and find(tail, writer, kept, true)
while own and own < ending do
  local marked, _, charged = fromBytes('<ddd', tail, own + 8)
  if marked >= number and fault ~= REPEAT then fault = marked == number and charged ~= NO_EFFECT and REPEAT or OVERTAKEN end
  if marked <= answered then marks, kept = own > kept and marks .. sub(tail, kept, own - 1) or marks, own + MARK end
  own = own + MARK < ending and find(tail, writer, own + MARK, true)
end
if kept < ending then marks = marks .. sub(tail, kept, ending) end
