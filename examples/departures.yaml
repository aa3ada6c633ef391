# Hourly delay figures for New York's three airports. It needs no server:
#
#   redbrook run examples/departures.yaml
name: departures
source:
  file: {path: ../cases/data/flights.csv, nulls: [NA]}
  fields: {dep_delay: int}
  # The rows are not in the order of their scheduled times.
  time: {field: scheduled, max_delay: 24h}
steps:
  - filter: dep_delay is not null
  - window:
      tumble: 1h
      by: [origin]
      aggregate:
        flights: count(*)
        delayed: count(*) filter (where dep_delay > 15)
        mean_delay: avg(dep_delay)
        worst_delay: max(dep_delay)
sinks:
  - stdout: {}
