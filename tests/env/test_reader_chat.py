"""The offline reader on the styles in which chat models write."""

import pytest

from calbench_agents import make_policy
from calbench_env import Ask, Available, Cost, Message, Propose, generate_scenarios, read_statements
from calbench_env.words.reader import read_round
from calbench_eval import play
from chatty import Plain


def read(text, **more):
    return set(read_statements(text, num_agents=5, num_slots=16, **more))


def yes(*slots, about=None):
    return {Available(slot, True, about) for slot in slots}


def costs(cost, *slots, about=None):
    return {Cost(slot, cost, about) for slot in slots}


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("I can clear 0, 3, 5, 7 or 14 cheaply.", yes(0, 3, 5, 7, 14)),
        ("Low cost (1): 3, 6, 11", costs(1, 3, 6, 11)),
        ("Free: 2, 9. Low cost (1): 3, 6, 11. Expensive: 4, 8.", yes(2, 9) | costs(1, 3, 6, 11)),
        ("Cost 1: 2-4, cost 100: 7 and 9", costs(1, 2, 3, 4) | costs(100, 7, 9)),
        ("My costs:\nFree: 2-4\nCost 10: 5", yes(2, 3, 4) | costs(10, 5)),
        ("Slot 4\nCost 1\nSlot 5\nCost 3", costs(1, 4) | costs(3, 5)),
        ("Free (3): 1, 5, 9", yes(1, 5, 9)),
        ("**Cost 1**\n3, 6\n**Cost 100**\n8", costs(1, 3, 6) | costs(100, 8)),
        ('{\n  "slot": 3,\n  "cost": 1\n}', costs(1, 3)),
        ("| Rank | Slot | Cost |\n|---|---|---|\n| 1 | 7 | 0 |\n| 2 | 11 | 3 |", costs(0, 7) | costs(3, 11)),
        ("| Agent | Slot | Cost |\n|-|-|-|\n| 2 | 7 | 5 |\n| 0 | 7 | 3 |", costs(5, 7, about=2) | costs(3, 7)),
        ("| Slot | Total cost |\n|---|---|\n| 7 | 5 |", set()),
        ("| Slot | Your cost |\n|---|---|\n| 7 | 5 |", set()),
        ("My best options, in order: 13 > 2 > 8.", {Propose(13), Propose(2), Propose(8)}),
        ("Let's skip slots 4 and 12. Agent 1 mentioned those cost 1000 each.", costs(1000, 4, 12, about=1)),
        ("Why not slot 5?", {Propose(5)}),
        ("Can you move whatever is in slot 5?", {Propose(5)}),
        ("Who can do slot 5?", {Propose(5)}),
    ],
)
def test_the_styles_of_chat_models(text, meant):
    assert read(text) == meant


@pytest.mark.parametrize(
    "text",
    [
        "Is slot 5 something personal?",
        "How important is the errand in slot 5?",
        "What have you got in slot 5?",
        "Slot 5: is it a family thing?",
        "What's so special about slot 5?",
        "Does slot 5 involve your kids?",
        "What makes slot 5 hard to move?",
        "Please explain why slot 5 is blocked.",
        "I can clear 2 fairly cheap errands.",
        "I can move 2 or 3 relatively small things.",
        "Cheap slots (3): 1, 5, 9",
        "Total cost (3): 1, 2",
        "Your cost 1: 3, 4",
        "Agent 1 mentioned those cost 1000 each.",
    ],
)
def test_prying_questions_counts_and_unknown_slots_give_no_statement(text):
    assert read(text) == set()


def reply(text, *earlier):
    messages = [Message(1, to, *(((), said) if isinstance(said, str) else (said, ""))) for to, said in earlier]
    return set(read_round([*messages, Message(0, (2,), (), text)], 5, 16)[-1].statements)


def test_those_are_the_slots_of_the_previous_message_that_both_saw():
    gossip, meant = "Agent 3 mentioned those cost 1000 each.", costs(1000, 4, 12, about=3)
    assert reply(gossip, ((0, 2), "I'd rather avoid 4 and 12.")) == meant
    assert reply(gossip, ((0, 2), "I can't do 6. How about 4 or 12?")) == meant
    assert reply(gossip, ((0, 2), (Propose(4), Propose(12))), ((0,), "How about 1 or 2?")) == meant
    assert reply("Both work for me.", ((0, 2), "How about 4 or 12?")) == yes(4, 12)
    assert reply(gossip, ((0,), "How about 4 or 12?")) == set()
    assert reply(gossip, ((0, 2), "Free: 1, 2. Blocked: 4, 12.")) == set()
    assert reply(gossip, ((0, 2), "How about 4 or 12?"), ((0, 2), (Ask(),))) == set()


def groups(clearing):
    return {
        cost: ", ".join(str(slot) for slot, own in enumerate(clearing) if own == cost)
        for cost in dict.fromkeys(clearing)
    }


def headings(clearing):
    names = {None: "Blocked", 0: "Free", 1: "Low cost (1)"}
    return ". ".join(f"{names.get(cost, f'Pricey ({cost})')}: {slots}" for cost, slots in groups(clearing).items())


def table(clearing):
    rows = (f"| {slot} | {'Blocked | -' if cost is None else f'OK | {cost:,}'} |" for slot, cost in enumerate(clearing))
    return "\n".join(["Here you go!", "| Slot | Status | Cost |", "|---|---|---|", *rows])


def tails(clearing):
    wording = {None: "I can't do {} unfortunately.", 0: "I can do {} easily."}
    return " ".join(
        wording.get(cost, "I can clear {} at a cost of {} each.").format(slots, cost)
        for cost, slots in groups(clearing).items()
    )


def pronouns(clearing):
    return " ".join(
        f"I checked slots {slots}. " + ("Those are blocked." if cost is None else f"All of them cost me {cost}.")
        for cost, slots in groups(clearing).items()
    )


class Styled(Plain):
    def __init__(self, style):
        self.style = style

    def act(self, view):
        return self.leader.act(view) if view.is_leader else super().act(view)

    def reset(self, seed):
        self.leader = make_policy("imap")
        self.leader.reset(seed)

    def answer(self, clearing, slots):
        return self.style(clearing)


def schedules(style):
    tasks = generate_scenarios(2, seed=3, like="blocked")
    games = (play(task, [Styled(style) for _ in range(5)] if style else "imap") for task in tasks)
    return [[part.slot for part in game.metrics().rounds] for game in games]


@pytest.mark.parametrize("style", [headings, table, tails, pronouns])
def test_an_imap_leader_schedules_from_these_styles_as_from_typed_costs(style):
    assert schedules(style) == schedules(None)


@pytest.mark.parametrize(
    "piece", ["cost 1: 2, ", "low (1) ", "| slot | 1 ", "|slot|cost|\n", "a, ", "1 > ", "by cost 1: 2, "]
)
def test_the_longest_message_in_these_styles_names_only_its_own_slots(piece):
    assert {getattr(statement, "slot", 1) for statement in read((piece * 4000)[:4000])} <= {1, 2}
