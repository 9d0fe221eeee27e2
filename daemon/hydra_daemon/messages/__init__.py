"""Everything that reaches agents and people: bridges' connections, delivery, questions and notifications."""
