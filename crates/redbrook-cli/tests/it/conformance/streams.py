"""Random queries that go by event time. DuckDB has no windows or `as of` in this form, so it gets their definitions."""

from collections.abc import Callable
from dataclasses import replace

from expressions import Scope, Term
from queries import JOINS, Queries
from relations import Input, Relation, either, table
from tables import COLUMNS, KEYS, TIMED, UNTIMED

# A step and a size, in seconds.
TUMBLES = [(10, 10), (7, 7), (30, 30), (60, 60)]
HOPS = [(10, 30), (20, 40), (20, 30), (30, 30)]


def seconds(count: int) -> str:
    return f"interval '{count} seconds'"


class Streams(Queries):
    def timed(self) -> list[Callable[[], Relation]]:
        windows = [self.window, self.session, self.bucket, self.regroup, self.join_windows, self.rank_in_windows]
        return [*windows, self.interval_join, self.interval_join, self.as_of, self.over_time]

    def unary(self) -> list[Callable[[Relation], Relation]]:
        return [*super().unary(), self.any_window, self.recent]

    def binary(self) -> list[Callable[[Relation, Relation], Relation]]:
        return [*super().binary(), self.any_interval_join]

    def stream(self) -> Relation:
        """It has its event time in `ts`."""
        if self.chance(0.7):
            return table(self.random.choice(TIMED))
        selects = []
        for name in self.random.sample(TIMED, 1 + self.chance(0.4)):
            source = self.read(table(name), is_alone=True)
            selects.append(f"select {', '.join(COLUMNS)} from {source.sql}{self.where(source.scope, 0.7)}")
        return Relation(" union all ".join(selects), dict(COLUMNS), True, 20 * len(selects))

    def by_name(self, relation: Relation, build: Callable[[Relation], Relation]) -> Relation:
        """Builds a query on a relation's name, which `with` gives it if it has none."""
        if relation.is_named:
            return build(relation)
        name = self.fresh("cte")
        query = build(relation.named(name))
        return replace(query, sql=f"with {name} as ({relation.sql}) {query.sql}", parts=(relation,))

    def windowed(self, relation: Relation, call: str, definition: str) -> tuple[Input, list[Term]]:
        source = self.read(relation, is_alone=True)
        bounds = [Term(f"{source.alias}.window_{end}", "time") for end in ("start", "end")]
        return replace(source, sql=f"{either(call, f'({definition})')} {source.alias}"), bounds

    def panes(self, relation: Relation, shape: tuple[int, int], time: str = "ts") -> tuple[Input, list[Term]]:
        (every, size), name = shape, relation.sql
        call = f"hop({name}, {time}, {seconds(every)}, {seconds(size)})"
        if every == size and self.chance(0.9):
            call = f"tumble({name}, {time}, {seconds(size)})"
        start = f"time_bucket({seconds(every)}, {time}, timestamp '1970-01-01') - back * {seconds(every)}"
        bounds = f"{start} as window_start, window_start + {seconds(size)} as window_end"
        definition = f"select *, {bounds} from {name}, range(4) steps(back) where {time} < window_end"
        return self.windowed(relation, call, definition)

    def shape(self) -> tuple[int, int]:
        return self.random.choice(self.random.choice([TUMBLES, HOPS]))

    def window(self, shape: tuple[int, int] | None = None) -> Relation:
        """Its first two columns are its windows' bounds."""

        def build(stream: Relation) -> Relation:
            source, bounds = self.panes(stream, shape or self.shape())
            rest = source.sql + self.where(source.scope)
            if self.chance(0.2):
                return self.select(bounds + self.outputs(source.scope), rest, stream, appends=True, size=50)
            return self.per_window(bounds + source.scope.some(0, 2), source.scope, rest, stream)

        return self.by_name(self.stream(), build)

    def per_window(self, keys: list[Term], scope: Scope, rest: str, *inputs: Relation) -> Relation:
        rest += f" group by {', '.join(key.sql for key in self.random.sample(keys, len(keys)))}{self.having(scope)}"
        return self.select(keys + scope.aggregates() * self.chance(0.9), rest, *inputs, appends=True, size=30)

    def any_window(self, relation: Relation) -> Relation:
        """By a time that need not be an event time, of rows that may change."""
        if not (times := [name for name, kind in relation.columns.items() if kind == "time"]):
            return self.group(relation)

        def build(named: Relation) -> Relation:
            source, bounds = self.panes(named, self.shape(), time := self.random.choice(times))
            rest = f"{source.sql} where {source.alias}.{time} is not null"
            return replace(self.per_window(bounds + source.scope.some(0, 1), source.scope, rest, named), appends=False)

        return self.by_name(relation, build)

    def recent(self, relation: Relation) -> Relation:
        """Each row is either years too old, or in time for a century."""
        source = self.read(relation, is_alone=True)
        time = source.scope.term("time").sql
        moved = f"case when {source.scope.condition(0)} then {time} + interval '100 years' else {time} end"
        test = self.random.choice([f"{moved} > now() - interval '15 minutes'", f"now() >= {moved}"])
        return self.select(self.outputs(source.scope), f"{source.sql} where {test}", relation)

    def any_interval_join(self, left: Relation, right: Relation) -> Relation:
        """By times that need not be event times, of rows that may change."""
        a, b, kind = self.read(left), self.read(right), self.random.choice(JOINS)
        mine, theirs = a.scope.term("time").sql, b.scope.term("time").sql
        on = f"{a.scope.against(b.scope)} and {mine} between {theirs} - {seconds(30)} and {theirs} + {seconds(10)}"
        terms, size = self.outputs(a.scope) + self.outputs(b.scope), left.size + right.size + left.size * right.size / 10
        return self.select(terms, f"{a.sql} {kind} {b.sql} on {on}", left, right, appends=kind == "join", size=size)

    def session(self) -> Relation:
        def build(stream: Relation) -> Relation:
            names = self.random.sample(["k", "s", "flag"], self.random.randint(0, 2))
            gap, by = seconds(self.random.choice([5, 10, 30])), ", ".join(["true", *names])
            opens = f"coalesce(ts - lag(ts) over (partition by {by} order by ts) > {gap}, true)::int as opens"
            number = f"sum(opens) over (partition by {by} order by ts) as number"
            within = f"over (partition by {by}, number)"
            bounds = f"min(ts) {within} as window_start, max(ts) {within} + {gap} as window_end"
            definition = f"select *, {bounds} from (select *, {number} from (select *, {opens} from {stream.sql}))"
            source, keys = self.windowed(stream, f"session({stream.sql}, ts, {gap})", definition)
            keys += [Term(f"{source.alias}.{name}", COLUMNS[name]) for name in names]
            return self.per_window(keys, source.scope, source.sql, stream)

        if self.chance(0.3):
            untimed = f"select {', '.join(COLUMNS)} from {self.random.choice([*KEYS, *UNTIMED])} where ts is not null"
            return self.by_name(Relation(untimed, dict(COLUMNS), False, 20), build)
        return self.by_name(self.stream(), build)

    def bucket(self) -> Relation:
        stream = self.stream()
        source = self.read(stream, is_alone=True)
        starts = [f"date_trunc('{unit}', {source.alias}.ts)" for unit in ("second", "minute", "minute", "day", "week")]
        starts += [f"time_bucket({seconds(size)}, {source.alias}.ts)" for size in (7, 11, 20, 30, 60)]
        keys = [Term(self.random.choice(starts), "time"), *source.scope.some(0, 2)]
        return self.per_window(keys, source.scope, source.sql + self.where(source.scope), stream)

    def regroup(self) -> Relation:
        windows = self.window()
        source = self.read(windows, is_alone=True)
        keys = self.random.sample(source.scope.columns[:2], self.random.randint(1, 2)) + source.scope.some(0, 1)
        return self.per_window(keys, source.scope, source.sql + self.where(source.scope), windows)

    def join_windows(self) -> Relation:
        shape = self.shape()
        left, right = self.window(shape), self.window(shape)
        a, b = self.read(left), self.read(right)
        on = [f"{a.scope.columns[end].sql} = {b.scope.columns[end].sql}" for end in self.random.choice([[0], [1], [0, 1]])]
        on += [a.scope.against(b.scope)] * self.chance(0.4) + self.extras(a.scope, b.scope)
        rest = f"{a.sql} {self.random.choice(JOINS)} {b.sql} on {' and '.join(on)}"
        return self.select(self.outputs(a.scope) + self.outputs(b.scope), rest, left, right, appends=True, size=100)

    def rank_in_windows(self) -> Relation:
        windows = self.window()
        return self.top(windows, window=self.random.choice(list(windows.columns)[:2]))

    def interval_join(self) -> Relation:
        left, right = self.stream(), self.stream()
        a, b = self.read(left), self.read(right)
        mine, theirs = self.random.sample([f"{a.alias}.ts", f"{b.alias}.ts"], 2)
        offsets = sorted(self.random.choices([-30, -10, -5, 0, 0, 5, 10, 30], k=2))
        low, high = (f"{theirs} {'-+'[by > 0]} {seconds(abs(by))}" if by else theirs for by in offsets)
        bounds = [f"{mine} between {low} and {high}", f"{mine} > {low} and {high} >= {mine}"]
        on = [self.random.choice([f"{a.alias}.k = {b.alias}.k", f"{a.alias}.flag = {b.alias}.flag"])]
        on += [self.random.choice([*bounds, f"{mine} >= {low} and {mine} < {high}"]), *self.extras(a.scope, b.scope)]
        rest = f"{a.sql} {self.random.choice(JOINS)} {b.sql} on {' and '.join(on)}{self.where(a.scope + b.scope)}"
        if self.chance(0.2):
            return self.grouped(a.scope + b.scope, rest, left, right)
        return self.select(self.outputs(a.scope) + self.outputs(b.scope), rest, left, right, appends=True, size=40)

    def as_of(self) -> Relation:
        stream, rates, kind = self.stream(), table("rates"), self.random.choice(["join", "left join"])
        a, b = self.read(stream), self.read(rates)
        on = f"{b.alias}.k = {self.random.choice([f'{a.alias}.k', f'{a.alias}.num % 4'])}"
        ours = f"{kind} rates for system_time as of {a.alias}.ts {b.alias} on {on}"
        join = either(ours, f"asof {kind} {b.sql} on {on} and {a.alias}.ts >= {b.alias}.ts")
        rest = f"{a.sql} {join}{self.where(a.scope + b.scope)}"
        return self.select(self.outputs(a.scope) + self.outputs(b.scope), rest, stream, appends=True)

    def over_time(self) -> Relation:
        stream = self.stream()
        source = self.read(stream, is_alone=True)
        scope, time = source.scope, Term(f"{source.alias}.ts", "time")
        window, shown = f"{self.partition(scope.some(0, 1))}order by {time.sql}", scope.some(1, 2)
        calls, may_follow = [], self.chance(0.2)
        for _ in range(self.random.randint(1, 3)):
            call, reach = scope.aggregate(is_over=True), seconds(self.random.choice([5, 10, 60]))
            end = f"{reach} following" if may_follow else self.random.choice(["current row", f"{seconds(5)} preceding"])
            frame = self.random.choice(["", f" range between {reach} preceding and {end}"])
            if stream.sql == "ticks" and self.chance(0.6):
                calls.append(self.by_position(scope, window, may_follow))
            elif self.chance(0.2):
                calls.append(Term(f"{self.random.choice(['rank', 'dense_rank'])}() over ({window})", "int"))
            else:
                calls.append(Term(f"{call.sql} over ({window}{frame})", call.kind))
        return self.select([time, *shown, *calls], source.sql + self.where(scope), stream, appends=not may_follow)
