"""What a result shows in a notebook. `analysis` imports nothing else from `render`, and this only when asked."""

from runlog.analysis.comparison.comparing import Comparison
from runlog.analysis.reports import Summary, Validation
from runlog.render import documents
from runlog.render.pages.html import fragment


def of_summary(summary: Summary) -> str:
    return fragment(documents.of_summary(summary))


def of_validation(validation: Validation) -> str:
    return fragment(documents.of_validation(validation))


def of_comparison(comparison: Comparison) -> str:
    return fragment(documents.of_comparison(comparison))
