"""Random expressions that cannot fail, and that have one right value."""

from dataclasses import dataclass
from random import Random

from tables import TEXTS

# The kinds whose values can be compared, grouped and sorted.
EXACT = ["int", "float", "text", "bool", "time"]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]


@dataclass(frozen=True)
class Term:
    sql: str
    kind: str


@dataclass(frozen=True)
class Scope:
    random: Random
    columns: list[Term]

    def __add__(self, other: "Scope") -> "Scope":
        return Scope(self.random, self.columns + other.columns)

    def of(self, *kinds: str) -> list[Term]:
        return [column for column in self.columns if column.kind in kinds]

    def some(self, least: int, most: int) -> list[Term]:
        """Different columns, of exact kinds."""
        exact = self.of(*EXACT)
        return self.random.sample(exact, min(self.random.randint(least, most), len(exact)))

    def kind(self) -> str:
        return self.random.choice(self.of(*EXACT)).kind

    def term(self, kind: str | None = None) -> Term:
        """Mostly a column."""
        kind = kind or self.kind()
        return Term(self.value(kind, self.random.choice([0, 0, 0, 1, 2])), kind)

    def constant(self, kind: str) -> str:
        choices = {
            "int": ["0", "1", "2", "3", "5"],
            "float": ["5e-1", "1e0", "2e0", "1.25e0"],
            "text": [f"'{text}'" for text in TEXTS],
            "bool": ["true", "false"],
            "time": ["timestamp '2024-05-01 23:59:10'", "timestamp '2024-05-02 00:00:00'"],
        }
        return self.random.choice(choices[kind])

    def value(self, kind: str, depth: int) -> str:
        """It reads a column, if need be one of another kind."""
        if not (columns := self.of(kind)):
            return f"case when {self.condition(0)} then {self.constant(kind)} else {self.constant(kind)} end"
        if depth == 0:
            return self.random.choice(columns).sql
        if kind == "bool":
            return f"({self.condition(depth - 1)})"
        a, b, constant = self.value(kind, depth - 1), self.value(kind, 0), self.constant(kind)
        forms = {
            "int": [f"({a} + {b})", f"({a} - {constant})", f"({a} * 2)", f"({a} % 3)", f"({a} // 2)", f"abs({a})"],
            "float": [f"({a} + {b})", f"({a} * 2)", f"({a} / 2)", f"(- {a})", f"floor({a})"],
            "text": [f"({a} || {b})", f"upper({a})", f"left({a}, 1)"],
            "time": [f"({a} + interval '10 seconds')", f"date_trunc('minute', {a})"],
        }[kind]
        forms += [f"coalesce({a}, {constant})", f"nullif({a}, {constant})", f"greatest({a}, {b})"]
        return self.random.choice([*forms, f"case when {self.condition(0)} then {a} else {b} end"])

    def condition(self, depth: int = 1) -> str:
        if depth and self.random.random() < 0.4:
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.random.choice([f"({a} and {b})", f"({a} or {b})", f"({a} or {b})", f"(not ({a}))"])
        kind = self.kind()
        a, b, constant = self.value(kind, depth), self.value(kind, 0), self.constant(kind)
        forms = [f"{a} is null", f"{a} is not null", f"{a} is not null", f"({a} is distinct from {constant})"]
        if kind == "bool":
            return self.random.choice([*forms, a, a, f"{a} is not true"])
        forms += [f"{a} {self.random.choice(COMPARISONS)} {other}" for other in (b, constant, constant, constant)]
        forms += [f"{a} {word} ({constant}, {self.constant(kind)})" for word in ("in", "not in")]
        return self.random.choice([*forms, f"{a} like 'a%'" if kind == "text" else f"{a} between {constant} and {b}"])

    def against(self, other: "Scope", comparison: str = "=") -> str:
        """Compares something of this scope with something of the other."""
        shared = [column.kind for column in self.of(*EXACT) if other.of(column.kind) and column.kind != "bool"]
        kind = self.random.choice(shared or ["int"])
        is_mixed = kind == "int" and other.of("float") and self.random.random() < 0.1
        sides = [self.term(kind).sql, other.term("float" if is_mixed else kind).sql]
        return f" {comparison} ".join(self.random.sample(sides, 2))

    def order(self, terms: list[str]) -> str:
        endings = ["", "", " desc", " desc", " nulls first", " desc nulls first", " asc nulls last"]
        return ", ".join(term + self.random.choice(endings) for term in terms)

    def aggregate(self, is_over: bool = False) -> Term:
        random = self.random
        number, anything, text = self.term(random.choice(["int", "int", "float"])), self.term(), self.term("text").sql
        distinct = "distinct " * (random.random() < 0.2 and not is_over)
        calls = [
            *[("count(*)", "int"), (f"sum({distinct}{number.sql})", number.kind)] * 3,
            *[(f"{name}({anything.sql})", anything.kind) for name in ("min", "max", "min", "max")],
            (f"count({distinct}{anything.sql})", "int"),
            (f"avg({distinct}{number.sql})", "rough"),
            (f"{random.choice(['stddev', 'stddev_pop', 'variance', 'var_pop'])}({distinct}{number.sql})", "rough"),
            (f"median({distinct}{number.sql})", "float"),
            (f"{random.choice(['bool_and', 'bool_or'])}({self.condition(0)})", "bool"),
            (f"count_if({self.condition(0)})", "int"),
            # Rows that tie have the same argument.
            (f"{random.choice(['arg_min', 'arg_max'])}(1 - {number.sql}, {number.sql})", number.kind),
            (f"any_value({number.sql} * 0)", number.kind),
        ]
        if rough := [column for column in self.of("rough") if column.sql.endswith("wild")]:
            calls += [(f"{name}({random.choice(rough).sql})", "rough") for name in ("sum", "avg")]
        if not is_over:
            first = [] if distinct else [column.sql for column in self.some(0, 1)]
            items = f"{distinct}{anything.sql} order by {self.order([*first, anything.sql])}"
            calls += [
                (f"count(distinct {anything.sql})", "int"),
                (f"array_agg({items})", "ints" if anything.kind == "int" else "list"),
                (f"string_agg({distinct}{text}, ',' order by {self.order([*first, text])})", "text"),
            ]
        sql, kind = random.choice(calls)
        return Term(sql + f" filter (where {self.condition(0)})" * (random.random() < 0.15), kind)

    def aggregates(self) -> list[Term]:
        return [self.aggregate() for _ in range(self.random.randint(1, 3))]

    def exact_aggregate(self) -> Term:
        while (call := self.aggregate()).kind not in EXACT:
            pass
        return call
