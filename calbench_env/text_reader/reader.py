from calbench_env.words.reader import read_statements, read_text

__all__ = ["read_statements", "read_text"]
