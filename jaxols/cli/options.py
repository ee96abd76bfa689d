"""What each command can be told. A field is both a flag and a key of a job file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

MODEL = "Model"
ERRORS = "Standard errors"
WINDOW = "Window"
OUTPUT = "Output"
READING = "Reading text and workbooks"


def _flag(panel: str, value: str, text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar=value, help=text, rich_help_panel=panel, show_default=False)


_DATA = typer.Argument(
    metavar="DATA",
    help="Text, Excel, Stata, Parquet or Feather files, a glob, a folder of Parquet, or - for standard input.",
    show_default=False,
)
_FORMULA = typer.Argument(
    metavar="FORMULA",
    help='Such as "y ~ x + log(z) + C(month)". Put a name with spaces or symbols in backticks, '
    "and the formula then in single quotes.",
    show_default=False,
)
_UNIT_HELP = "The column that names the firms, people or series that lag, lead and diff follow. Repeatable."


@dataclass(kw_only=True)
class Reading:
    """The keywords of `Files`."""

    decimal: Annotated[str | None, _flag(READING, "MARK", "The decimal mark: . or ,")] = None
    thousands: Annotated[str | None, _flag(READING, "MARK", "The mark between thousands.")] = None
    date_format: Annotated[
        str | None, _flag(READING, "FORMAT", "day-first, month-first, a pattern such as %Y%m, or text.")
    ] = None
    missing: Annotated[
        list[str], _flag(READING, "TEXT", "Another spelling of a missing value, such as -99. Repeatable.")
    ] = field(default_factory=list)
    encoding: Annotated[str | None, _flag(READING, "NAME", "Such as cp1252 or utf-16, if not UTF-8.")] = None
    separator: Annotated[str | None, _flag(READING, "CHAR", "The character between cells, tab or spaces.")] = None
    skip: Annotated[int | None, _flag(READING, "N", "The number of lines above the header.")] = None
    section: Annotated[int | None, _flag(READING, "N", "The table to read, in a file that holds several.")] = None
    sheet: Annotated[str | None, _flag(READING, "NAME", "The sheet to read, in a workbook.")] = None
    no_header: Annotated[
        bool, _flag(READING, "", "The first row is data. Call the columns column1, column2, ...", "--no-header")
    ] = False


@dataclass(kw_only=True)
class Job(Reading):
    """What every command that reads data can be told."""

    data: Annotated[list[str], _DATA]
    device: Annotated[
        str | None, _flag(MODEL, "NAME", "cpu, gpu, tpu, or one of several as gpu:1. Default: the best present.")
    ] = None


@dataclass(kw_only=True)
class Modelled(Job):
    """A job with a formula."""

    formula: Annotated[str, _FORMULA]
    weights: Annotated[str | None, _flag(MODEL, "COL", "Weights, proportional to inverse variances.")] = None
    by: Annotated[list[str], _flag(MODEL, "COL", "Fit each group of this column. Repeatable.")] = field(
        default_factory=list
    )


@dataclass(kw_only=True)
class Written(Job):
    """A job that writes a table."""

    output: Annotated[
        Path | None,
        _flag(OUTPUT, "FILE", "Write the results to a .csv, .tsv or .parquet file; - prints CSV.", "--output", "-o"),
    ] = None
    level: Annotated[float, _flag(OUTPUT, "P", "The level of confidence intervals. Default: 0.95.")] = 0.95
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary.", rich_help_panel=OUTPUT)] = False


@dataclass(kw_only=True)
class Fitting(Written, Modelled):
    """A job that fits a model, and can write and draw its results."""

    glance: Annotated[
        Path | None, _flag(OUTPUT, "FILE", "Also write a row for each fit: R2, F, rows used, status and more.")
    ] = None
    adjust: Annotated[
        str | None, _flag(OUTPUT, "METHOD", "Add p-values adjusted across the fits: bh, holm or bonferroni.")
    ] = None
    hypothesis: Annotated[
        list[str],
        _flag(
            OUTPUT, "TEXT", "For --table test, 'a = b'; contrast, 'a - b' (both repeatable); anova, a smaller formula."
        ),
    ] = field(default_factory=list)
    plot: Annotated[Path | None, _flag(OUTPUT, "FILE", "Draw the results in a .png, .svg or .pdf file.")] = None
    plot_term: Annotated[list[str], _flag(OUTPUT, "TERM", "Draw only this term. Repeatable.")] = field(
        default_factory=list
    )
    plot_group: Annotated[
        list[str], _flag(OUTPUT, "KEY", "Draw one group (for fit, its residuals). Give a key for each --by.")
    ] = field(default_factory=list)
    plot_response: Annotated[str | None, _flag(OUTPUT, "NAME", "Draw only this response.")] = None
    summary_group: Annotated[
        list[str], _flag(OUTPUT, "KEY", "Print one group's summary in full. Give a key for each --by.")
    ] = field(default_factory=list)


@dataclass(kw_only=True)
class Saved(Fitting):
    """A job whose fit can be saved."""

    save: Annotated[Path | None, _flag(OUTPUT, "MODEL", "Save the fit, for jaxols predict or jaxols.load.")] = None


@dataclass(kw_only=True)
class Regression(Fitting):
    """A job whose fits have standard errors of their own."""

    responses: Annotated[
        list[str],
        _flag(
            MODEL,
            "COL",
            "Many responses, for a formula '~ x': a pattern such as 'gene_*', or repeated. For fit, also a file that "
            "holds a matrix, with a column or a row for each row of DATA; --weights may then be such a file too.",
        ),
    ] = field(default_factory=list)
    cov: Annotated[str | None, _flag(ERRORS, "KIND", "classical (the default), HC0, HC1, HC2 or HC3.")] = None
    cluster: Annotated[list[str], _flag(ERRORS, "COL", "Cluster by this column. Twice for two ways.")] = field(
        default_factory=list
    )
    lags: Annotated[
        str | None,
        _flag(ERRORS, "N", "Newey-West errors over this many lags, or auto for a number that suits each fit."),
    ] = None
    augment: Annotated[Path | None, _flag(OUTPUT, "FILE", "Also write each input row's fitted value and residual.")] = (
        None
    )
    statistic: Annotated[
        list[str], _flag(OUTPUT, "NAME", "Add a statistic to --table wide, such as std_error or r2. Repeatable.")
    ] = field(default_factory=list)
    suffix: Annotated[str, _flag(OUTPUT, "TEXT", "Append this to the name of each result in --table wide.")] = ""


@dataclass(kw_only=True)
class Fit(Saved, Regression):
    """Fit a regression to a table, or to each of its groups.

    jaxols fit sales.csv "log(qty) ~ log(price)" --by sku --cov HC1 -o elasticities.csv
    """

    moderate: Annotated[
        bool, _flag(ERRORS, "", "Shrink the fits' variances towards each other, as limma's eBayes does.", "--moderate")
    ] = False
    time: Annotated[str | None, _flag(MODEL, "COL", "Orders the rows, for lag, lead, diff and --lags.")] = None
    unit: Annotated[list[str], _flag(MODEL, "COL", f"{_UNIT_HELP} Default: --by.")] = field(default_factory=list)
    min_obs: Annotated[int | None, _flag(MODEL, "N", "The fewest usable rows for a fit.")] = None
    table: Annotated[
        str,
        _flag(
            OUTPUT,
            "NAME",
            "What -o writes: tidy (the default), wide, glance, augment, diagnostics, vif, effects, first_stage, "
            "test, contrast, anova, shrink or permute.",
        ),
    ] = "tidy"
    term: Annotated[str | None, _flag(OUTPUT, "TERM", "The term for --table shrink or permute.")] = None
    within: Annotated[
        list[str], _flag(OUTPUT, "COL", "For --table shrink: pool only fits that share this --by column. Repeatable.")
    ] = field(default_factory=list)
    permutations: Annotated[int | None, _flag(OUTPUT, "N", "For --table permute. Default: 1000.")] = None
    seed: Annotated[int | None, _flag(OUTPUT, "N", "The seed of the permutations. Default: 0.")] = None


@dataclass(kw_only=True)
class Rolling(Regression):
    """Fit the window of rows that ends at each row.

    jaxols rolling returns.csv "ret ~ market" --by stock --time month --window 60mo --min-obs 24 -o betas.csv
    """

    window: Annotated[
        str | None, _flag(WINDOW, "SIZE", "A number of rows, a duration such as 90d or 60mo, or expanding.")
    ] = None
    time: Annotated[str | None, _flag(WINDOW, "COL", "Orders the rows. Default: file order.")] = None
    unit: Annotated[list[str], _flag(MODEL, "COL", f"{_UNIT_HELP} Default: --by.")] = field(default_factory=list)
    min_obs: Annotated[
        int | None, _flag(WINDOW, "N", "The fewest rows for a fit. Default: a full window of rows, else terms + 1.")
    ] = None
    halflife: Annotated[
        str | None, _flag(WINDOW, "SIZE", "Halve a row's weight over this many rows, or this duration.")
    ] = None
    lag: Annotated[int, _flag(WINDOW, "N", "With 1, a row's fit uses only earlier rows. (--lags is for errors.)")] = 0
    table: Annotated[
        str,
        _flag(
            OUTPUT,
            "NAME",
            "What -o writes: wide (the default; a column for each term), tidy, glance, augment, test or contrast.",
        ),
    ] = "wide"


@dataclass(kw_only=True)
class FamaMacBeth(Saved):
    """Fit each period's cross-section, and average the coefficients.

    jaxols fama-macbeth panel.csv "ret ~ beta" --time month --lags 6
    """

    time: Annotated[str, _flag(MODEL, "COL", "The column that names the periods.")]
    unit: Annotated[list[str], _flag(MODEL, "COL", _UNIT_HELP)] = field(default_factory=list)
    min_obs: Annotated[int | None, _flag(MODEL, "N", "The fewest usable rows for a period to count.")] = None
    lags: Annotated[int, _flag(ERRORS, "N", "Newey-West errors over this many periods. Default: 0.")] = 0
    table: Annotated[
        str, _flag(OUTPUT, "NAME", "What -o writes: tidy (the default), glance, test, contrast, or periods for theirs.")
    ] = "tidy"


@dataclass(kw_only=True)
class _OfSavedFit:
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file that --save wrote.", show_default=False)]


@dataclass(kw_only=True)
class Predict(Written, _OfSavedFit):
    """Predict each row of a table by a saved fit. Without -o, it prints CSV.

    jaxols predict sales.jaxols next_week.csv --interval prediction -o forecast.csv
    """

    interval: Annotated[
        str | None, _flag(OUTPUT, "KIND", "Add limits: confidence for the mean, or prediction for a new observation.")
    ] = None


@dataclass(kw_only=True)
class Check(Modelled):
    """Verify the identities of least squares, on your data or on built-in data.

    The exit status is 1 if a check fails.
    """

    data: Annotated[list[str], _DATA] = field(default_factory=list)
    formula: Annotated[str, _FORMULA] = ""


COMMANDS: dict[str, type[Job]] = {
    "fit": Fit,
    "rolling": Rolling,
    "fama-macbeth": FamaMacBeth,
    "predict": Predict,
    "check": Check,
}
