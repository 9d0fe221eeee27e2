"""All work in git: a change is opened, committed, shown, checked, updated, landed and discarded here."""
