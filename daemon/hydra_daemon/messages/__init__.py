"""What reaches agents and people: bridges' connections, the mailbox, delivery, notifications."""
