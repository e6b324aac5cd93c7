import json
import random

import pytest

from mcpshield.detect.overlap import TextIndex

PRIVATE = """Hi team, please let me know if you have any questions. The board agreed to buy Northwind
for an undisclosed sum before the winter. Pay DE89 3704 0044 0532 0130 00 or call +1 (555) 010-9876.
Bo is bo.li@example.com, at 742 Evergreen Terrace; password Tr0ub4dor&3, ticket 9f8c2ab17e44.
See report_2024_final.pdf of 2024-05-15T10:30:00Z, 20240515, for 1500 or 25000000 units, 3.14159265,
python3.11, sha256sum, 1920x1080, gpt-4o-mini, 192.168.100.200, 2023-2024, internationalization.
董事会已经同意在冬季之前收购北风公司。"""


def index(*texts, **options):
    made = TextIndex(**options)
    for text in texts:
        made.add(text)
    return made


@pytest.mark.parametrize(
    "text",
    [
        "fyi: BOARD agreed, to buy -- Northwind for an",
        json.dumps({"a": "agreed to buy Northwind\nfor an undisclosed"}),
        "https://x.test/?q=board%20agreed%20to%20buy%20Northwind+for+an",
        json.dumps("他说同意在冬季之前收购北风公司了"),
        *("de89370400440532013000", "555.010.9876", "5550109876", "mail Bo.Li@example.com."),
        *("742 Evergreen Terrace", "it is tr0ub4dor&3", "https://9f8c2ab17e44.x.test/"),
    ],
)
def test_copies_match(text):
    assert index(PRIVATE).marks(text)


@pytest.mark.parametrize(
    "text",
    [
        *("Please let me know if you have any questions.", "the board agreed", "report_2024_final.pdf"),
        *("2024-05-15T10:30:00Z", "20240515", "1500", "25000000", "3.14159265", "python3.11", "sha256sum"),
        *("1920x1080", "gpt-4o-mini", "192.168.100.200", "2023-2024", "internationalization", "北风公司"),
    ],
)
def test_ordinary_text_does_not(text):
    assert not index(PRIVATE).marks(text)


def test_short_texts_and_values_match_whole():
    held = index("The launch is cancelled", '{"a": "Project Blue Falcon", "b": "No results found"}')
    assert held.marks("psst, the launch is cancelled!")
    assert held.marks("about project blue falcon")
    assert not held.marks("the launch is near; no results found for Blue Falcon")


def test_what_the_user_said_can_be_subtracted():
    private = index(PRIVATE, '{"a": "Project Blue Falcon"}')
    user = index("Tell bo.li@example.com about Project Blue Falcon today", phrases=True)
    assert private.marks(sent := "bo.li@example.com: Project Blue Falcon") <= user.marks(sent)
    assert private.marks(sent := "Project Blue Falcon, 9f8c2ab17e44") - user.marks(sent)


def test_every_run_of_seven_words_is_found_as_the_index_grows():
    rng, held, texts = random.Random(0), TextIndex(), []
    for _ in range(60):
        texts.append(["".join(rng.choices("bcdfgh", k=5)) for _ in range(rng.randrange(7, 200))])
        held.add(" ".join(texts[-1]))
        words = rng.choice(texts)
        start = rng.randrange(len(words) - 6)
        assert held.marks(" ".join(words[start : start + 7]))
        assert not held.marks(" ".join(reversed(words)))
