"""The automatic fit. `plan` decides what to try, `search` carries that out, and `automatic` is the way in."""
