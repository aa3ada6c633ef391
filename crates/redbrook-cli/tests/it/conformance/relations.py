"""What a generated query is made of."""

import re
from dataclasses import dataclass, replace
from itertools import count
from random import Random

from expressions import EXACT, Scope, Term
from tables import COLUMNS, KEYS, TIMED


def either(ours: str, duckdb: str) -> str:
    """SQL that the two spell differently."""
    return f"«{ours}¦{duckdb}»"


def spelt(sql: str, for_duckdb: bool = False) -> str:
    while "«" in sql:
        sql = re.sub("«([^«¦»]*)¦([^«¦»]*)»", r"\2" if for_duckdb else r"\1", sql)
    return sql


@dataclass(frozen=True)
class Relation:
    # A query, or the name of a table, a view or a common table expression.
    sql: str
    # At least one is of an exact kind.
    columns: dict[str, str]
    # Whether the manual promises that its result only appends.
    appends: bool
    # A guess at its number of rows.
    size: float
    # The queries in it that can run by themselves.
    parts: tuple["Relation", ...] = ()

    @property
    def is_named(self) -> bool:
        return self.sql.isidentifier()

    @property
    def is_table(self) -> bool:
        return self.columns is COLUMNS

    def named(self, name: str) -> "Relation":
        return replace(self, sql=name, parts=(self,))


def table(name: str) -> Relation:
    return Relation(name, COLUMNS, name not in KEYS, 20)


def mentions(sql: str, name: str) -> bool:
    return re.search(rf"\b{name}\b", sql) is not None


def waits(sql: str) -> bool:
    """Whether some of its rows may wait for a watermark."""
    return any(mentions(sql, name) for name in TIMED)


@dataclass(frozen=True)
class Input:
    """A relation in `from`."""

    sql: str
    alias: str
    scope: Scope


class Builder:
    def __init__(self, random: Random) -> None:
        self.random, self.numbers = random, count(1)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers)}"

    def read(self, relation: Relation, is_alone: bool = False) -> Input:
        """Only what `is_alone` in its query may have its columns read by their bare names."""
        alias = self.fresh("t")
        prefix = "" if is_alone and self.chance(0.5) else f"{alias}."
        scope = Scope(self.random, [Term(prefix + name, kind) for name, kind in relation.columns.items()])
        return Input(f"{relation.sql} {alias}" if relation.is_named else f"({relation.sql}) {alias}", alias, scope)

    def where(self, scope: Scope, probability: float = 0.25) -> str:
        return f" where {scope.condition()}" if self.chance(probability) else ""

    def outputs(self, scope: Scope) -> list[Term]:
        others = self.random.sample(scope.columns, min(len(scope.columns), self.random.randint(0, 2)))
        # Times go on more often, for the windows and joins of the queries around this one.
        others += scope.of("time")[:1] * self.chance(0.3)
        return [scope.term() for _ in range(self.random.randint(1, 2))] + others

    def select(
        self, terms: list[Term], rest: str, *inputs: Relation, appends: bool = False, size: float = 0, word: str = "select"
    ) -> Relation:
        """With `appends`, it appends if its inputs do. In `rest`, `{0}` is the name of the first column."""
        if not any(term.kind in EXACT for term in terms):
            terms = [*terms, Term("1", "int")]
        columns, items = {}, []
        for term in terms:
            own = re.fullmatch(r"(?:t\d+\.)?(c\d+|k|num|s|x|id)", term.sql)
            keeps_name = own is not None and own[1] not in columns and self.chance(0.3)
            name = own[1] if own and keeps_name else self.fresh("c")
            columns[name] = term.kind
            items.append(term.sql if keeps_name else f"{term.sql} as {name}")
        sql = f"{word} {', '.join(items)} from {rest.format(*columns)}"
        appends = appends and all(each.appends for each in inputs)
        return Relation(sql, columns, appends, size or max(each.size for each in inputs), inputs)
