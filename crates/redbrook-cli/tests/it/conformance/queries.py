"""Random queries that do not go by event time. Each has one right result: wherever order matters, ties are equal rows."""

from collections.abc import Callable
from dataclasses import replace

from expressions import COMPARISONS, EXACT, Scope, Term
from relations import Builder, Relation

JOINS = ["join", "join", "left join", "left join", "right join", "full join"]
STARTS = ["unbounded preceding", "3 preceding", "1 preceding", "current row", "1 following"]
ENDS = ["1 preceding", "current row", "current row", "2 following", "unbounded following"]


class Queries(Builder):
    def unary(self) -> list[Callable[[Relation], Relation]]:
        return [self.project, self.distinct, *[self.group] * 3, self.over, self.over, self.top, self.limit, self.unnest]

    def binary(self) -> list[Callable[[Relation, Relation], Relation]]:
        return [*[self.join] * 5, self.join_one_row, *[self.set_operation] * 2, *[self.subquery] * 4]

    def project(self, relation: Relation) -> Relation:
        source = self.read(relation, is_alone=True)
        rest = source.sql + self.where(source.scope, 0.7)
        if not relation.is_table and self.chance(0.3):
            return replace(relation, sql=f"select * from {rest}", parts=(relation,))
        return self.select(self.outputs(source.scope), rest, relation, appends=True)

    def distinct(self, relation: Relation) -> Relation:
        source = self.read(relation, is_alone=True)
        terms = [source.scope.term() for _ in range(self.random.randint(1, 2))]
        rest = source.sql + self.where(source.scope)
        if self.chance(0.3):
            rest += f" order by {source.scope.order([term.sql for term in terms])}"
            return self.select(terms, rest, relation, word=f"select distinct on ({terms[0].sql})")
        return self.select(terms, rest, relation, word="select distinct")

    def group(self, relation: Relation) -> Relation:
        source = self.read(relation, is_alone=True)
        return self.grouped(source.scope, source.sql + self.where(source.scope), relation)

    def grouped(self, scope: Scope, rest: str, *inputs: Relation) -> Relation:
        keys = list(dict.fromkeys(scope.term() for _ in range(self.random.choice([0, 1, 1, 1, 2]))))
        calls = scope.aggregates()
        if self.chance(0.2):
            calls.append(Scope(self.random, [*keys, scope.exact_aggregate()]).term())
            # Or the whole query might have no aggregate.
            calls.append(Term("count(*)", "int"))
        # In a join, an alias might also be the name of two columns.
        rest += f" group by {', '.join(self.references(keys, len(inputs) == 1))}" * bool(keys) + self.having(scope)
        if keys and self.chance(0.15):
            order = scope.order([scope.exact_aggregate().sql, *(key.sql for key in keys)])
            if self.chance(0.5):
                rest += f" order by {order} limit 3"
            else:
                calls.append(Term(f"row_number() over (order by {order})", "int"))
        return self.select(keys + calls, rest, *inputs, size=8 ** len(keys))

    def references(self, terms: list[Term], by_alias: bool = True) -> list[str]:
        """To the first columns of a query: by expression, position or alias."""
        ways = [[term.sql, str(place + 1)] + [f"{{{place}}}"] * by_alias for place, term in enumerate(terms)]
        return [self.random.choice(each) for each in ways]

    def having(self, scope: Scope) -> str:
        return f" having {Scope(self.random, [scope.exact_aggregate()]).condition(0)}" if self.chance(0.2) else ""

    def join(self, left: Relation, right: Relation) -> Relation:
        a, b, kind = self.read(left), self.read(right), self.random.choice(JOINS)
        scope, size = a.scope + b.scope, max(left.size * right.size / 5, left.size, right.size)
        on = " and ".join([a.scope.against(b.scope) for _ in range(1 + self.chance(0.15))] + self.extras(a.scope, b.scope))
        if self.chance(0.05):
            rest = f"{a.sql} {self.random.choice(['semi', 'anti'])} join {b.sql} on {on}"
            return self.select(self.outputs(a.scope), rest, left, right)
        if kind == "join" and self.chance(0.2):
            rest = f"{a.sql}, {b.sql} where {on}"
        elif left.is_table and right.is_table and self.chance(0.1):
            rest, scope = f"{a.sql} {kind} {b.sql} using (k)", scope + Scope(self.random, [Term("k", "int")] * 3)
        elif right.is_named and size < 200 and self.chance(0.2):
            c, second = self.read(right), self.random.choice(JOINS)
            rest = f"{a.sql} {kind} {b.sql} on {on} {second} {c.sql} on {scope.against(c.scope)}"
            kind, scope, size = kind if second == "join" else second, scope + c.scope, size * right.size / 5
        else:
            rest = f"{a.sql} {kind} {b.sql} on {on}{self.where(scope)}"
        if self.chance(0.2):
            return self.grouped(scope, rest, left, right)
        terms = [a.scope.term(), b.scope.term(), *self.outputs(scope)]
        return self.select(terms, rest, left, right, appends=kind == "join", size=size)

    def extras(self, left: Scope, right: Scope) -> list[str]:
        """What a join asks beside its equality."""
        across = left.against(right, self.random.choice(COMPARISONS[1:]))
        conditions = [left.condition(), right.condition(), across, f"({across} or {(left + right).condition(0)})"]
        return self.random.sample(conditions, self.random.choice([0, 0, 1, 1, 2]))

    def join_one_row(self, left: Relation, right: Relation) -> Relation:
        inner = self.read(right, is_alone=True)
        one = self.select([inner.scope.exact_aggregate(), inner.scope.aggregate()], inner.sql, right, size=1)
        a, b = self.read(left), self.read(one)
        on = a.scope.against(b.scope, self.random.choice(COMPARISONS))
        forms = [f"{a.sql} cross join {b.sql}", f"{a.sql}, {b.sql} where {on}", f"{b.sql} join {a.sql} on {on}"]
        rest = self.random.choice([*forms, f"{a.sql} left join {b.sql} on {on}"])
        return self.select(self.outputs(a.scope) + b.scope.columns, rest, left, one)

    def set_operation(self, left: Relation, right: Relation) -> Relation:
        a, b = self.read(left, is_alone=True), self.read(right, is_alone=True)
        kinds = [a.scope.kind() for _ in range(self.random.choice([1, 1, 2]))]
        first, second = (
            self.select([each.scope.term(kind) for kind in kinds], each.sql + self.where(each.scope), relation, appends=True)
            for each, relation in ((a, left), (b, right))
        )
        word = self.random.choice(["union", "union all", "union all", "intersect", "except"])
        sql = f"({first.sql}) {word} ({second.sql})" if self.chance(0.5) else f"{first.sql} {word} {second.sql}"
        appends = word == "union all" and left.appends and right.appends
        if self.chance(0.1):
            sql, appends = f"{sql} order by {a.scope.order(list(first.columns))} limit 4", False
        return Relation(sql, first.columns, appends, left.size + right.size, (first, second))

    def subquery(self, outer: Relation, inner: Relation) -> Relation:
        source = self.read(outer)
        scope, terms = source.scope, self.outputs(source.scope)
        match self.random.randrange(8):
            case 0 | 1:
                return self.select([*terms, self.scalar(scope, inner)], source.sql + self.where(scope), outer, inner)
            case 2:
                return self.select([*terms, Term(f"({self.test(scope, inner)})", "bool")], source.sql, outer, inner)
            case 3:
                key, call = scope.some(1, 1)[0], Term("count(*)", "int")
                having = self.test(Scope(self.random, [key, call]), inner, may_correlate=False)
                return self.select([key, call], f"{source.sql} group by {key.sql} having {having}", outer, inner)
        test = self.test(scope, inner)
        if self.chance(0.35):
            other = self.random.choice([scope.condition(0), self.test(scope, inner)])
            test = self.random.choice([f"{test} and {other}", f"{test} or {other}", f"not ({test} or {other})"])
        return self.select(terms, f"{source.sql} where {test}", outer, inner)

    def correlated(self, outer: Scope, relation: Relation, probability: float) -> tuple[Scope, str]:
        source = self.read(relation, is_alone=True)
        conditions = [source.scope.condition()] * self.chance(0.4)
        if self.chance(probability):
            conditions += [outer.against(source.scope) for _ in range(1 + self.chance(0.15))]
        return source.scope, source.sql + f" where {' and '.join(conditions)}" * bool(conditions)

    def scalar(self, outer: Scope, relation: Relation, may_correlate: bool = True) -> Term:
        if relation.sql in ("live1", "live2") and may_correlate and self.chance(0.3):
            source = self.read(relation, is_alone=True)
            term, by_key = source.scope.term(), f"{source.alias}.id = {outer.term('int').sql}"
            return Term(f"(select {term.sql} from {source.sql} where {by_key})", term.kind)
        if self.chance(0.15):
            inner, rest = self.correlated(outer, relation, 0.3 * may_correlate)
            term = inner.term()
            return Term(f"(select {term.sql} from {rest} order by {inner.order([term.sql])} limit 1)", term.kind)
        inner, rest = self.correlated(outer, relation, 0.6 * may_correlate)
        call = inner.exact_aggregate()
        if call.kind == "int" and self.chance(0.2):
            call = Term(f"coalesce({call.sql}, 0) + 1", "int")
        return Term(f"(select {call.sql} from {rest})", call.kind)

    def test(self, outer: Scope, relation: Relation, may_correlate: bool = True) -> str:
        negation = "not " * self.chance(0.5)
        match self.random.randrange(3):
            case 0:
                inner, rest = self.correlated(outer, relation, 0.3 * may_correlate)
                kind = inner.kind()
                return f"{outer.term(kind).sql} {negation}in (select {inner.term(kind).sql} from {rest})"
            case 1 if may_correlate and self.chance(0.3):
                source = self.read(relation, is_alone=True)
                unequal = outer.against(source.scope, self.random.choice(COMPARISONS[1:]))
                return f"{negation}exists (select * from {source.sql} where {outer.against(source.scope)} and {unequal})"
            case 1:
                return f"{negation}exists (select 1 from {self.correlated(outer, relation, 0.85 * may_correlate)[1]})"
        value = self.scalar(outer, relation, may_correlate)
        return f"{outer.term(value.kind).sql} {self.random.choice(COMPARISONS)} {value.sql}"

    def over(self, relation: Relation) -> Relation:
        source = self.read(relation, is_alone=True)
        scope, shown = source.scope, source.scope.some(1, 3)
        partition = self.partition(scope.some(0, 2))
        calls, windows = [self.among_peers(scope, partition) for _ in range(self.random.choice([0, 1, 1, 2]))], ""
        if not calls or self.chance(0.3):
            window = f"{partition}order by {scope.order([column.sql for column in shown])}"
            if self.chance(0.3):
                name = self.fresh("w")
                window, windows = name, f" window {name} as ({window})"
            calls += [self.by_position(Scope(self.random, shown), window) for _ in range(self.random.randint(1, 2))]
        rest = source.sql + self.where(scope) + windows
        if calls[0].kind in EXACT and self.chance(0.2):
            rest += f" qualify {Scope(self.random, calls[:1]).condition(0)}"
        return self.select(shown + calls, rest, relation)

    def partition(self, terms: list[Term]) -> str:
        return f"partition by {', '.join(term.sql for term in terms)} " * bool(terms)

    def frame(self, may_follow: bool = True) -> str:
        start = self.random.choice(STARTS if may_follow else STARTS[:-1])
        ends = ENDS[{"current row": 1, "1 following": 3}.get(start, 0) : None if may_follow else 3]
        return f"between {start} and {self.random.choice(ends)}"

    def among_peers(self, scope: Scope, partition: str) -> Term:
        """A call that gives the same to rows that tie."""
        call, order = scope.aggregate(is_over=True), f"order by {scope.order([each.sql for each in scope.some(1, 2)])}"
        match self.random.randrange(4):
            case 0:
                return Term(f"{self.random.choice(['rank', 'dense_rank'])}() over ({partition}{order})", "int")
            case 1:
                order = ""
            case 2:
                order = f"order by {scope.order([scope.term('int').sql])} range {self.frame()}"
        return Term(f"{call.sql} over ({(partition + order).strip()})", call.kind)

    def by_position(self, scope: Scope, window: str, may_follow: bool = True) -> Term:
        """A call that tells all rows apart. The window must be in the order of all that it reads."""
        over = window if window.isidentifier() else f"({window})"
        match self.random.randrange(4):
            case 0:
                return Term(f"row_number() over {over}", "int")
            case 1:
                term, name = scope.term(), self.random.choice(["lag", "lead"]) if may_follow else "lag"
                more = self.random.choice(["", "", ", 2", f", 1, {scope.constant(term.kind)}"])
                return Term(f"{name}({term.sql}{more}) over {over}", term.kind)
        call = scope.aggregate(is_over=True)
        if self.chance(0.2):
            term = scope.term()
            call = Term(f"{self.random.choice(['first_value', 'last_value'])}({term.sql})", term.kind)
        return Term(f"{call.sql} over ({window} rows {self.frame(may_follow)})", call.kind)

    def top(self, relation: Relation, window: str | None = None) -> Relation:
        """The first rows of each partition. Within each `window`, they are final."""
        source = self.read(relation, is_alone=True)
        shown, name = source.scope.some(1, 3), self.random.choice(["row_number", "row_number", "rank", "dense_rank"])
        by = [Term(f"{source.alias}.{window}", "time")] * bool(window) + source.scope.some(0, 1 if window else 2)
        order = source.scope.order([column.sql for column in (shown if name == "row_number" else shown[:1])])
        place = Term(f"{name}() over ({self.partition(by)}order by {order})", "int")
        bound = self.random.choice(["= 1", "= 1", "<= 1", "<= 2", "< 4", "= 2", "between 2 and 3"])
        rest, appends = source.sql + self.where(source.scope), window is not None
        match self.random.randrange(3):
            case 0:
                return self.select(by + shown, f"{rest} qualify {place.sql} {bound}", relation, appends=appends)
            case 1:
                return self.select([place, *by, *shown], f"{rest} qualify {{0}} {bound}", relation, appends=appends)
        ranked = self.select([place, *by, *shown], rest, relation, appends=appends)
        outer = self.read(ranked, is_alone=True)
        terms = outer.scope.columns[self.chance(0.5) :]
        return self.select(terms, f"{outer.sql} where {outer.scope.columns[0].sql} {bound}", ranked, appends=True)

    def limit(self, relation: Relation) -> Relation:
        source = self.read(relation, is_alone=True)
        shown, limit = source.scope.some(1, 3), self.random.choice([0, 1, 1, 2, 3, 3, 5, 5, 10, 50])
        by = self.references(shown)
        order = source.scope.order([source.scope.term().sql] * self.chance(0.3) + self.random.sample(by, len(by)))
        offset = f" offset {self.random.randint(0, 4)}" * self.chance(0.4)
        rest = f"{source.sql}{self.where(source.scope)} order by {order} limit {limit}{offset}"
        return self.select(shown, rest, relation, size=limit + 1)

    def unnest(self, relation: Relation) -> Relation:
        source = self.read(relation)
        scope, size = source.scope, relation.size * 2
        items = self.random.choice([column.sql for column in scope.of("ints")] or [f"[{scope.term('int').sql}, 1]"])
        if self.chance(0.5):
            terms, rest = [Term(f"unnest({items})", "int")], source.sql + self.where(scope)
        else:
            alias, comma = self.fresh("t"), self.random.choice([",", " cross join"])
            terms = [Term(f"{alias}.item", "int")]
            rest = f"{source.sql}{comma} unnest({items}) as {alias}(item){self.where(scope + Scope(self.random, terms))}"
        return self.select(self.outputs(scope) + terms, rest, relation, appends=True, size=size)
