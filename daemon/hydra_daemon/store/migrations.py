"""Defines the schema. Version N is reached by running the first N scripts, and no released script changes."""

MIGRATIONS = (
    """
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE sessions (id TEXT PRIMARY KEY, data TEXT NOT NULL, launch TEXT);
    CREATE TABLE exits (
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        life INTEGER NOT NULL,
        data TEXT NOT NULL,
        PRIMARY KEY (session, life)
    );
    CREATE TABLE events (seq INTEGER PRIMARY KEY AUTOINCREMENT, data TEXT NOT NULL);
    CREATE TABLE messages (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        thread TEXT NOT NULL,
        recipient TEXT,
        delivery TEXT,
        pending INTEGER NOT NULL,
        sent_in TEXT,
        envelope TEXT NOT NULL,
        text BLOB NOT NULL
    );
    CREATE INDEX messages_by_thread ON messages (thread, seq);
    CREATE INDEX messages_pending ON messages (recipient, seq) WHERE pending;
    CREATE TABLE keys (key BLOB PRIMARY KEY, at REAL NOT NULL, data TEXT NOT NULL);
    CREATE TABLE runs (id TEXT PRIMARY KEY, data TEXT NOT NULL);
    CREATE TABLE tool_calls (
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        id BLOB NOT NULL,
        at REAL NOT NULL,
        result BLOB NOT NULL,
        PRIMARY KEY (session, id)
    );
    """,
    # For the runs that were there before, upgrading/runs.py then fills in `ended_runs` and `run_names`.
    """
    CREATE TABLE ended_runs (seq INTEGER PRIMARY KEY, brief TEXT NOT NULL);
    CREATE TABLE long_turns (run INTEGER, turn INTEGER, content BLOB NOT NULL, PRIMARY KEY (run, turn));
    CREATE TABLE run_names (name TEXT PRIMARY KEY COLLATE NOCASE, id TEXT NOT NULL);
    CREATE TABLE landings (id TEXT PRIMARY KEY, data TEXT NOT NULL);
    """,
    """
    CREATE TABLE tasks (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL,
        name TEXT NOT NULL COLLATE NOCASE,
        data TEXT NOT NULL
    );
    CREATE INDEX tasks_by_name ON tasks (name);
    CREATE TABLE task_history (seq INTEGER PRIMARY KEY, task INTEGER NOT NULL, data TEXT NOT NULL);
    CREATE INDEX task_history_by_task ON task_history (task, seq);
    CREATE TABLE task_environments (id TEXT PRIMARY KEY, data TEXT NOT NULL);
    CREATE TABLE trunks (task TEXT, place TEXT, data TEXT NOT NULL, PRIMARY KEY (task, place));
    """,
    """
    ALTER TABLE messages ADD COLUMN answer_of TEXT;
    CREATE TABLE questions (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        session TEXT NOT NULL,
        live INTEGER NOT NULL,
        data TEXT NOT NULL
    );
    CREATE INDEX questions_by_session ON questions (session, seq);
    """,
    # upgrading/ then turns the rows of `trunks` and `landings` into changes, and rewrites runs and tasks.
    """
    CREATE TABLE IF NOT EXISTS changes (id TEXT PRIMARY KEY, worktree TEXT, plan TEXT, data TEXT NOT NULL);
    CREATE UNIQUE INDEX IF NOT EXISTS changes_by_worktree ON changes (worktree);
    CREATE INDEX IF NOT EXISTS changes_by_plan ON changes (plan);
    CREATE TABLE IF NOT EXISTS gate_results (key TEXT PRIMARY KEY, passed INTEGER, flaky INTEGER);
    CREATE TABLE IF NOT EXISTS gate_checkouts (name TEXT PRIMARY KEY, git_dir TEXT NOT NULL);
    DELETE FROM ended_runs;
    """,
)
