# departures.yaml, from one Redis stream to another. Kill it whenever you like and start it again: each row is
# written exactly once. load-flights.yaml fills the first stream.
#
#   redbrook run examples/departures-stream.yaml --store redis://localhost
#   redis-cli XRANGE departures - + COUNT 3
#
# It runs until it is stopped, and the last day's windows wait for later flights. With --drain it closes them and exits.
name: departures-stream
source:
  stream: {key: flights}
  fields: {dep_delay: int}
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
  - stream: {key: departures, format: json}
