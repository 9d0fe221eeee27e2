"""The pure core of delivery, one decision at a time."""

import math
from dataclasses import replace

import pytest

from hydra_daemon.messages import delivery
from hydra_daemon.messages.delivery import ExpectNoReceipt, Nudge, Route, SendBatch, Sleep

INBOX = Route("first", "inbox", "transcript", "life 0", nudges=True)
CHANNEL = replace(INBOX, way="channel")
QUEUE = Route("first", "queue", "transcript", "queue of c")
ACKS = Route("first", "channel", "acks", "first")


class Outbox:
    """One undelivered message, on a virtual clock. Whatever is tried goes out, and is never taken in."""

    def __init__(self, route, **seen):
        self.state = delivery.Attempt()
        first = delivery.DeliveryFacts(
            0, route, "m-1", None, True, 0, False, True, idle_timeout=5, time_to_start=10
        )
        self.seen = replace(first, **seen)

    def watch(self, seconds, **changes):
        """What was done meanwhile, each with the second at which it was."""
        self.seen, done = replace(self.seen, **changes), []
        end = self.seen.now + seconds
        while self.seen.now < end:
            self.state, effect = delivery.step(self.state, self.seen)
            if isinstance(effect, Sleep):
                assert effect.seconds > 0, "the deliverer would spin"
                self.seen = replace(self.seen, now=min(end, self.seen.now + min(effect.seconds, 0.125)))
                continue
            done.append((math.floor(self.seen.now), effect))
            if effect == ExpectNoReceipt():
                break
            self.state, _ = delivery.step(self.state, delivery.Tried())
            self.seen = replace(self.seen, sent_in=self.seen.route.epoch)
        return done


def test_an_inbox_gets_three_tries_ever_further_apart_and_then_the_agent_is_nudged():
    again = SendBatch(again=True)
    assert Outbox(INBOX).watch(80) == [
        (0, SendBatch()),
        (5, again),
        (15, again),
        (35, Nudge()),
        (75, Nudge()),
    ]


def test_a_channel_gets_one_try():
    assert Outbox(CHANNEL).watch(6) == [(0, SendBatch()), (5, Nudge())]


def test_an_agent_that_cannot_be_nudged_is_sent_to_again_and_again():
    assert Outbox(QUEUE, idle_timeout=60).watch(200) == [
        (0, SendBatch()),
        (60, SendBatch(True)),
        (180, SendBatch(True)),
    ]


@pytest.mark.parametrize("route", [INBOX, CHANNEL, QUEUE, ACKS])
def test_nothing_is_sent_again_to_a_busy_agent(route):
    assert Outbox(route, idle=False).watch(1000) == [(0, SendBatch())]


def test_work_begins_the_wait_afresh():
    outbox = Outbox(INBOX)
    assert outbox.watch(4) + outbox.watch(1, idle=False) == [(0, SendBatch())]
    assert outbox.watch(6, idle=True) == [(10, SendBatch(again=True))]


def test_a_new_epoch_gets_the_batch_at_once_and_a_new_connection_in_the_same_one_does_not():
    outbox = Outbox(INBOX, idle=False)
    outbox.watch(1)
    assert outbox.watch(1, route=replace(INBOX, connection="second")) == []
    assert outbox.watch(1, route=replace(INBOX, epoch="life 1")) == [(2, SendBatch())]


def test_what_an_earlier_daemon_sent_counts_as_a_try():
    assert Outbox(CHANNEL, sent_in="life 0").watch(6) == [(5, Nudge())]


def test_a_starting_agent_gets_nothing_until_it_has_started_or_long_sat_idle():
    assert Outbox(INBOX, starting=True, idle=False).watch(1000) == []
    assert Outbox(INBOX, starting=True).watch(16) == [(10, SendBatch()), (15, SendBatch(again=True))]


def test_a_bridge_that_acknowledges_looks_after_the_start_itself():
    assert Outbox(ACKS, starting=True, idle=False).watch(1) == [(0, SendBatch())]


def test_without_its_courier_an_idle_agent_is_only_nudged():
    assert Outbox(replace(INBOX, way=None)).watch(6) == [(5, Nudge())]


def test_no_receipt_is_expected_of_an_agent_that_took_a_turn_and_wrote_no_transcript():
    outbox = Outbox(INBOX, has_transcript=False)
    outbox.watch(1)
    assert outbox.watch(60, work_changes=2) == [(5, ExpectNoReceipt())]


@pytest.mark.parametrize("changes", [{"route": None}, {"sent_in": "first", "idle": False}])
def test_what_will_be_announced_is_not_polled_for(changes):
    outbox = Outbox(ACKS)
    assert delivery.step(outbox.state, replace(outbox.seen, **changes))[1] == Sleep(math.inf)
