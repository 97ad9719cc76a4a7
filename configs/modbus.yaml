# yaml-language-server: $schema=schema.json
store: modbus.db
sources:
  - type: modbus
    host: 127.0.0.1
    port: 502
    every: 1s
    registers:
      - {name: Air pressure, address: 0, type: int16, scale: 0.01}
      - {name: Motor current, address: 2, type: float32, word_order: little}
      - {name: Loaded, address: 0, table: coil}
defaults: {running: Loaded, settle: 30s}
channels:
  Air pressure: {unit: bar, spec: {low: 6}, priority: high}
  Motor current: {unit: A}
