# yaml-language-server: $schema=schema.json
# Bare numbers, whose channel is their topic, and JSON: mosquitto_pub -t plant/oven/zone1 -m 180.2
store: mqtt.db
sources:
  - type: mqtt
    host: ${MQTT_HOST:-127.0.0.1}
    topics: ["plant/#"]
    # username: spcmon
    # password: ${MQTT_PASSWORD}
    # tls: true
channels:
  plant/oven/*: {unit: °C, valid: {low: 0, high: 400}, min_effect: 0.5 °C}
  plant/*/heartbeat: {ignore: true}
