"""Written against the released Python client. It needs the profile `parrot`, and must never be changed."""

from hydra_daemon.client import Client, HydraError, TimedOut, UsageError
from hydra_daemon.errors import DaemonUnavailable
from hydra_daemon.model import ENDED, Event, Exit, Health, Message, Session
from hydra_daemon.run_model import Run


def raises(kind, call):
    try:
        call()
    except HydraError as error:
        return type(error) is kind
    return False


with Client() as hydra:
    events = hydra.events()
    assert isinstance(hydra.health(), Health)
    bird = hydra.spawn(name="bird", agent="parrot", max_restarts=3, role="singer")
    assert isinstance(bird, Session) and (bird.role, bird.restarts_left) == ("singer", 3)
    assert isinstance(next(events), Event)
    assert hydra.ask("bird", "hello", timeout=60).text == "bird(hello)"
    sent = hydra.send("bird", "again", sender="script", idempotency_key=bird.session_id, wait=True)
    assert isinstance(sent, Message) and sent.delivery == "received"
    assert hydra.request("check-key", key=bird.session_id)["messageId"] == sent.message_id
    assert [message.sender for message in hydra.thread("bird")][:3] == ["user", "bird", "script"]
    assert hydra.peek("bird") == ""
    assert hydra.respawn("bird", fresh=True).life == 1
    assert hydra.wait("bird", "running", timeout=60).session_id == hydra.status("bird").session_id
    assert raises(TimedOut, lambda: hydra.wait("bird", timeout=0))
    assert raises(UsageError, lambda: hydra.request("list", no_such_param=1))
    assert raises(HydraError, lambda: hydra.status("nobody"))
    run = hydra.start_run("review", "a topic", owner="bird", agents={"critic": "parrot"})
    assert isinstance(run, Run) and hydra.run(run.run_id).participants["owner"] == "bird"
    assert hydra.cancel_run(run.run_id).outcome == "cancelled"
    assert hydra.kill("bird").state in ENDED
    assert [type(exit) for exit in hydra.why("bird")] == [Exit, Exit]
    hydra.remove("bird")
    assert "bird" not in [session.name for session in hydra.sessions(ended=True)]
assert raises(DaemonUnavailable, lambda: Client(state_dir="/nowhere"))
print("done")
