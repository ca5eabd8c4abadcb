"""Path precedence."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.plan.access import Access, Rule, Rules
from stockade.policy.model import Kind, Origin

MANAGED = "managed"
PATHS = ["/" + "/".join(names) for n in range(4) for names in product(("a", "aa"), repeat=n)]
SHOWN = [Kind.WRITE, Kind.READ, Kind.PRIVATE, Kind.TOOL, Kind.SYSTEM]
DENIALS = [Kind.DENY, Kind.SECRET]
KINDS = [*SHOWN, *DENIALS, Kind.PROTECT, Kind.GUARD, Kind.UNPROTECT]


def rule(kind, path, source="user"):
    return Rule(kind, path, Origin(source), 0)


def rules(kinds=KINDS, sources=("user", MANAGED)):
    # Most lie on one line of descent, where they meet.
    paths = st.sampled_from(["/", "/a", "/a/a", "/a/a/a", "/aa", "/a/aa"])
    return st.builds(rule, st.sampled_from(kinds), paths, st.sampled_from(sources))


def table(given_rules):
    found = Rules({MANAGED})
    for each in given_rules:
        found.add(each)
    return found


def reach(given_rules):
    """For each path, how far the host's file is open: 0 not at all, 1 to read, 2 to write."""
    found = table(given_rules)
    return {p: {Access.READ: 1, Access.WRITE: 2}.get(found.verdict(p).access, 0) for p in PATHS}


def names(path):
    return path.rstrip("/").split("/")


def modelled(given_rules, path):
    """The same, by comparing the depth of each kind's deepest rule."""
    over = [r for r in given_rules if names(path)[: len(names(r.path))] == names(r.path)]

    def depth(*kinds, source=None):
        chosen = (r for r in over if r.kind in kinds and source in (None, r.origin.source))
        return max((len(names(r.path)) for r in chosen), default=0)

    def binds(kind):
        deepest = depth(kind, source=MANAGED)
        return deepest and deepest >= depth(Kind.READ, Kind.WRITE, source=MANAGED)

    grant = max(SHOWN, key=depth)
    if depth(grant) <= depth(*DENIALS) or grant is Kind.PRIVATE or binds(Kind.DENY):
        return 0
    guarded = depth(Kind.GUARD) > depth(Kind.UNPROTECT) or binds(Kind.PROTECT)
    return 2 if grant is Kind.WRITE and depth(grant) > depth(Kind.PROTECT) and not guarded else 1


@pytest.mark.parametrize(
    ("written", "access", "decider"),
    [
        ("read /aa", Access.ABSENT, None),
        ("write /a; read /a/a", Access.READ, 1),
        ("write /a; read /a", Access.WRITE, 0),
        ("write /a; deny /a/a", Access.HIDDEN, 1),
        ("write /a; deny /a", Access.ABSENT, 1),
        ("write /; deny /a; read /a/a", Access.READ, 2),
        ("private /a; deny /a/a", Access.PRIVATE, 1),
        ("write /; protect /a; write /a/a", Access.WRITE, 2),
        ("write /; guard /a; write /a/a", Access.READ, 1),
        ("write /; guard /a; unprotect /a", Access.WRITE, 0),
        ("write /; protect /a; unprotect /a", Access.READ, 1),
        ("deny /a managed; write /a/a", Access.HIDDEN, 0),
        ("deny /a managed; write /a/a managed", Access.WRITE, 1),
        ("protect /a managed; write /a/a", Access.READ, 0),
    ],
)
def test_a_verdict_names_the_rule_that_decided(written, access, decider):
    found = [rule(Kind(kind), *rest) for kind, *rest in map(str.split, written.split(";"))]
    verdict = table(found).verdict("/a/a/a")
    assert (verdict.access, verdict.rule) == (access, None if decider is None else found[decider])


@given(st.lists(rules(), max_size=10).flatmap(lambda r: st.tuples(st.just(r), st.permutations(r))))
def test_the_order_of_rules_does_not_matter(orders):
    one, other = map(table, orders)
    assert list(map(one.verdict, PATHS)) == list(map(other.verdict, PATHS))


@given(st.lists(rules(), min_size=3, max_size=10))
def test_verdicts_agree_with_the_model(found):
    assert reach(found) == {path: modelled(found, path) for path in PATHS}


@given(st.lists(rules(), max_size=10), rules([*DENIALS, Kind.PROTECT, Kind.GUARD]))
def test_a_restriction_never_widens_anything(found, restriction):
    before, after = reach(found), reach([*found, restriction])
    assert all(after[path] <= before[path] for path in PATHS)


@given(st.lists(rules(sources=["user"]), max_size=10))
def test_no_rule_of_a_users_lifts_a_managed_denial(found):
    after = reach([*found, rule(Kind.DENY, "/a", MANAGED)])
    assert not any(after[path] for path in PATHS if names(path)[:2] == names("/a"))
