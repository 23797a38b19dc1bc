from calbench_env.labels.bank import with_labels

__all__ = ["with_labels"]
