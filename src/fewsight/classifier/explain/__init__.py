"""Why a classifier gave its answer."""
