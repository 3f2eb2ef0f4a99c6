"""`doctor`: one real case through each system and judge, and what that shows."""
