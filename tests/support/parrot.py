"""A scripted agent that answers each message with `<its role>(<the message's last line>)`."""

import json
import os
import socket

role = os.environ["HYDRA_SESSION_NAME"].partition("-")[0]

with socket.socket(socket.AF_UNIX) as link:
    link.connect(os.environ["DAEMON_SOCK"])

    def send(**frame):
        link.sendall(json.dumps(frame).encode() + b"\n")

    send(type="register", sessionId=os.environ["HYDRA_SESSION_ID"], acks=True)
    for frame in map(json.loads, link.makefile("rb")):
        if frame["type"] == "notification":
            message_id, last_line = frame["meta"]["message_id"], frame["content"].splitlines()[-1]
            send(type="ack", messageId=message_id)
            send(type="tool_call", id=message_id, name="reply", args={"text": f"{role}({last_line})"})
