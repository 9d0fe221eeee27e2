"""Tasks: the graph, the pure scheduler, and the driver that carries out its decisions.

`graph.py` holds all tasks as one value, and `board.py` stores it. People and agents change it through
`editor.py`. `scheduler.py` decides what follows from each change, and `driver.py` starts the runs and lands
their work.

A leaf is a task without children, and only a leaf does work. A plan is a top-level task with all the tasks
beneath it. Each leaf lands on the plan's branch, which a person later takes further with `hydra land`.
"""
