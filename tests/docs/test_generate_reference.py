"""The generated reference pages are current and complete."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from docs import generate_reference
from docs.generate_reference import FieldRow, SchemaReader
from robot_rl.cli.main import COMMANDS
from tests.support.manual import REPOSITORY_ROOT, read_page


class ExampleNetwork(BaseModel):
    width: int = Field(default=8, ge=1, description="Units.")


class ExampleOptimizer(BaseModel):
    kind: Literal["adam"] = "adam"
    network: ExampleNetwork = Field(default=ExampleNetwork(width=4), description="Network.")


class ExampleSchedule(BaseModel):
    kind: Literal["linear"] = "linear"


class ExampleConfig(BaseModel):
    method: Annotated[ExampleOptimizer | ExampleSchedule, Field(discriminator="kind", description="Method.")]


def test_committed_pages_equal_generated_pages():
    for name, text in generate_reference.generate_pages().items():
        assert read_page(f"docs/reference/{name}") == text, "Run `python docs/generate_reference.py`."


def test_every_field_has_a_description():
    assert [row.key for row in generate_reference.read_all_rows() if not row.description] == []


def test_schema_reader_expands_union_members_with_the_parent_fields_defaults():
    general, optimizer, schedule = SchemaReader(ExampleConfig).read_sections("General")
    assert general.rows == [FieldRow("method", "section", "required", "Method.")]
    assert optimizer.title == "`method` with `kind: adam`"
    assert optimizer.rows[1] == FieldRow("method.network.width", "integer (≥ 1)", "`4`", "Units.")
    assert schedule.rows == []


def test_non_default_values_are_relative_to_the_parent_fields_default():
    config = ExampleConfig(method=ExampleOptimizer(network=ExampleNetwork()))
    expected = {"method.kind": "adam", "method.network.width": 8}
    assert generate_reference.find_non_default_values(config) == expected


def test_documented_options_appear_in_the_commands_help(cli):
    for name, command in COMMANDS.items():
        _, help_text, _ = cli(*name.split(), "--help")
        for row in generate_reference.read_command_rows(command):
            assert row.key.split()[0] in help_text, name


def test_simulator_table_lists_the_simulators_topic_constants():
    source = "".join(path.read_text() for path in REPOSITORY_ROOT.glob("robot_rl/robot/sim/*.py"))
    expected = {f"`{name}`" for name in re.findall(r'"/sim/([\w/]+)"', source)}
    assert {name for name, *_ in generate_reference.SIMULATOR_INTERFACES if "KEY" not in name} == expected
