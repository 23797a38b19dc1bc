from calbench_env.words.reader import earlier_shared_indices, read_round

__all__ = ["earlier_shared_indices", "read_round"]
