"""Steps: functions whose results are stored with their task, so that a retry does not call them again."""
