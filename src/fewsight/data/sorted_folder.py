"""The names that ``fewsight sort`` keeps for itself in the folder that it fills."""

UNSURE, UNKNOWN = "_unsure", "_unknown"
LIST = "sorted.csv"
RECORD = ".fewsight-sort.json"
