from random import Random

from markdown_it.helpers import parseLinkDestination

from raven_reliability.channels.link_targets import parse_target

PIECES = [*"(((()))\\\\ \n\x7f<>aé", "&amp;", "(" * 31, ")" * 31]


def told(target):
    return target.ok and (target.pos, target.str)


def test_any_address_ends_at_the_same_place():
    random, found = Random(1), 0
    for _ in range(20000):
        source = "".join(random.choices(PIECES, k=random.randint(1, 9)))
        start, end = random.randrange(2) % len(source), len(source)
        found += bool(expected := told(parseLinkDestination(source, start, end)))
        assert told(parse_target(source, start, end)) == expected, source
    assert found > 2000
