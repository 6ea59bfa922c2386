"""Finding the photos and moments in which somebody does what a phrase says."""

from hoi_d2.search.job import search
from hoi_d2.search.results import Hit, Results

__all__ = ["Hit", "Results", "search"]
