"""Holds a run to its limits on cost and tokens, which cover all of its sessions together."""

from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.runs.participants import Participants
from hydra_daemon.runs.record import Record
from hydra_daemon.sessions.budgets import Budget
from hydra_daemon.sessions.fleet import Fleet


def warn_or_find_spent(record: Record, participants: Participants, mailbox: Mailbox) -> Budget | None:
    """Returns a budget that the run has spent, and warns its actor once of any that is nearly spent."""
    if not (record.max_cost or record.max_tokens):
        return None
    actor = participants.get(record.state.actor)
    for budget in participants.with_spending(record).budgets:
        if budget.is_spent:
            return budget
        if budget.is_nearly_spent and actor and actor.doing.activity == "working":
            mailbox.post_once(
                actor, budget.warning, f"warning:{record.id}:{actor.id}:{budget.flag}:{budget.limit}"
            )
    return None


def stop_spending(record: Record, participants: Participants, fleet: Fleet, spent: Budget) -> None:
    """Stops the run's working sessions and their children.

    That includes an owner that would otherwise outlive the run, since an agent in a loop would go on
    spending.
    """
    for member in participants.sessions():
        for session in fleet.family(member):
            if session.launch and not session.ended and session.doing.activity == "working":
                fleet.stop(session, f"stopped: it worked for run {record.id}, and {spent.reason}")
