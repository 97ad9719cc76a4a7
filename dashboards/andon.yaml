# For the wall above a line.
title: Andon
order: 90
one_line: true
wall: true
panels:
  - type: andon
  - {type: tiles, most: 12}
