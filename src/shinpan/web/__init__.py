"""What people use to label: a local page, and spreadsheets."""
