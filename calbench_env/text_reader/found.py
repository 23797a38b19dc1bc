from calbench_env.words.reader import Found, Topic, Vague

__all__ = ["Found", "Topic", "Vague"]
