"""The reference keeps up with the code."""

import re

import msgspec
import pytest

from api.manual import PAGES, PART, PARTS, brought_up_to_date
from docs.pages import ROOT, code_spans, printed
from docs.reader import shell
from hydra_daemon import errors, model, run_model, task_model
from hydra_daemon.api.task_params import TaskSettings
from hydra_daemon.base.config import SETTINGS, load_config
from hydra_daemon.client import Client


def names_in(page):
    return {name for span in code_spans(ROOT / "docs/reference" / page) for name in re.findall(r"\w+", span)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_is_generated_is_up_to_date(page):
    assert page.read_text() == brought_up_to_date(page.read_text()), "Run `make manual`."


def test_each_generated_part_is_in_one_page():
    assert sorted(found[2] for page in PAGES for found in PART.finditer(page.read_text())) == sorted(PARTS)


def test_each_setting_is_listed():
    assert set(SETTINGS) - names_in("settings.md") == set()


def test_each_setting_of_a_task_is_among_the_keys_of_a_plan():
    assert set(TaskSettings.__struct_fields__) - names_in("plans.md") == set()


def test_each_key_in_json_is_named():
    defined = [each for module in (model, run_model, task_model) for each in vars(module).values()]
    structs = [each for each in defined if isinstance(each, type) and issubclass(each, model.Data)]
    keys = {field.encode_name for struct in structs for field in msgspec.structs.fields(struct)}
    assert keys and keys - names_in("json.md") == set()


def test_each_method_and_error_of_the_client_is_named():
    methods = {name for name in vars(Client) if not name.startswith("_")}
    kinds = {
        kind.__name__ for kind in errors.HydraError.__subclasses__() if kind.__module__ == errors.__name__
    }
    assert (methods | kinds) - names_in("api.md") == set()


def test_the_example_profiles_are_accepted(hydra):
    hydra.profiles(printed("reference/agents.md", "[agents.mine]"))
    assert {"mine", "careful"} <= set(hydra.request("agents"))


def test_the_example_setting_is_accepted_in_the_default_state_directory(hydra):
    (hydra.home / ".local/state").mkdir(parents=True)
    (hydra.home / ".local/state/hydra").symlink_to(hydra.state.root)
    hydra.state.create()
    shell(hydra, printed("reference/settings.md", "echo"))
    assert load_config(hydra.state, {}).max_tasks == 5
