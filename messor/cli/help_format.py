"""Formats --help: whole summaries, arguments by their plain names, and ranges in words."""

import re
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from messor.cli.options import MAX_SEED

# Replacements for Typer's notation of a number's range, in order.
_RANGE_REPLACEMENTS = (
    (rf"([\d.]+)<=x<={MAX_SEED}", r"\1 or more"),
    (r"([\d.]+)<=x<=([\d.]+)", r"\1 to \2"),
    (r"x>=([\d.]+)", r"\1 or more"),
)


class FullSummaryGroup(TyperGroup):
    """A command group whose help wraps each command's first sentence, where Typer would truncate it."""

    def format_commands(self, context: Any, formatter: Any) -> None:
        rows = [(name, command.get_short_help_str(sys.maxsize)) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


class _PlainHelpCommand(TyperCommand):
    """A command whose help shows each argument's metavar as it was declared, without its Python type."""

    def collect_usage_pieces(self, context: Any) -> list[str]:
        arguments = [parameter for parameter in self.params if parameter.param_type_name == "argument"]
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    def format_options(self, context: Any, formatter: Any) -> None:
        rows_by_type: dict[str, list[tuple[str, str]]] = {"argument": [], "option": []}
        for parameter in self.get_params(context):
            if record := parameter.get_help_record(context):
                label, description = record
                if parameter.param_type_name == "argument":
                    label = str(parameter.metavar)
                for pattern, replacement in _RANGE_REPLACEMENTS:
                    description = re.sub(pattern, replacement, description)
                rows_by_type[parameter.param_type_name].append((label, description))
        for type_name, rows in rows_by_type.items():
            if rows:
                with formatter.section(f"{type_name.capitalize()}s"):
                    formatter.write_dl(rows)


class CommandGroup(typer.Typer):
    """A Typer application with this module's help format. A group with a `summary` has its own name."""

    def __init__(self, summary: str | None = None) -> None:
        if summary:
            super().__init__(cls=FullSummaryGroup, help=summary, no_args_is_help=True)
        else:
            super().__init__()

    def command(self, name: str | None = None, **options: Any) -> Any:
        """Return the decorator that registers a command."""
        return super().command(name, cls=_PlainHelpCommand, **options)
