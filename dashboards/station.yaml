# For the panel beside a line: its channels, the chart of the worst of them, and its alarms.
title: Station
order: 20
one_line: true
panels:
  - {type: tiles, most: 12}
  - type: chart
  - type: alarms
