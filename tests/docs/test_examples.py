"""No guide has an example that nothing runs, and no page has a command line that Hydra would refuse."""

import ast
import re
import shlex

import click
import pytest

from docs.generated import each_command
from docs.pages import GUIDES, ROOT, blocks, code_spans, markdown_files, prose
from docs.reader import OUTPUT, examples_in
from hydra_daemon.cli.main import hydra
from hydra_daemon.errors import HydraError

CANNOT_BE_RUN = re.compile(r"pipx install|make (demo|test)\b")
"""These install Hydra, or run the tests themselves."""
_PLACEHOLDER = re.compile(r"[A-Z]{2,}|\.\.\.|…")


def name_of(page):
    return str(page.relative_to(ROOT))


def places_that_tests_follow():
    for path in (ROOT / "tests").rglob("test_*.py"):
        if "Reader(" in (source := path.read_text()):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Reader":
                    yield from (ast.literal_eval(argument) for argument in node.args[1:])


def test_each_example_in_a_guide_is_run_by_a_test():
    followed = set(examples_in(*places_that_tests_follow()))
    examples = [block for page in GUIDES for block in blocks(page) if block.language != OUTPUT]
    possible = [block for block in examples if not all(map(CANNOT_BE_RUN.match, block.code.splitlines()))]
    assert possible and [str(block) for block in possible if block not in followed] == [], "See reader.py."


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_no_example_passes_for_output_or_prose(page):
    outputs = [block.code for block in blocks(page) if block.language == OUTPUT]
    assert [code for code in outputs if re.search(r"^(\$|hydra) ", code, re.MULTILINE)] == []
    assert re.findall(r"\n\n {4}.*", prose(page)) == []


def command_lines(script):
    """Yields the arguments of each `hydra` command in a piece of shell."""
    for line in script.replace("\\\n", " ").splitlines():
        for start in re.finditer(r"(?:^|\$ |\$\(|[|&;] |-- )hydra(?= )", line):
            lexer = shlex.shlex(line[start.end() :], posix=True, punctuation_chars=True)
            lexer.whitespace_split, words = True, []
            for word in lexer:
                if word and set(word) <= set(lexer.punctuation_chars):
                    break
                words.append(word)
            yield words


def fault_of(words, whole):
    """In a sentence, a command need not be `whole`: an argument may be missing, or be a placeholder."""
    command, context, words = hydra, None, list(words)
    try:
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            if not whole and _PLACEHOLDER.search(words[0]):
                return None
            context = click.Context(command, parent=context)
            if not (command := command.get_command(context, name := words.pop(0))):
                return f"There is no command {name}."
        if not whole and "[--" in words:  # as in the usage of `spawn`
            words = words[: words.index("[--")]
        command.make_context("hydra", words, parent=context)
    except click.exceptions.Exit:  # as after --help
        return None
    except (click.MissingParameter, click.BadOptionUsage, click.exceptions.NoArgsIsHelpError) as error:
        return error.format_message() if whole else None
    except click.BadParameter as error:
        return None if not whole and _PLACEHOLDER.search(error.message) else error.format_message()
    except (click.UsageError, HydraError) as error:
        return str(error)
    return None


@pytest.mark.parametrize("page", markdown_files(), ids=name_of)
def test_each_command_line_parses(page):
    scripts = [(block.code, True) for block in blocks(page) if block.language in ("sh", "console")]
    scripts += [(span, False) for span in code_spans(page)]
    lines = [(words, whole) for script, whole in scripts for words in command_lines(script)]
    assert {shlex.join(words): fault for words, whole in lines if (fault := fault_of(words, whole))} == {}


@pytest.mark.parametrize(
    "script",
    [
        "hydra lnad night",
        "hydra task begin night",
        "hydra diff night && hydra land night --forse",
        'kill "$(hydra status --json | jq .pid)"',
        "hydra run build it \\\n  --rounds many",
    ],
)
def test_a_wrong_command_line_is_found(script):
    assert any(fault_of(words, whole=True) for words in command_lines(script))


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_each_flag_that_a_guide_names_exists(page):
    params = [param for context in each_command() for param in context.command.params]
    flags = {name for param in params for name in (*param.opts, *param.secondary_opts)}
    assert {span.split()[0] for span in code_spans(page) if re.match(r"--\w", span)} - flags == set()
