# The first screen: every channel, line by line, worst first.
title: Overview
order: 10
panels:
  - type: tiles
