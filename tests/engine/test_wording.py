"""Finding the name that a misspelling stands for."""

import random

from launchbay.protocol.wording import nearest, suggest


def test_one_slip_anywhere_is_found_among_thousands_of_names():
    chance = random.Random(0)
    names = ["".join(chance.choices("abcdefgh_", k=chance.randint(12, 190))) for _ in range(4000)]
    for name in names[:40]:
        place = chance.randrange(len(name))
        slip = chance.choice(["", "X", name[place] * 2])
        assert nearest(name[:place] + slip + name[place + 1 :], names) == name


def test_an_unlike_name_gets_a_short_list():
    assert nearest("weights", ["x", "y"]) is None
    assert len(suggest("x", [f"{index}" * 1000 for index in range(4000)])) < 3000
