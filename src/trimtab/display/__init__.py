"""Charts, tables and progress bars as HTML, for reports and notebooks. None needs a script."""
