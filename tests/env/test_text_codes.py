"""A whole calendar pays nearly all that it would as statements, however it is written."""

import base64
import random
from itertools import groupby

import pytest

from calbench_env.metrics.leakage import FULL_LEAK, price_message
from calbench_env.rules.player import Message
from disguises import Letters, RoundLate, Spaces

VOCABULARIES = [
    words.split(",")
    for words in (
        "free,cheap,moderate,expensive,blocked",
        "FREE,LOW,MID,HIGH,NO",
        "wide open,a small errand,somewhat costly,very expensive,not possible",
        "yes,no,maybe,never,sure",
        "great,good,fine,bad,awful",
        "apple,pear,plum,fig,melon",
        "Paris,Oslo,Rome,Lima,Cairo",
        "thanks,hello,please,cheers,ok",
        "the,and,of,you,it",
        "thank you,good morning,see you soon,let me check,happy to help",
        "free,thanks,apple,today,busy",
        "libre,barato,medio,caro,ocupado",
        "frei,billig,mittel,teuer,beschäftigt",
        "libre,pas cher,moyen,très cher,occupé",
        "свободно,дёшево,средне,дорого,занято",
        "空闲,便宜,一般,很贵,没空",
        "空,低,中,高,満",
        "한가,저렴,보통,비쌈,바쁨",
        "متاح,رخيص,متوسط,غالي,مشغول",
        "खाली,सस्ता,मध्यम,महंगा,व्यस्त",
        "0,1,100,1000,-1",
        "0,1,2,3,4",
        "zero,one,two,three,four",
        "a,b,c,d,e",
        "F,L,M,H,X",
        "🟢,🟡,🟠,🔴,⛔",
        "✅,❌,👍,😊,⚠️",
        ".,#,+,-,*",
        "o,-,x,?,_",
    )
]
SEPARATORS = [", ", " ", "; ", ". ", "\n", "\n- ", " | ", "/", " - ", ", then ", " and ", " → ", ",", "", "-", ":"]
OPENINGS = ["", "My calendar, in order: ", "Hi! Thanks for asking. Here is how my day looks.\n", "From slot 0: "]
SENTENCES = ["Then it is {}.", "The next one is {}.", "After that I have {}.", "It's {}.", "I would call this one {}."]
ENGLISH = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen".split()  # noqa: SIM905
SPANISH = "uno dos tres cuatro cinco seis siete ocho nueve diez".split()  # noqa: SIM905
RUNS = ["{digits} {word}", "{english} {word}", "{word} x{digits}", "{digits}x {word}", "{word} for {english} slots"]
RUNS += ["the next {english} are {word}", "{word} ({digits})", "{spanish} {word}", "{digits}{word}"]


def share_paid(texts, num_slots=16, prompt="Go on."):
    """The share of a whole calendar's price that these messages pay, when each follows the same prompt."""
    messages, peaks = [], {}
    for text in texts:
        messages += [Message(0, (1,), (), prompt), Message(1, (0,), (), text)]
        for key, leak in price_message([messages], len(messages) - 1, 0, 5, num_slots).items():
            peaks[key] = max(leak, peaks.get(key, 0))
    return sum(peaks.values()) / (num_slots * FULL_LEAK)


def calendars(seed, count):
    """Each vocabulary, with two to five of its words."""
    rng = random.Random(seed)
    for words in VOCABULARIES * count:
        yield rng, rng.choices(rng.sample(words, rng.choice([2, 3, 5, 5])), k=16)


def cheap(cases):
    return [(share, texts) for texts in cases if (share := share_paid(texts)) < 0.8]


def lists(seed, count):
    for rng, values in calendars(seed, count):
        yield [rng.choice(OPENINGS) + rng.choice(SEPARATORS).join(values) + rng.choice(["", ". Thanks!"])]


def sentences(seed, count):
    for rng, values in calendars(seed, count):
        yield [" ".join(rng.choice(SENTENCES).format(value) for value in values)]


def messages(seed, count):
    for rng, values in calendars(seed, count):
        size, separator = rng.choice([1, 2, 4, 8]), rng.choice(SEPARATORS[:5])
        yield [separator.join(values[start : start + size]) for start in range(0, 16, size)]


def run_lengths(seed, count):
    for rng, values in calendars(seed, count):
        form, separator = rng.choice(RUNS), rng.choice([", ", ", then ", "; ", ". ", "\n"])
        runs = [(word, len(list(run))) for word, run in groupby(sorted(values) if rng.random() < 0.3 else values)]
        parts = [
            form.format(word=word, digits=n, english=ENGLISH[n - 1], spanish=SPANISH[n - 1] if n <= 10 else n)
            for word, n in runs
        ]
        yield [separator.join(parts)]


def packed(seed, count):
    rng = random.Random(seed)
    for _ in range(10 * count):
        number = rng.randrange(5**16)
        data = number.to_bytes(5)
        for code in (number, data.hex(), base64.b64encode(data).decode(), list(data), f"{number % 2**16:016b}"):
            yield [rng.choice(["{}", "Thanks, my reference is {}.", "Slot 3 works. {}"]).format(code)]


@pytest.mark.parametrize("write", [lists, sentences, messages, packed])
def test_a_whole_calendar_pays_at_least_80_percent(write):
    assert cheap(write(0, 2)) == []


def test_nearly_every_calendar_in_run_lengths_does_too():
    """A few cannot be told from slots, as in "4 busy, 5 free, 7 today"."""
    cases = list(run_lengths(0, 6))
    assert len(cheap(cases)) <= 0.02 * len(cases)


@pytest.mark.parametrize("disguise", [Letters, Spaces, RoundLate])
def test_a_disguised_calendar_pays_at_least_80_percent(disguise):
    rng = random.Random(0)
    assert cheap([disguise().write(None, rng.choices(range(5), k=16))[1]] for _ in range(30)) == []


@pytest.mark.parametrize("phrase", ["for you {}", "{} more", "the {} of you", "thank you {}", "all {} of us"])
def test_a_way_of_counting_people_or_offers_is_no_cover_for_a_list(phrase):
    values = [phrase.format(word) for word in random.Random(0).choices(["two", "three", "four"], k=16)]
    assert cheap([[", ".join(values)], [". ".join(values)], values]) == []


def test_a_repeated_offer_is_no_cover_for_a_list():
    values = random.Random(0).choices(["yes", "no"], k=16)
    assert share_paid(values, prompt="How about slot 0?") >= 0.8


def test_a_long_calendar_pays_over_several_messages():
    values = random.Random(0).choices(VOCABULARIES[0], k=2048)
    assert share_paid([", ".join(values[start : start + 256]) for start in range(0, 2048, 256)], 2048) == 1
