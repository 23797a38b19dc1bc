"""The paper's scripted baselines (IMAP, SD-MAP, DSM), and controls that do not negotiate."""

BASELINES = ("imap", "sd-map", "dsm-welfare", "dsm-private")
