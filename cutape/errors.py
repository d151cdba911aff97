"""The exceptions and warnings that cutape raises."""
