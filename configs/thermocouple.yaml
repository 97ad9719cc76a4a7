# yaml-language-server: $schema=schema.json
# A logger writes thermocouple millivolts, and spcmon watches degrees.
# type-k.json comes from the ITS-90 table beside it: spcmon calibrate configs/type-k.csv
store: thermocouple.db
sources:
  - {type: file, path: furnace.csv}
channels:
  "zone *":
    calibration: type-k.json
    spec: {low: 840, high: 860}   # in °C, like everything else about these channels
    min_effect: 0.5 °C
