"""Fills a stopped daemon's database with copies of what it stored."""

import json
import shutil
import sqlite3
from contextlib import closing


def copy_run(state, run_id, count, turns=None):
    """Returns their ids. `turns` are contents, in place of the run's own."""
    with closing(sqlite3.connect(state.database)) as database, database:
        record = json.loads(database.execute("SELECT data FROM runs WHERE id = ?", (run_id,)).fetchone()[0])
        if turns:
            first = record["state"]["turns"][0]
            record["state"]["turns"] = [
                first | {"turn": n, "content": text} for n, text in enumerate(turns, 1)
            ]
        [latest] = database.execute("SELECT max(seq) FROM events").fetchone()
        # A run's number is that of its first event, so later runs must find these taken.
        database.execute("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'events'", (count,))
        copies = [
            record | {"name": f"copy-{seq}", "id": f"r-{seq:08x}", "seq": seq}
            for seq in range(latest + 1, latest + count + 1)
        ]
        rows = ((copy["seq"], copy["id"], json.dumps(copy)) for copy in copies)
        database.executemany("INSERT INTO runs (rowid, id, data) VALUES (?, ?, ?)", rows)
    return [copy["id"] for copy in copies]


def copy_session(state, session_id, count):
    """Of one that has ended, with its exits and its directory."""
    with closing(sqlite3.connect(state.database)) as database, database:
        data, launch = database.execute(
            "SELECT data, launch FROM sessions WHERE id = ?", (session_id,)
        ).fetchone()
        for number in range(count):
            new = f"s-{number:012x}"
            row = json.loads(data) | {"id": new, "name": f"copy-{number}", "thread_id": f"t-{number:012x}"}
            database.execute("INSERT INTO sessions VALUES (?, ?, ?)", (new, json.dumps(row), launch))
            database.execute(
                "INSERT INTO exits SELECT ?, life, data FROM exits WHERE session = ?", (new, session_id)
            )
            shutil.copytree(state.sessions / session_id, state.sessions / new)
