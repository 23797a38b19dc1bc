"""Policies: the interface, baselines and controls, sieve, trained networks, language models and partners."""

from calbench_agents.baselines import DsmPrivate, DsmWelfare, Idle, Imap, Random, SdMap, Silent
from calbench_agents.free_text import with_text_read
from calbench_agents.helpers import answers, book, confirmed, questions
from calbench_agents.learned.policy import Emergent, Learned
from calbench_agents.llm import Llm
from calbench_agents.loading.specs import make_policy
from calbench_agents.loading.teammates import text_seat_env
from calbench_agents.nosy import make_nosy
from calbench_agents.partners.habits import Habits, Partner
from calbench_agents.partners.populations import Population
from calbench_agents.policy import Policy
from calbench_agents.sieve.policy import Sieve

__all__ = [
    "DsmPrivate",
    "DsmWelfare",
    "Emergent",
    "Habits",
    "Idle",
    "Imap",
    "Learned",
    "Llm",
    "Partner",
    "Policy",
    "Population",
    "Random",
    "SdMap",
    "Sieve",
    "Silent",
    "answers",
    "book",
    "confirmed",
    "make_nosy",
    "make_policy",
    "questions",
    "text_seat_env",
    "with_text_read",
]
