# Copies the flights into the stream that departures-stream.yaml reads:
#
#   redbrook run examples/load-flights.yaml --store redis://localhost
name: load-flights
source:
  file: {path: ../cases/data/flights.csv, nulls: [NA]}
sinks:
  - stream: {key: flights}
