# yaml-language-server: $schema=schema.json
# A whole plant: areas, lines, products, limits, budgets and notifications.
name: Pump housings
timezone: Europe/Berlin
store: plant.db
retention: 365d

sources:
  - type: mqtt
    name: shop floor
    host: ${MQTT_HOST:-127.0.0.1}
    topics: [hone/#, oven/#, utilities/#]

defaults:
  budget: one false alarm a month

areas:
  Machining:
    defaults: {min_effect: 1 sigma}
    lines:
      Honing:
        budget: one false alarm a week  # for the line's channels together
        defaults: {context: hone/part, running: hone/running, settle: 5m}
        channels:
          hone/bore:
            label: Bore diameter
            unit: mm
            priority: high
            min_effect: 0.002 mm
            products:
              H25: {spec: {low: 24.99, high: 25.01}}
              H32:
                spec: {low: 31.99, high: 32.01}
                baseline: {centre: 32, sigma: 0.002}
          hone/load: {label: Spindle load, unit: "%", resample: 1s}
          hone/coolant: {label: Coolant, unit: °C, suppressed_by: utilities/chiller}
  Finishing:
    lines:
      Curing:
        budget: two false alarms a week
        channel_count: 8
        channels:
          oven/zone*: {unit: °C, spec: {low: 175, high: 185}, valid: {low: 0, high: 400}}

channels:
  utilities/chiller: {unit: °C, on_change: true, stale_after: 6h}
other_channels: ignore

causes:
  trend_down: [a worn honing stone, a clogged coolant filter]

notifications:
  - name: line displays
    mqtt: {host: "${MQTT_HOST:-127.0.0.1}", topic: spcmon/alarms}
  # - name: machining supervisor
  #   url: ${SUPERVISOR_MAIL_URL}
  #   areas: [Machining]
  #   escalate_after: 15m

dashboard: {port: 8050}
