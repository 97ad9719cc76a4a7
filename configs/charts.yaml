# Classical charts beside ART1, and a group of channels. docs/charts.md explains each part.
store: charts.db
sources:
  - {type: file, path: line1.csv}
channels:
  bore:
    unit: mm
    spec: [73.95, 74.05]
    baseline: 25                # subgroups
    chart:
      type: xbar-r
      subgroup: 5               # or a length of time, or the tag that holds the lot
      alarm_on: [nelson1]       # the other rules only mark the chart
      exclude:
        - {rows: [70, 74], reason: gauge dropped}
  rejects:
    chart: {type: p, size: inspected}
  viscosity:
    chart: ewma
groups:
  press:
    channels: [force, stroke, current]
    baseline: 300
