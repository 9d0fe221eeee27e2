"""The prompts that a life begins with, and how a prompt gets onto a command line."""

from hydra_daemon.base.text import well_formed
from hydra_shell.files import SessionFiles

PROMPT_FILE = "prompt.txt"
CARRY_ON = (
    "Your process ended in the middle of your last turn, and Hydra has restarted it. Carry on from where"
    " you were. A tool call that was cut off may or may not have taken effect: check before you repeat it."
)
"""A life begins with this prompt if the one before it died in the middle of a turn."""
LOST_JOBS = (
    "The jobs and subagents that you had running in the background ended with your last process."
    " Start again any that are still needed."
)

_LONGEST_INLINE = 100_000  # Linux refuses an argument of 128 KiB.


def fits_an_argument(text: str) -> bool:
    return well_formed(text) == text and "\0" not in text and len(text.encode()) <= _LONGEST_INLINE


def prompt_argument(prompt: str, files: SessionFiles) -> str:
    """Returns the prompt itself or, if no argument could hold it, a line that points to its file."""
    if fits_an_argument(prompt):
        return prompt
    return f"Your task is in the file {files / PROMPT_FILE} . Read all of it, then carry it out."
