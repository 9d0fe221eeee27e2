"""Brings tasks from version 1 to 2, and turns each row of `trunks` into the change of a plan's branch.

A *trunk* was the old name for a plan's branch, and its `top` is the id of the plan's top-level task. An old
task's `site` holds its repository, its own branch, and the branch that it lands `into`.
"""

from typing import Any

from hydra_daemon.store.changes import Change, Landing, Repository, Span, new_id
from hydra_daemon.store.database import dump, load
from hydra_daemon.store.store import Store


def upgrade_tasks(store: Store) -> None:
    old_tasks = store.rows("""SELECT seq, data FROM tasks WHERE data LIKE '{"version":1,%'""")
    tasks = {seq: load(data, dict[str, Any]) for seq, data in old_tasks}
    by_id = {each["id"]: each for each in tasks.values()}
    for (data,) in store.rows("SELECT data FROM trunks"):
        trunk = load(data, dict[str, Any])
        own = [task for task in by_id.values() if _lands_on(task, trunk, by_id)]
        store.changes.save(_from_trunk(trunk, by_id.get(trunk["top"], {}).get("name", ""), own))
        store.execute("DELETE FROM trunks WHERE data = ?", data)
    for seq, task in tasks.items():
        site = task.pop("site", {})
        task["failed_landings"] = task.pop("returns", 0)
        task |= {"version": 2, "branch": site.get("branch"), "target": site.get("into")}
        store.execute("UPDATE tasks SET data = ? WHERE seq = ?", dump(task), seq)


def _lands_on(task: dict[str, Any], trunk: dict[str, Any], by_id: dict[str, dict[str, Any]]) -> bool:
    if "site" not in task:
        return False
    destination = (_top_of(task, by_id), task["site"]["git_dir"], task["site"]["into"])
    return destination == (trunk["top"], trunk["git_dir"], trunk["branch"])


def _top_of(task: dict[str, Any], by_id: dict[str, dict[str, Any]]) -> str:
    return _top_of(by_id[task["parent"]], by_id) if task.get("parent") else str(task["id"])


def _from_trunk(trunk: dict[str, Any], name: str, tasks: list[dict[str, Any]]) -> Change:
    """Returns the change for a plan's branch, and adds `plan_branch` and `landed_from` to its `tasks`.

    Old records do not say where a task's span began, so it is taken to begin where the task before it landed.
    """
    plan_id, base, landings = new_id(), trunk["base"] or trunk["start"], dict[str, Landing]()
    head = base
    for task in sorted(tasks, key=lambda each: each.get("landed", {}).get("at", "")):
        task["plan_branch"] = plan_id
        if landed := task.get("landed"):
            task["landed_from"] = before = head
            head = landed["commit"] if landed["into"] == trunk["branch"] else head
            if merged := task.get("merged"):
                earlier = landings.get(merged["commit"])
                span = Span(earlier.spans[0].base if earlier else before, landed["commit"])
                landings[merged["commit"]] = Landing(
                    (span,), merged["into"], base, merged["commit"], merged["at"]
                )
    return Change(
        version=1,
        id=plan_id,
        name=name,
        repository=Repository(trunk["git_dir"], trunk["source"], trunk["inner"]),
        base=base,
        head=head,
        branch=trunk["branch"],
        target=trunk["origin"],
        ready=trunk["base"] is not None,
        landings=tuple(landings.values()),
        plan=trunk["top"],
        named_by_user=not trunk["is_own"],
        branch_existed=not trunk["is_new"],
    )
