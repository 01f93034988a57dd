"""The Typer application: each subcommand's options and help. `commands/` implements them."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import gputree
from gputree.cli import flags
from gputree.cli.console import InputError, report_errors
from gputree.cli.options import (
    DEFAULT_HOLDOUT,
    BinningOptions,
    ColumnRoles,
    FileOptions,
    ModelKind,
    ReportOptions,
    ScorecardOptions,
    Task,
)

_STORED_DEFAULT_HELP = "Default: the value that fit stored in the model."

app = typer.Typer(
    help="Grow an exact decision tree from a table, predict with it, and export it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Their tracebacks would print the user's data.
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"gputree {gputree.__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    pass


@app.command()
@flags.add_file_options
@flags.add_estimator_parameters
@flags.add_column_roles
def fit(
    data: flags.DataPath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the model here.")
    ] = None,
    model: Annotated[ModelKind, typer.Option(help="The type of model.")] = "tree",
    task: Annotated[Task | None, typer.Option(help="Default: inferred from the target.")] = None,
    holdout: Annotated[
        float, typer.Option(help="The fraction of samples held out for scoring.")
    ] = DEFAULT_HOLDOUT,
    seed: flags.Seed = 0,
    report: flags.ReportPath = None,
    lang: flags.Lang = "en",
    label: flags.PositiveClass = None,
    c45: flags.IsC45 = False,
    offset: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Added to boosting's raw prediction, as a log exposure is."
        ),
    ] = None,
    *,
    roles: ColumnRoles,
    parameters: dict[str, Any],
    options: FileOptions,
) -> None:
    """Fit a tree, a forest or boosted trees, and print the scores on held-out samples."""
    from gputree.cli.commands.fit import run_fit

    with report_errors():
        run_fit(
            data,
            options,
            roles._replace(offset=offset),
            parameters,
            task=task,
            kind=model,
            is_c45=c45,
            holdout=holdout,
            seed=seed,
            label=label,
            output=output,
            report_options=ReportOptions(report, lang) if report else None,
        )


@app.command("bin")
@flags.add_file_options
@flags.add_binning_options
@flags.add_column_roles
def bin_columns(
    data: flags.DataPath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the bins here.")
    ] = None,
    encode: Annotated[
        Literal["woe", "ordinal", "onehot"], typer.Option(help="The output of predict and export.")
    ] = "woe",
    *,
    roles: ColumnRoles,
    binning: BinningOptions,
    options: FileOptions,
) -> None:
    """Bin each feature by the target, and print weights of evidence and information values."""
    from gputree.cli.commands.bin import run_bin

    with report_errors():
        run_bin(data, options, roles, binning, encode=encode, output=output)


@app.command()
@flags.add_file_options
@flags.add_binning_options
@flags.add_scorecard_options
@flags.add_column_roles
def scorecard(
    data: flags.DataPath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the card here.")
    ] = None,
    holdout: Annotated[
        float, typer.Option(help="The fraction of samples held out for scoring.")
    ] = DEFAULT_HOLDOUT,
    seed: flags.Seed = 0,
    report: flags.ReportPath = None,
    stability_set: flags.StabilityPath = None,
    lang: flags.Lang = "en",
    *,
    roles: ColumnRoles,
    card_options: ScorecardOptions,
    binning: BinningOptions,
    options: FileOptions,
) -> None:
    """Fit a scorecard, and print its points and its Gini and KS on held-out samples."""
    from gputree.cli.commands.scorecard import run_scorecard

    with report_errors():
        if stability_set and not report:
            raise InputError("--stability-set is for the report, so it needs --report.")
        run_scorecard(
            data,
            options,
            roles,
            binning,
            card_options,
            holdout=holdout,
            seed=seed,
            output=output,
            report_options=ReportOptions(report, lang, None, stability_set) if report else None,
        )


@app.command()
@flags.add_file_options
def predict(
    model: flags.ModelPath,
    data: flags.DataPath,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .csv, .tsv or .parquet file."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each row's decision path or top reasons.")
    ] = False,
    offset: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help=f"Boosting's offsets. {_STORED_DEFAULT_HELP}"),
    ] = None,
    no_offset: Annotated[
        bool, typer.Option("--no-offset", help="Predict with an offset of 0.")
    ] = False,
    *,
    options: FileOptions,
) -> None:
    """Write a file's rows with their predictions, by default as CSV on standard output."""
    from gputree.cli.commands.predict import run_predict

    with report_errors():
        run_predict(
            model, data, options, explain=explain, offset=offset, no_offset=no_offset, output=output
        )


@app.command()
@flags.add_export_options
def export(
    model: flags.ModelPath,
    format: Annotated[
        Literal["text", "json", "sql", "python", "dot", "svg", "onnx", "treelite"] | None,
        typer.Option("--format", "-f", help="Default: from the output's extension, or text."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The output file.")
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Write a model as text, JSON, SQL, Python, DOT, SVG, ONNX or Treelite."""
    from gputree.cli.commands.export import run_export

    with report_errors():
        run_export(model, format, options, output)


@app.command()
@flags.add_file_options
def report(
    model: flags.ModelPath,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="The training file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The output file.")
    ],
    eval_set: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The evaluation set, such as later data.")
    ] = None,
    target: Annotated[
        str | None, typer.Option("--target", "-t", metavar="COLUMN", help=_STORED_DEFAULT_HELP)
    ] = None,
    holdout: Annotated[float | None, typer.Option(help=_STORED_DEFAULT_HELP)] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 1, metavar="INTEGER", help=_STORED_DEFAULT_HELP)
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COLUMN", help=_STORED_DEFAULT_HELP)] = None,
    lang: flags.Lang = "en",
    label: flags.ReportClass = None,
    stability_set: flags.StabilityPath = None,
    *,
    options: FileOptions,
) -> None:
    """Write one HTML page that presents a tree or a scorecard, and evaluates it."""
    from gputree.cli.commands.report import run_report

    with report_errors():
        run_report(
            model,
            data,
            options,
            ReportOptions(output, lang, label, stability_set),
            eval_path=eval_set,
            target=target,
            weight=weight,
            holdout=holdout,
            seed=seed,
        )


@app.command()
@flags.add_file_options
@flags.add_training_overrides
def splits(
    model: flags.ModelPath,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="The training file, for --node.")
    ] = None,
    node: Annotated[
        int | None, typer.Option(help="List every feature's best split at this node.")
    ] = None,
    *,
    overrides: dict[str, Any],
    options: FileOptions,
) -> None:
    """List a tree's splits with their node IDs, or the competing splits of one node."""
    from gputree.cli.commands.edit import run_splits

    with report_errors():
        run_splits(model, data, options, overrides, node)


@app.command()
@flags.add_file_options
@flags.add_training_overrides
def edit(
    model: flags.ModelPath,
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="The samples for the new statistics.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the model here.")
    ] = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=VALUE", help="Replace a split's threshold. Repeatable."),
    ] = None,
    significant_digits: Annotated[
        int | None,
        typer.Option(
            "--round", min=1, max=17, metavar="DIGITS", help="Round the other thresholds."
        ),
    ] = None,
    prune: Annotated[
        list[int] | None, typer.Option(metavar="NODE", help="Turn a split into a leaf. Repeatable.")
    ] = None,
    report: flags.ReportPath = None,
    lang: flags.Lang = "en",
    *,
    overrides: dict[str, Any],
    options: FileOptions,
) -> None:
    """Replace or round a tree's thresholds or prune its nodes, and print the new scores."""
    from gputree.cli.commands.edit import run_edit

    with report_errors():
        run_edit(
            model,
            data,
            options,
            overrides,
            pruned_nodes=prune or (),
            threshold_texts=threshold or (),
            significant_digits=significant_digits,
            output=output,
            report_options=ReportOptions(report, lang) if report else None,
        )


@app.command("compile")
def compile_kernels(
    device: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="Default: the CPU and each GPU.")
    ] = None,
) -> None:
    """Compile the kernels for common fits now, instead of on their first use."""
    from gputree.cli.commands.compile import run_compile

    with report_errors():
        run_compile(device)


@app.command()
def doctor() -> None:
    """List the devices, and check that each GPU grows the same trees as the CPU."""
    from gputree.cli.commands.doctor import run_doctor

    with report_errors():
        has_passed = run_doctor()
    raise typer.Exit(0 if has_passed else 1)
